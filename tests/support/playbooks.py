"""Ansible and promtool as scripts/setup installs them, kept from the user's own settings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.emulation import CHECKOUT
from tests.support.tools import not_installed

BIN = Path(sys.executable).parent
COLLECTION = CHECKOUT / "ansible_collections/vmplace/host"
SITE = CHECKOUT / "examples/site"


def tool(name):
    """The path of a program in the virtual environment."""
    if not (BIN / name).exists():
        not_installed(name)
    return BIN / name


class Controller:
    """Ansible with a home of its own, into which `ansible-galaxy` has built the collection."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = {
            "ANSIBLE_HOME": str(folder),
            "ANSIBLE_COLLECTIONS_PATH": str(folder / "collections"),
            "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
            "ANSIBLE_CONFIG": str(SITE / "ansible.cfg"),
            "ANSIBLE_NOCOLOR": "true",
            "LC_ALL": "C.UTF-8",
            "PYTHONWARNINGS": "ignore",  # those of Ansible's libraries would mix with its JSON
        }
        self.run("ansible-galaxy", "collection", "build", COLLECTION)
        (archive,) = folder.glob("vmplace-host-*.tar.gz")
        self.run("ansible-galaxy", "collection", "install", "--offline", archive)

    def start(self, name, *arguments, log):
        """Start one of Ansible's programs, with all its output going to the file `log`."""
        inherited = {key: text for key, text in os.environ.items() if "ANSIBLE" not in key}
        with log.open("w") as stream:
            return subprocess.Popen(
                [tool(name), *arguments],
                cwd=self.folder,
                env=inherited | self.settings,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )

    def run(self, name, *arguments):
        """The output of one of Ansible's programs, which must succeed."""
        log = self.folder / "log"
        process = self.start(name, *arguments, log=log)
        try:
            assert process.wait(1200) == 0, log.read_text()
        finally:
            process.kill()
        return log.read_text()


def module_runner(folder):
    """A function that runs one module as Ansible does on a managed host, and gives its result."""
    tool("ansible")

    def run(name, /, *, check=False, failed=False, **parameters):
        modes = {"check_mode": check, "diff": True, "remote_tmp": str(folder / "remote")}
        parameters |= {f"_ansible_{key}": value for key, value in modes.items()}
        parameters.setdefault("executable", str(BIN / "vmplace"))
        done = subprocess.run(
            [sys.executable, "-m", f"ansible_collections.vmplace.host.plugins.modules.{name}"],
            input=json.dumps({"ANSIBLE_MODULE_ARGS": parameters}),
            env=os.environ | {"PYTHONPATH": str(CHECKOUT)},
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        assert result.get("failed", False) == failed, result
        return result

    return run


def changed_tasks(output):
    """The names of the tasks that a playbook's output shows as changed."""
    tasks = re.findall(r"^TASK \[(?:\S+ : )?([^\n]*?)\](.*?)(?=^TASK|^PLAY)", output, re.M | re.S)
    assert tasks, output
    return [name for name, said in tasks if re.search("^changed: ", said, re.M)]


def check_metrics(text):
    """The samples of Prometheus text that promtool accepts, by name and labels."""
    command = [tool("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {key: int(value) for key, value in samples}


PROGRAM = """#!/bin/sh
cd "$DESTDIR/.."
name=${0##*/}
case $name.$1 in
    systemctl.is-enabled) exec test -e "enabled/$2" ;;
    systemctl.enable) touch "enabled/$2" ;;
    systemctl.disable) rm -f "enabled/$2" ;;
esac
echo "$name $*" >>calls
if [ -e "$name.fails" ]; then echo "no space left" >&2; exit 1; fi
"""
