"""What a domain's XML says about moving it to another host."""

from lxml import etree

from vmplace.domain.edit import clone, remove
from vmplace.xmlparse import Element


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
