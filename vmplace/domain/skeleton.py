"""A new domain before it is placed: the machine, its name, its disks and its networks."""

import functools
import itertools
import string
from collections.abc import Iterator
from pathlib import PurePosixPath

from lxml import etree

from vmplace.domain.base import from_base
from vmplace.domain.edit import add, clone, ensure, insert
from vmplace.domain.machine import Machine, machine_of
from vmplace.domain.pci import add_hostdevs
from vmplace.domain.record import record_of
from vmplace.errors import InputError
from vmplace.host.abilities import default_machine
from vmplace.model.plan import Plan, PlannedVm
from vmplace.templating import render
from vmplace.xmlparse import Element, parse_xml

_DISK_FORMATS = {".qcow2": "qcow2", ".qcow": "qcow2", ".vmdk": "vmdk"}


def unplaced_domain(vm: PlannedVm, plan: Plan, base: Element | None) -> Element:
    """The skeleton or a copy of the base, with the VM's name and devices."""
    if base is None:
        root = _skeleton(vm, Machine(plan.hypervisor, plan.host.arch))
    else:
        root = from_base(base, vm, plan)
        _fill_in(root, _skeleton(vm, machine_of(root, plan.host.arch)))
    try:
        ensure(root, "name").text = vm.name
        _add_devices(root, vm, machine_of(root, plan.host.arch))
    except ValueError as error:
        raise InputError(
            f"the name, a disk or a network of {vm.name!r} has a character that XML cannot hold",
            "remove control characters from it",
        ) from error
    return root


def _skeleton(vm: PlannedVm, machine: Machine) -> Element:
    request = vm.request
    template = _parsed(
        "domain-xen.xml.j2" if machine.xen else "domain.xml.j2",
        type=machine.type,
        arch=machine.arch,
        machine=default_machine(machine.arch),
        x86=machine.x86,
        os=request.os,
        realtime=request.realtime,
        stays=record_of(vm, created=True).dedicated and not request.migratable,
        gic3=machine.type == "qemu" or len(vm.placement.pins) > 8,
    )
    return clone(template)


@functools.cache
def _parsed(template: str, **values: object) -> Element:
    return parse_xml(render(template, **values).encode(), template)


def _fill_in(root: Element, skeleton: Element) -> None:
    """Give a base the skeleton's size, machine and CPU where it has none of its own."""
    for tag in ("memory", "os", "cpu"):
        if root.find(tag) is None:
            for element in skeleton.findall(tag):
                insert(root, element)
                etree.indent(element, level=1)


def _add_devices(root: Element, vm: PlannedVm, machine: Machine) -> None:
    request, placement = vm.request, vm.placement
    devices = ensure(root, "devices")
    threads = itertools.cycle(sorted(placement.iothreads) or [None])
    for path in request.disks:
        if path.lower().endswith(".iso"):
            _add_cdrom(devices, path, machine)
        else:
            _add_disk(devices, path, machine, next(threads))
    for network in request.networks:
        kind = "bridge" if network.startswith("bridge:") else "network"
        interface = add(devices, "interface", type=kind)
        add(interface, "source", **{kind: network.removeprefix("bridge:")})
        if not machine.xen:
            add(interface, "model", type="virtio")
    told = machine.pcie and placement.guest_numa and len(placement.cells) > 1
    add_hostdevs(root, request.hostdevs, placement.device_cells if told else {})


def _add_disk(devices: Element, path: str, machine: Machine, iothread: int | None) -> None:
    """The format comes from the name: a guest could forge the header of a raw image."""
    block = path.startswith("/dev/") and not path.startswith("/dev/shm/")
    image = _DISK_FORMATS.get(PurePosixPath(path).suffix.lower(), "raw")
    disk = add(devices, "disk", type="block" if block else "file", device="disk")
    if machine.xen:
        add(disk, "driver", name="phy" if block else "qemu", type=image)
    else:
        direct = {"cache": "none", "io": "native"} if block else {}
        add(disk, "driver", name="qemu", type=image, **direct, discard="unmap", iothread=iothread)
    add(disk, "source", **{"dev" if block else "file": path})
    prefix, bus = ("xvd", "xen") if machine.xen else ("vd", "virtio")
    add(disk, "target", dev=next(_free_targets(devices, prefix)), bus=bus)


def _add_cdrom(devices: Element, path: str, machine: Machine) -> None:
    prefix, bus = ("xvd", "xen") if machine.xen else ("sd", "sata" if machine.x86 else "scsi")
    if bus == "scsi" and devices.find("controller[@type='scsi']") is None:
        add(devices, "controller", type="scsi", model="virtio-scsi")
    disk = add(devices, "disk", type="file", device="cdrom")
    add(disk, "driver", name="qemu", type="raw")
    add(disk, "source", file=path)
    add(disk, "target", dev=next(_free_targets(devices, prefix)), bus=bus)
    add(disk, "readonly")


def _free_targets(devices: Element, prefix: str) -> Iterator[str]:
    """`vda` to `vdz`, then `vdaa` and so on, without those in use."""
    used = {target.get("dev") for target in devices.iterfind("disk/target")}
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            if (name := prefix + "".join(letters)) not in used:
                yield name
