"""What a domain's XML says about moving it to another host."""

from typing import NamedTuple

from lxml import etree

from vmplace.domain.attached import Kind, Resource
from vmplace.domain.edit import clone, remove
from vmplace.xmlparse import Element


class HostDisk(NamedTuple):
    """A disk that a guest writes to through its host's files or devices, not over a network."""

    target: str  # such as vda
    resource: Resource
    block: bool


def host_disks(root: Element) -> list[HostDisk]:
    """The disks that must be shared between the two hosts, or be copied."""
    found = []
    for disk in root.iterfind("devices/disk"):
        source, target = disk.find("source"), disk.find("target")
        if source is None or target is None or disk.xpath("readonly | shareable"):
            continue
        if path := source.get("file") or source.get("dev") or source.get("dir"):
            resource = Resource(Kind.DISK, path)
        elif volume := source.get("volume"):
            resource = Resource(Kind.VOLUME, f"{source.get('pool')}/{volume}")
        else:
            continue
        found.append(HostDisk(target.get("dev", ""), resource, disk.get("type") == "block"))
    return found


def host_state(root: Element) -> list[str]:
    """What libvirt keeps for a domain in files of its host. Only a live migration carries it."""
    kinds = {
        "NVRAM": "os/nvram[not(@type='network')] | os[@firmware='efi'][not(nvram)]"
        "[not(loader/@stateless='yes')]",
        "TPM state": "devices/tpm/backend[@type='emulator']",
    }
    return [name for name, path in kinds.items() if root.xpath(path)]


def cpu_model_xml(root: Element) -> str | None:
    """The guest's `<cpu>` with only its model and features, or None if it names no model."""
    cpu = clone(root).find("cpu[model]")
    if cpu is None:
        return None
    remove(cpu.iterchildren("topology", "numa", "cache", "maxphysaddr"))
    return etree.tostring(cpu, encoding="unicode")
