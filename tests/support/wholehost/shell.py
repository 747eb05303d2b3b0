"""Running scripts on a whole host, by ssh."""

import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.emulation import CHECKOUT, LabError, finished, last_words, lay_out

WORK = "/srv/work"  # QEMU's user can reach disk images here
_PACKAGES = "/usr/lib/python3/dist-packages"

# One connection serves all commands, as an emulated login takes seconds. It ends with the host.
_SSH_CONFIG = """\
Host {name}
  HostName 127.0.0.1
  Port {port}
  User root
  IdentityFile "{key}"
  IdentitiesOnly yes
  BatchMode yes
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel error
  ControlMaster auto
  ControlPath "{folder}/ssh-{port}"
  ControlPersist yes
"""


class Shell:
    """Root's shell on a running host. `folder` has its console's log and its `ssh_config`."""

    def __init__(self, name, image, folder):
        self.name = name
        self.image = image
        self.folder = folder
        self.ssh = ["ssh", "-F", str(folder / "ssh_config"), name]

    def listen_on(self, port):
        """Note the port of 127.0.0.1 that leads to the host's sshd."""
        key = self.image.folder / "key"
        text = _SSH_CONFIG.format(name=self.name, port=port, key=key, folder=self.folder)
        (self.folder / "ssh_config").write_text(text)

    @property
    def uri(self):
        """The libvirt URI by which programs on this machine reach the host."""
        program = self.folder / "ssh"
        program.write_text(f'#!/bin/sh\nexec ssh -F "{self.folder}/ssh_config" "$@"\n')
        program.chmod(0o755)
        driver = "xen" if self.image.kind == "xen" else "qemu"
        return f"{driver}+ssh://root@{self.name}/system?command={program}"

    def run(self, script, status=0, seconds=600):
        """Run a bash script in WORK, which stops at its first failure, and check its exit status.

        Returns a CompletedProcess. With `status=None`, any status will do.
        """
        # The braces make bash read all of the script before any of it runs.
        text = f"mkdir -p {WORK}; cd {WORK}; set -e\n{{ :\n{script}\n}} </dev/null\n"
        done = self._send("LANG=C.UTF-8 bash -s", text.encode(), seconds)
        out, err = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        return finished(script, done.returncode, out, err, status)

    def write(self, name, text):
        """Make a file in WORK."""
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / name).write_text(text)
            self.copy(Path(folder) / name)

    def copy(self, path, into=WORK):
        """Copy a file or a folder of this machine into a folder of the host."""
        pack = ["tar", "-chC", path.parent, "--", path.name]
        archive = subprocess.run(pack, capture_output=True, check=True).stdout
        unpack = f"mkdir -p {into} && tar -x --no-same-owner -C {into}"
        done = self._send(unpack, archive, 600)
        assert done.returncode == 0, done.stderr

    def install(self, checkout=CHECKOUT):
        """Make a checkout the host's `vmplace`. It is compiled here, where that is quick."""
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), checkout)
            python = self.image.program("python3")
            compile_all = [*python, "-S", "-m", "compileall", "-q", "-d", _PACKAGES, folder]
            subprocess.run(compile_all, check=True)
            self.run(f"rm -rf {_PACKAGES}/vmplace")
            self.copy(Path(folder) / "vmplace", _PACKAGES)

    def _send(self, command, data, seconds):
        try:
            done = subprocess.run(
                [*self.ssh, command], input=data, capture_output=True, timeout=seconds
            )
        except subprocess.TimeoutExpired as late:
            why = f"did not answer within {seconds} s"
            raise self._lost(why, late.stdout, late.stderr) from None
        if done.returncode == 255:  # ssh's own failure
            raise self._lost("cannot be reached", done.stdout, done.stderr)
        return done

    def _lost(self, why, *outputs):
        said = b"".join(filter(None, outputs)).decode(errors="replace")
        # QEMU warns of each CPU feature that it does not emulate, once for each CPU.
        qemu = re.sub(r".* warning: .*\n", "", (self.folder / "qemu.log").read_text())
        console = last_words(self.folder / "console")
        return LabError(f"{self.name} {why}:\n{said[-3000:]}\n{qemu}{console}")
