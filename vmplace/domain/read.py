"""Domain XML into a `Domain`."""

import re
from dataclasses import replace

from lxml import etree

from vmplace.domain.disks import backing_files, declared_formats, writable_disks
from vmplace.domain.effective import is_xen, read_placement
from vmplace.domain.fields import attribute, size_kib
from vmplace.domain.hold import is_held
from vmplace.domain.identity import former_name, is_copy
from vmplace.domain.ownership import read_own_devices, read_spec_id
from vmplace.domain.pci import passed_through
from vmplace.domain.qemuargs import cpu_argument
from vmplace.domain.record import read_intent, read_record
from vmplace.domain.saving import fixed_tsc_hz, save_blockers
from vmplace.domain.settings import read_settings
from vmplace.errors import InputError, WrongFormatError
from vmplace.model.domain import Domain
from vmplace.model.request import GuestOs
from vmplace.xmlparse import Element, once_for_each_content, parse_xml

_MANAGERS = {  # by a part of their metadata's namespace
    "openstack.org/xmlns/libvirt/nova": "OpenStack Nova",
    "ovirt.org": "oVirt",
    "kubevirt.io": "KubeVirt",
}
_IN_POD = etree.XPath("boolean(devices/*/*/@*[contains(., '/kubevirt-private/')])")
_CPU_MODES = {"host": "host-passthrough", "max": "maximum"}  # by QEMU's model
_LIBOSINFO = "{http://libosinfo.org/xmlns/libvirt/domain/1.0}"


def parse_domain(data: bytes, source: str) -> Element:
    """The `<domain>` element of a document."""
    root = parse_xml(data, source)
    if root.tag != "domain":
        raise WrongFormatError(
            f"{source} is not libvirt domain XML: its root element is <{root.tag[:60]}>",
            "save a domain with `virsh dumpxml --inactive --security-info NAME`",
        )
    return root


def read_domain(root: Element, source: str) -> Domain:
    """A domain's effective placement and settings. Errors name `source`."""
    try:
        return _domain(root)
    except InputError as error:
        raise error.reworded(f"{source}: {error}") from error


def vhostuser_devices(root: Element) -> tuple[str, ...]:
    """The devices that another process serves out of the guest's memory."""
    found = []
    for device in root.iterfind("devices/*"):
        if device.get("type") == "vhostuser":
            found.append(f"vhost-user {device.tag}")
        elif device.tag == "filesystem" and attribute(device, "driver", "type") == "virtiofs":
            found.append("virtiofs filesystem")
        elif device.tag == "video" and attribute(device, "driver", "name") == "vhostuser":
            found.append("vhost-user video")
    return tuple(found)


def is_switched_in_user_space(root: Element) -> bool:
    """Whether a switch such as OVS-DPDK serves one of its interfaces. That needs huge pages."""
    return bool(root.xpath("devices/interface[@type='vhostuser'][not(backend/@type='passt')]"))


def has_shared_memory(root: Element) -> bool:
    """Whether every cell is mapped shared."""
    default = attribute(root, "memoryBacking/access", "mode")
    modes = {cell.get("memAccess", default) for cell in root.iterfind("cpu/numa/cell")}
    return (modes or {default}) == {"shared"}


def is_confined(root: Element) -> bool:
    """Whether AppArmor, on a host that has it, applies to this domain."""
    labels = root.iterfind("seclabel[@type='none']")
    return not any(label.get("model") in (None, "none", "apparmor") for label in labels)


@once_for_each_content
def _domain(root: Element) -> Domain:
    placement, record = read_placement(root), read_record(root)
    constraints, policy_record = read_intent(root)
    features = [(f.get("name", ""), f.get("policy")) for f in root.iterfind("cpu/feature")]
    mode, model = attribute(root, "cpu", "mode") or "custom", root.findtext("cpu/model", "").strip()
    if argument := cpu_argument(root):
        mode, model = _CPU_MODES.get(argument.model, "custom"), argument.model
        features = [(name, None if on else "disable") for name, on in argument.features.items()]
    current = root.find("currentMemory")
    current_kib = 0 if current is None else min(size_kib(current), placement.memory_kib)
    return Domain(
        placement=replace(placement, own_l3=True) if constraints.own_l3 else placement,
        uuid=root.findtext("uuid", "").strip() or None,
        type=root.get("type", "kvm"),
        arch=attribute(root, "os/type", "arch"),
        machine=attribute(root, "os/type", "machine"),
        os=_guest_os(root),
        cpu_mode=mode,
        cpu_model=model or None,
        cpu_argument=argument is not None,
        cpu_features=tuple(n for n, policy in features if policy in (None, "require", "force")),
        cpu_features_off=tuple(n for n, policy in features if policy in ("disable", "forbid")),
        current_memory_kib=current_kib or None,
        balloon=attribute(root, "devices/memballoon", "model") != "none",
        shared_memory=has_shared_memory(root),
        mergeable=not is_xen(root) and root.find("memoryBacking/nosharepages") is None,
        vhostuser=vhostuser_devices(root),
        hostdevs=tuple(passed_through(root)),
        split_irqchip=attribute(root, "features/ioapic", "driver") == "qemu",
        extended_interrupts=root.find("devices/iommu/driver[@intremap='on'][@eim='on']")
        is not None,
        managed_by=_manager(root),
        cpu_policy=record.policy,
        created=record.created,
        on_hold=is_held(root),
        copied=is_copy(root),
        former_name=former_name(root),
        spec_id=read_spec_id(root),
        own_devices=tuple(device.source for device in read_own_devices(root) or ()),
        constraints=constraints,
        policy_record=policy_record,
        weight=record.weight,
        host_cpus=record.host_cpus,
        dedicated_iothreads=bool(record.iothreads),
        dedicated_emulator=record.emulator == "core",
        memfd=attribute(root, "memoryBacking/source", "type") == "memfd",
        confined=is_confined(root),
        emulated_iommu=root.find("devices/iommu") is not None,
        switched=is_switched_in_user_space(root),
        settings=read_settings(root),
        disks=writable_disks(root),
        backing_files=backing_files(root),
        qcow2_disks=tuple(d for d, kind in declared_formats(root).items() if kind == "qcow2"),
        save_blockers=save_blockers(root),
        tsc_hz=fixed_tsc_hz(root),
    )


def _guest_os(root: Element) -> GuestOs:
    os_id = attribute(root, f"metadata/{_LIBOSINFO}libosinfo/{_LIBOSINFO}os", "id")
    if os_id is None:
        return "other" if root.find("features/hyperv") is None else "windows"
    if re.search(r"microsoft\.com/win/2k.", os_id):
        return "windows-server"
    return "windows" if "microsoft.com/win" in os_id else "other"


def _manager(root: Element) -> str | None:
    """The program that manages the domain, by its metadata or by other traces in its XML."""
    for entry in root.iterfind("metadata/*"):
        for namespace, manager in _MANAGERS.items():
            if namespace in entry.tag:
                return manager
    for entry in root.iterfind("sysinfo/system/entry"):
        if entry.get("name") in ("manufacturer", "product") and entry.text in _MANAGERS.values():
            return entry.text
    return "KubeVirt" if _IN_POD(root) else None
