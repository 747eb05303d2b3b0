import json
import os

import pytest

from tests.audit.domains import HOST, vm
from tests.support.machinefiles import MachineFiles
from vmplace.capacity.fences import thread_pins

# Stands in for systemctl and mount. It logs each call, and answers with the file `says`.
PROGRAM = """#!/bin/sh
cd "${0%/*}"
echo "${0##*/} $*" >>calls
[ "$1" != is-system-running ] || cat says
[ "$1" != -t ] || echo "none $6 hugetlbfs $4 0 0" >>../root/proc/mounts
"""


class Machine(MachineFiles):
    def run(self, xml, defined=True):
        """Start a guest as libvirt would, or give a running one these pins."""
        domain = vm(xml)
        if defined:
            self.define(xml, domain.name)
        self.start(xml, domain.name, thread_pins(domain))

    def calls(self):
        """The programs that have been run since the last look."""
        log = self.root.parent / "bin/calls"
        calls = log.read_text().splitlines()
        log.write_text("")
        return calls


@pytest.fixture
def machine(request, tmp_path, monkeypatch):
    """The audit's HOST as `enforce` sees it. A parameter of False gives it an older kernel."""
    made = Machine(tmp_path / "root", HOST, partitions=getattr(request, "param", True))
    (tmp_path / "bin").mkdir()
    for name, text in {"systemctl": PROGRAM, "mount": PROGRAM, "calls": "", "says": ""}.items():
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr("vmplace.hypervisor.enforcement.THIS_MACHINE", made.root)
    monkeypatch.setattr("vmplace.workflow.enforcing._SYSTEM", "test:///default")
    # A checkout may belong to anyone, or be in /tmp.
    monkeypatch.setattr("vmplace.enforce.units._open_to_others", lambda: iter(()))
    monkeypatch.setattr("os.geteuid", lambda: 0)
    return made


@pytest.fixture
def enforce(machine, vmplace):
    """Run the command, and give its JSON. A run that changes things must leave nothing to do."""

    def run(*options, status=0):
        result = json.loads(vmplace("enforce", "--format", "json", *options, status=status).stdout)
        if status == 0 and "--check" not in options:
            before = machine.everything()
            again = vmplace("enforce", "--format", "json", *options)
            assert json.loads(again.stdout)["changes"] == []
            assert machine.everything() == before
        result["fenced"] = {fence["domain"]: fence["cpus"] for fence in result["fences"]}
        result["codes"] = [(n["code"], *n["subjects"]) for n in result["notice_codes"]]
        return result

    return run
