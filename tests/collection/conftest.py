import json
import os
import subprocess
import sys

import pytest

from tests.support.emulation import CHECKOUT
from tests.support.playbooks import BIN, PROGRAM, tool

# Stand-ins for the programs that would change this machine. Each call is logged, and fails if
# there is a file NAME.fails.


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A folder that stands for a host's root file system, with stand-ins for its programs."""
    for name in ("root/etc", "root/run", "bin", "enabled"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("systemctl", "update-grub"):
        (tmp_path / "bin" / name).write_text(PROGRAM)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("DESTDIR", str(tmp_path / "root"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{BIN}:/usr/bin:/bin")
    return tmp_path / "root"


@pytest.fixture
def module(tmp_path):
    """Run one module as Ansible does on a managed host, and give its result."""
    tool("ansible")

    def run(name, *, check=False, failed=False, **parameters):
        modes = {"check_mode": check, "diff": True, "remote_tmp": str(tmp_path / "remote")}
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
