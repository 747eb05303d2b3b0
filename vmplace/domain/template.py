"""The XML that a new domain starts from: a file of `templates/`, cut down to suit its machine.

These are plain XML, as importing Jinja2 would make a small plan a third slower.
"""

import functools
import importlib
from pathlib import Path

from vmplace.domain.edit import assign, remove
from vmplace.domain.machine import Machine
from vmplace.host.abilities import default_machine
from vmplace.model.request import GuestOs
from vmplace.xmlparse import Element, parse_xml

_FOLDER = Path(importlib.import_module("vmplace.templates").__path__[0])
_OS_IDS = {
    "windows": "http://microsoft.com/win/10",
    "windows-server": "http://microsoft.com/win/2k22",
}


@functools.cache
def kvm_template(
    machine: Machine, os: GuestOs, *, realtime: bool, invariant_tsc: bool, over_8_vcpus: bool
) -> Element:
    """A KVM or QEMU domain. Callers share it, so they edit a copy.

    With `invariant_tsc` it has the host's own TSC, until `saving.make_savable` fixes the frequency.
    """
    kvm, x86, arm = machine.type == "kvm", machine.x86, machine.arch == "aarch64"
    windows = os != "other"
    root = _read("domain.xml")
    root.set("type", machine.type)
    _set(root, "metadata/*/*", id=_OS_IDS.get(os))
    _set(root, "os", firmware="efi" if arm else None)
    _set(root, "os/type", arch=machine.arch, machine=default_machine(machine.arch))
    _set(root, "cpu[@migratable]", migratable=("off" if invariant_tsc else "on") if x86 else None)
    _set(root, "clock", offset="localtime" if windows else "utc")
    wanted = {
        "metadata": windows,
        "os/firmware": arm,
        "features": x86 or arm,
        "features/apic": x86,
        "features/gic": arm and (machine.type == "qemu" or over_8_vcpus),
        "features/hyperv": x86 and kvm and windows,
        "features/pmu": realtime,
        "cpu[@mode='host-passthrough']": kvm,
        # QEMU's "maximum" x86 CPU is an AMD without topoext, whose guest sees no siblings or dies.
        "cpu[@mode='custom']": x86 and not kvm,
        "cpu[@mode='maximum']": arm and not kvm,
        "clock": x86,
        "clock/timer[@name='hypervclock']": kvm and windows,
        "devices/input": x86 and windows,
        "devices/graphics": x86,
        "devices/video": x86,
    }
    for path in (path for path, stays in wanted.items() if not stays):
        remove(root.iterfind(path))
    return root


def xen_template(machine: Machine, os: GuestOs) -> Element:
    """A Xen domain: HVM on x86, the only kind that has vNUMA, and Xen's one kind on Arm."""
    if not machine.x86:  # libvirt's schema knows this type only for x86, so it names no arch
        return _read("domain-xen-arm.xml")
    root = _read("domain-xen-x86.xml")
    _set(root, "os/type", arch=machine.arch)
    if os == "other":
        remove(root.iterfind("features/viridian"))
    else:
        _set(root, "clock", offset="localtime")
    return root


def _read(name: str) -> Element:
    return parse_xml((_FOLDER / name).read_bytes(), name)


def _set(root: Element, path: str, **attributes: object) -> None:
    for element in root.iterfind(path):
        assign(element, **attributes)
