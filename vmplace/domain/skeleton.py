"""A new domain before it is placed: the machine, its name, its disks and its networks."""

from lxml import etree

from vmplace.domain.base import from_base
from vmplace.domain.devices import check_supported
from vmplace.domain.edit import clone, ensure, insert
from vmplace.domain.entry import follow_devices
from vmplace.domain.firmware import add_tpm, check_firmware, set_firmware
from vmplace.domain.machine import Machine, machine_of
from vmplace.domain.ownership import write_own_devices
from vmplace.domain.record import Record, record_of, write_record
from vmplace.domain.template import kvm_template, xen_template
from vmplace.errors import BadValueError
from vmplace.model.plan import Plan, PlannedVm
from vmplace.xmlparse import Element


def unplaced_domain(vm: PlannedVm, plan: Plan, base: Element | None) -> Element:
    """The skeleton or a copy of the base, with the VM's name and devices, marked as created."""
    if base is None:
        root = _skeleton(vm, Machine(plan.hypervisor, plan.host.arch))
    else:
        root = from_base(base, vm, plan)
        _fill_in(root, _skeleton(vm, machine_of(root, plan.host.arch)))
    try:
        ensure(root, "name").text = vm.name
        _add_devices(root, vm, machine_of(root, plan.host.arch))
    except ValueError as error:
        raise BadValueError(
            f"the name, a disk or a network of {vm.name!r} has a character that XML cannot hold",
            "remove control characters from it",
        ) from error
    return root


def follow_entry(root: Element, vm: PlannedVm, machine: Machine) -> None:
    """Give a domain that vmplace created the devices that its entry now has."""
    check_supported(vm.request, machine)
    hint = "its system would not boot from the other; leave that out, or change it with virsh edit"
    check_firmware(root, vm.request, hint)
    if vm.request.devices.tpm:
        add_tpm(root, machine)
    follow_devices(root, vm, machine)


def _skeleton(vm: PlannedVm, machine: Machine) -> Element:
    request = vm.request
    if machine.xen:
        return xen_template(machine, request.os)
    template = kvm_template(
        machine,
        request.os,
        realtime=request.realtime,
        invariant_tsc=record_of(vm, created=True).dedicated,
        over_8_vcpus=len(vm.placement.pins) > 8,  # the most that Arm's GICv2 serves
    )
    return clone(template)


def _fill_in(root: Element, skeleton: Element) -> None:
    """Give a base the skeleton's size, machine and CPU where it has none of its own."""
    for tag in ("memory", "os", "cpu"):
        if root.find(tag) is None:
            for element in skeleton.findall(tag):
                insert(root, element)
                etree.indent(element, level=1)


def _add_devices(root: Element, vm: PlannedVm, machine: Machine) -> None:
    request = vm.request
    check_supported(request, machine)
    set_firmware(root, request, machine)
    ensure(root, "devices")
    if request.devices.tpm:
        add_tpm(root, machine)
    write_record(root, Record(created=True))
    write_own_devices(root, [])
    follow_devices(root, vm, machine)
