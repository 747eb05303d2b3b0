"""A guest with a cell on a node without CPUs, on the emulated NUMA host, checked against /proc."""

import re

import pytest

from tests.support.emulation import REMOVE_DOMAINS
from tests.support.placed import check_threads, observed, planned
from vmplace.units import MIB

pytestmark = pytest.mark.lab

# libvirtd reads the host's CPUs only when it starts.
SWITCH_NODE_3 = """
echo {online} | tee /sys/devices/system/cpu/cpu1[2-5]/online
daemon=$(</run/libvirtd.pid)
kill $daemon
while [ -e /proc/$daemon/exe ]; do sleep 0.1; done
LIBVIRT_DRIVER_DIR=/lab/drivers libvirtd -d
virsh capabilities
"""
# Locking makes QEMU take all its pages at the start, though the guest only halts.
LOCKED = "<domain type='qemu'><memoryBacking><locked/></memoryBacking></domain>"
CACHE = """
reserve: {cpus: 0-1}
vms: [{name: cache, vcpus: 2, memory: 32MiB, far_memory: 64MiB, hugepages: none, base: base.xml}]
"""


@pytest.fixture
def tiered_lab(lab):
    """The shared host with the CPUs of node 3 offline, so that this node has only memory."""
    lab.run(SWITCH_NODE_3.format(online=0))
    yield lab
    lab.run(REMOVE_DOMAINS + SWITCH_NODE_3.format(online=1))


def mappings(lab, name):
    """For each mapping of a guest that is bound to a single node, its KiB on each node."""
    maps = lab.run(f"cat /proc/$(</run/libvirt/qemu/{name}.pid)/numa_maps").stdout
    bound = (line for line in maps.splitlines() if re.search(r" bind\S*:\d+ ", line))
    counts = (re.findall(r" N(\d+)=(\d+)", line) for line in bound)
    return [{int(node): int(pages) * 4 for node, pages in found} for found in counts]


def test_each_cell_has_its_pages_where_the_plan_says(tiered_lab):
    lab = tiered_lab
    (lab.share / "base.xml").write_text(LOCKED)
    (lab.share / "cache.yaml").write_text(CACHE)
    cache = planned(lab, "cache.yaml")["cache"]
    cells = [(cell["vcpus"], cell["nodes"], cell["distances"]) for cell in cache["cells"]]
    assert cells == [("0-1", "2", [10, 16]), ("", "3", [16, 10])]
    lab.run("vmplace apply cache.yaml --start --yes")
    check_threads(observed(lab, "cache")[0], cache)
    found = mappings(lab, "cache")
    assert {2: 32 * MIB} in found and {3: 64 * MIB} in found
    lab.run("vmplace apply cache.yaml --check")
