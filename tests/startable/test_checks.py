"""What the planner, the writer and apply make of the list, and whether libvirt agrees with it."""

from dataclasses import replace

import pytest

from tests.domain.helpers import HOST, build, cells, domain, placed, read
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from vmplace.audit.catalog import RULES
from vmplace.domain.write import to_text
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import libvirt
from vmplace.startable.checks import REASONS, check_startable, faults
from vmplace.startable.reason import Start
from vmplace.units import GIB

ACPI = "<features><acpi/></features>"
DIMM = "<memory model='dimm'><target><size unit='GiB'>1</size><node>0</node></target></memory>"
VIRTIO_MEM = DIMM.replace("dimm", "virtio-mem").replace("<node>", "<requested>0</requested><node>")


def most(gib, slots=1):
    return f"<maxMemory slots='{slots}' unit='GiB'>{gib}</maxMemory>"


def test_the_audit_has_a_rule_for_each_reason():
    assert {reason.code for reason in REASONS} <= RULES.keys()


def test_a_fault_stops_a_start_and_is_otherwise_a_notice():
    guest = read(domain(most(8) + cells("0-3"), DIMM))
    assert check_startable(HOST, [guest]) == [Code("memory-hotplug-invalid", "vm")]
    with raising(Code("cannot-start", "vm", "memory-hotplug-invalid")):
        check_startable(HOST, [guest], {"vm"})


def test_a_guest_that_runs_with_a_fault_may_migrate_unless_the_destination_adds_one():
    guest = read(domain(f"{most(8)}{cells('0-3')}<cputune><shares>20000</shares></cputune>", DIMM))
    running = Start(replace(HOST, cgroup_version=1), guest)
    notices = check_startable(HOST, [guest], {"vm"}, runs_as=running)
    assert notices == [Code("memory-hotplug-invalid")]
    with raising(Code("cannot-start", "shares-out-of-range")):
        check_startable(replace(HOST, cgroup_version=2), [guest], {"vm"}, runs_as=running)


def test_a_plan_that_would_bring_a_fault_in_is_refused():
    root = domain(most(8) + ACPI + cells("0-3"), VIRTIO_MEM)
    with raising(Code("cannot-start", "memory-settings-conflict")):
        placed(root, realtime=True)


def test_a_fault_that_was_there_does_not_stop_a_plan():
    assert read(placed(domain(most(8) + cells("0-3"), DIMM))).placement.dedicated_cpus


def test_a_new_vm_never_gets_a_fault_of_its_base():
    with raising(Code("cannot-start", "memory-hotplug-invalid")):
        build(base_xml=domain(most(2), gib=1))


def test_a_new_emulated_vm_gets_address_bits_if_libvirt_can_set_them():
    host, size = make_host(gib=512), {"vcpus": 16, "memory_kib": 1024 * GIB, "page_kib": 0}
    assert build(host, "qemu", **size)[0].xpath("cpu/maxphysaddr/@bits") == ["41"]
    with raising(Code("cannot-start", "address-bits-too-few")):
        build(replace(host, libvirt_version=8_000_000), "qemu", **size)


def small(body="", devices="", cpu="", machine="q35"):
    cell = "<numa><cell cpus='0-1' memory='1' unit='GiB'/></numa>"
    quiet = "<controller type='usb' model='none'/><memballoon model='none'/>"
    body += f"<cpu>{cpu}{cell}</cpu>"
    return domain(body, devices + quiet, "<vcpu>2</vcpu>", "qemu", machine, gib=1)


INTEL = "<model>Nehalem</model>"
MEMFD = (
    "<memoryBacking><hugepages><page size='2048'/></hugepages><source type='{}'/></memoryBacking>"
)
DEFINING = [
    ("topology-invalid", small(cpu="<topology sockets='1' cores='3' threads='1'/>")),
    ("cpu-mode-conflict", small(cpu="<cache mode='passthrough'/>")),
    ("shares-out-of-range", small("<cputune><shares>262145</shares></cputune>")),
    (
        "reference-missing",
        small(
            "", "<controller type='scsi' model='virtio-scsi'><driver iothread='1'/></controller>"
        ),
    ),
    ("memory-settings-conflict", small(MEMFD.format("anonymous"))),
    ("memory-hotplug-invalid", small(ACPI, DIMM)),
    ("memory-hotplug-invalid", small(most(8) + ACPI, DIMM * 2)),
    (
        "cache-reservation-invalid",
        small(
            "<cputune><memorytune vcpus='0'><node id='0' bandwidth='10'/></memorytune></cputune>"
        ),
    ),
]
STARTING = [
    (None, small(most(2) + ACPI, DIMM)),
    ("memory-hotplug-invalid", small(most(2), DIMM)),
    ("memory-hotplug-invalid", small(most(1) + ACPI)),
    ("memory-hotplug-invalid", small(most(2, slots=257) + ACPI)),
    ("cpu-unavailable", small("<cputune><vcpupin vcpu='0' cpuset='1023'/></cputune>")),
    (
        "bind-to-unusable-node",
        small(
            most(2) + ACPI,
            DIMM.replace("<target>", "<source><nodemask>63</nodemask></source><target>"),
        ),
    ),
    # The last size that 40 bits reach, and the first that they do not.
    (None, small(most(988) + ACPI, cpu=INTEL)),
    ("address-bits-too-few", small(most(989) + ACPI, cpu=INTEL)),
    (None, small(most(1018) + ACPI, cpu=INTEL, machine="pc")),
    ("address-bits-too-few", small(most(1019) + ACPI, cpu=INTEL, machine="pc")),
    (None, small(most(976) + ACPI)),
    ("address-bits-too-few", small(most(977) + ACPI)),
]


@pytest.mark.libvirt
@pytest.mark.parametrize(
    ("code", "root"),
    [*DEFINING, *(pytest.param(*case, marks=pytest.mark.slow) for case in STARTING)],
)
def test_libvirt_and_qemu_refuse_what_the_list_foretells(code, root, embed):
    here = replace(local_host(), mounted_page_kib=None, cgroup_version=None)
    assert [f.reason.code for f in faults(Start(here, read(root)))] == [code] * bool(code)
    try:
        embed.raw.defineXML(to_text(root)).createWithFlags(libvirt().VIR_DOMAIN_START_PAUSED)
    except libvirt().libvirtError:
        assert code
    else:
        assert not code
