"""Plans for a KVM host and a Xen host, and their configuration files."""

from tests.tuning.plans import SMALL, guest, plan_of, small_host
from vmplace.files import write_files
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB

PRESENT = "ro quiet default_hugepagesz=2M hugepages=64 isolcpus=9 numa_balancing=disable"


KVM = plan_of(
    host=small_host(cmdline=PRESENT),
    pages=[(0, GIB, 4), (1, SMALL, 32)],
    isolate=frozenset({1, 17}),
    max_cstate=1,
)


ODD_NAME = "a b's $(true)*"


XEN = plan_of(
    guest(),
    guest("web1", cpus=(5, 6, 21, 22), floating=True),
    guest("wide", cpus=(9, 13), floating=True),
    taken=(guest(ODD_NAME, cpus=(5, 6, 21, 22), floating=True),),
    hypervisor="xen",
)


def written(plan, folder):
    files = host_config(plan).files
    write_files({folder / path: text for path, text in files.items()})
    return files
