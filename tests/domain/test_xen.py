"""Xen domains, as libvirt's own Xen driver hands them to libxl."""

import pytest

from tests.domain.helpers import (
    HOST,
    build,
    cells,
    domain,
    placed,
    read,
    reread,
    schema_errors,
    without_placement,
)
from tests.domain.xen import libxl_config
from tests.support.hosts import make_host
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.units import GIB

pytestmark = pytest.mark.libvirt

QEMU_ONLY = (
    "numatune | memoryBacking | iothreads | cputune/*[not(self::vcpupin)] | features/kvm"
    " | cpu/cache | cpu/feature | devices/memballoon | devices/channel | devices/iommu"
)
DEVICES = {"disks": ("/images/os.qcow2", "/dev/vg/data", "/a.iso"), "networks": ("bridge:br0",)}


def converted(root):
    assert not schema_errors(root)
    assert root.xpath(QEMU_ONLY) == []
    return libxl_config(to_text(root))


def xen_domain(*args, **fields):
    return domain(*args, type="xen", machine="xenfv", **fields)


@pytest.mark.parametrize("policy", ["dedicated", "one-per-core", "shared"])
def test_libxl_gets_the_pins(policy):
    root, placement = build(hypervisor="xen", cpus=policy, os="windows", **DEVICES)
    config = converted(root)
    assert config["b_info"]["vcpu_hard_affinity"] == [sorted(pin) for pin in placement.pins]
    assert config["b_info"]["numa_placement"] == "False"
    assert [disk["vdev"] for disk in config["disks"]] == ["xvda", "xvdb", "xvdc"]


def test_each_cell_is_on_the_node_of_its_vcpus(golden, request):
    root, placement = build(
        hypervisor="xen", vcpus=24, memory_kib=8 * GIB, migratable=False, **DEVICES
    )
    golden(request.path.with_name("golden") / "xen.xml", to_text(root))
    info = converted(root)["b_info"]
    assert len(info["vnuma_nodes"]) == 2
    assert sum(cell["memkb"] for cell in info["vnuma_nodes"]) == info["target_memkb"] == 8 * GIB
    for cell in info["vnuma_nodes"]:
        cpus = [cpu for vcpu in cell["vcpus"] for cpu in placement.pins[vcpu]]
        assert HOST.nodes_of(cpus) == {cell.get("pnode", 0)}


@pytest.mark.parametrize(
    "fields", [{"nodes": frozenset({4, 5}), "migratable": False}, {"migratable": True}, {}]
)
def test_no_cells_where_they_would_lie_or_stop_migration(fields):
    root, _ = build(hypervisor="xen", vcpus=24, **fields)
    assert "vnuma_nodes" not in converted(root)["b_info"]


@pytest.mark.parametrize("migratable", [None, False])
def test_an_existing_flat_guest_stays_flat(migratable):
    root = xen_domain(vcpu="<vcpu>24</vcpu>")
    after = reread(placed(root, migratable=migratable))
    assert "vnuma_nodes" not in converted(after)["b_info"]
    assert without_placement(after) == without_placement(root)
    assert to_text(placed(after)) == to_text(after)


def test_the_total_follows_the_cells():
    after = placed(xen_domain(cells("0-11", "12-23"), vcpu="<vcpu>24</vcpu>", gib=1))
    assert converted(after)["b_info"]["max_memkb"] == read(after).placement.memory_kib == 4 * GIB


def test_arm_passes_the_schema_and_has_no_cells():
    root, _ = build(make_host(arch="aarch64"), "xen", vcpus=24, **DEVICES)
    assert not schema_errors(root)
    assert root.find("cpu/numa") is None


def test_the_driver_does_refuse_qemus_settings():
    with pytest.raises(ValueError, match="balloon"):
        libxl_config(to_text(xen_domain(devices="<memballoon model='none'/>")))


def test_real_xen_domains(corpus):
    paths = sorted(corpus.glob("domains/xen-*.xml"))
    assert paths
    for path in paths:
        after = placed(parse_domain(path.read_bytes(), path.name))
        pins = libxl_config(to_text(after))["b_info"]["vcpu_hard_affinity"]
        found = read(after).placement
        assert pins == [sorted(pin) for i, pin in enumerate(found.pins) if i not in found.disabled]
