"""`vmplace enforce` with nothing to change, on a host of 256 CPUs: python benchmarks/enforce.py

The host is a folder of plain files, with 10 or 100 running dedicated guests, 500 interrupts and
2,000 per-CPU kernel threads. Exits with 1 if a run takes over 3 or 8 times as long as importing the
dependencies.
"""

import sys
import tempfile
from pathlib import Path

from timing import measure

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.hosts import make_host
from tests.support.machinefiles import MachineFiles
from vmplace import domain_xml, parse_spec, plan
from vmplace.host.cgroups import ROOT

MOST_RATIO = {10: 3, 100: 8}
HOST = make_host(sockets=2, nodes=2, l3=4, cores=8, gib=128)
KERNEL_THREADS = range(10, 2010)
# The command itself, with the folder in place of this machine's root.
ENFORCE = """
import os, pathlib, sys
from vmplace.cli.main import main
from vmplace.hypervisor import enforcement
enforcement.THIS_MACHINE, os.geteuid = pathlib.Path(sys.argv[1]), lambda: 0
main(["enforce", "--connect", "qemu:///system", *sys.argv[2:]])
"""


def lay_out(root: Path, guests: int) -> None:
    """A host on which these guests have just started."""
    machine = MachineFiles(root, HOST)
    spec = f"vms: [{{name: vm, count: {guests}, vcpus: 2, memory: 2GiB, hugepages: 2M}}]"
    planned = plan(HOST, parse_spec(spec))
    for vm, xml in zip(planned.vms, domain_xml(planned).values(), strict=True):
        pins = {f"vcpu{vcpu}": pin for vcpu, pin in enumerate(vm.placement.pins)}
        machine.define(xml, vm.name)
        machine.start(xml, vm.name, pins | {"emulator": vm.placement.emulator})
    for number in range(500):
        machine.interrupt(number, str(number % 256))
    machine.write({f"{ROOT}/cgroup.threads": "\n".join(map(str, KERNEL_THREADS))})
    machine.write(
        {f"proc/{n}/stat": f"{n} (migration/0) S 2 0 0 0 -1 69238848" for n in KERNEL_THREADS}
    )


def main() -> bool:
    """Whether every run is within its limit."""
    within = True
    for guests, most in MOST_RATIO.items():
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder), guests)
            command = (sys.executable, "-c", ENFORCE, folder)
            cost = measure(command)  # its first run makes the changes, and is not counted
            measure((*command, "--check"), runs=1)  # fails if the runs had something to change
        print(f"{guests} guests: {cost}")
        within &= cost.ratio <= most
    return within


if __name__ == "__main__":
    sys.exit(not main())
