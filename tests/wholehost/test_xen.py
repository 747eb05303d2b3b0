"""Guests on a real Xen, which is asked where their vCPUs and pages are."""

import json
import re

import pytest

from tests.support.emulation import STOP_DOMAINS
from tests.support.placed import planned
from tests.support.wholehost.machine import boot
from tests.support.wholehost.operator import audit, domains, faults
from vmplace.idset import parse_ids

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]

# The Xen driver takes none of undefine's flags.
REMOVE_DOMAINS = f"{STOP_DOMAINS}\nvirsh list --inactive --name | xargs -rn1 virsh undefine"
# As docs/xen.md says, Debian 13's libvirtd can start no HVM guest without this.
ALLOW_QEMU = """
echo '/usr/libexec/xen-qemu-system-i386 PUx,' >>/etc/apparmor.d/local/usr.sbin.libvirtd
apparmor_parser --replace /etc/apparmor.d/usr.sbin.libvirtd
"""


@pytest.fixture(scope="module")
def xen_host():
    with boot("xen") as [host]:
        host.run(ALLOW_QEMU)
        yield host


@pytest.fixture
def xen(xen_host):
    yield xen_host
    xen_host.run(REMOVE_DOMAINS)


def check_guest(xen, placement):
    """A running guest has its planned pins, and all of its memory on its planned node."""
    name, [cell] = placement["name"], placement["cells"]
    vcpus = xen.run(f"xl vcpu-list {name}").stdout
    pins = re.findall(rf"^{name} .* (\S+) / \S+$", vcpus, re.M)
    assert list(map(parse_ids, pins)) == list(map(parse_ids, placement["pins"])), vcpus

    domain = int(xen.run(f"xl domid {name}").stdout)
    dump = xen.run("xl dmesg --clear >/dev/null; xl debug-keys u; xl dmesg").stdout
    lines = re.search(rf" d{domain} \(total: \d+\):\n((?:.* Node .*\n)+)", dump)[1]
    kib = {node: 4 * int(pages) for node, pages in re.findall(r"Node (\d+): (\d+)", lines)}
    print(name, kib)
    assert kib.pop(cell["nodes"]) >= 0.99 * cell["memory_kib"], dump
    assert sum(kib.values()) <= 0.01 * cell["memory_kib"], dump


def test_the_largest_guests_that_are_planned_have_their_pages_on_their_nodes(xen):
    """Node 0 is the hard one: Xen counts the PCI hole in its size, and holds back its DMA zone."""
    probed = json.loads(xen.run("vmplace probe --connect xen:/// --format json").stdout)
    sizes = [node["memory_kib"] for node in probed.get("host", probed)["nodes"]]
    assert sizes == pytest.approx([4 * 2**20] * 2, rel=0.01)
    xen.write("big.yaml", "vms: [{name: big, vcpus: 2, memory: 4GiB, nodes: 0}]")
    xen.run("vmplace plan big.yaml", status=3)
    for node in (0, 1):
        xen.write("spec.yaml", f"vms: [{{name: on{node}, vcpus: 2, memory: max, nodes: {node}}}]")
        [placement] = planned(xen, "spec.yaml").values()
        xen.run("vmplace apply spec.yaml --start --yes", seconds=1200)
        check_guest(xen, placement)
    assert faults(audit(xen)) == {}


def test_a_guest_is_placed_beside_an_existing_cpupool(xen):
    xen.write("spec.yaml", "vms: [{name: beside, vcpus: 2, memory: 256MiB, nodes: 1}]")
    # The other pool takes just the CPUs that the guest would have had.
    taken = ",".join(planned(xen, "spec.yaml")["beside"]["pins"])
    xen.run(f"""
        xl cpupool-cpu-remove Pool-0 {taken}
        xl cpupool-create 'name="theirs"' 'cpus="{taken}"'
    """)
    try:
        pools = xen.run("xl cpupool-list -c").stdout
        beside = planned(xen, "spec.yaml")["beside"]
        assert not parse_ids(",".join(beside["pins"])) & parse_ids(taken)
        xen.run("vmplace apply spec.yaml --start --yes", seconds=1200)
        check_guest(xen, beside)
        assert faults(audit(xen)) == {}
        assert "nothing to change" in xen.run("vmplace apply spec.yaml --start --yes 2>&1").stdout
        xen.run("vmplace rollback --power-off --timeout 0 --yes")
        assert domains(xen) == ["Domain-0"]
        assert xen.run("xl cpupool-list -c").stdout == pools
    finally:
        xen.run(f"xl cpupool-destroy theirs; xl cpupool-cpu-add Pool-0 {taken}")
