"""What keeps a running guest from being saved or migrated."""

from lxml import etree

from vmplace.domain.fields import attribute, number
from vmplace.model.saving import HOST_DEVICE, INVARIANT_TSC, XEN_CELLS
from vmplace.xmlparse import Element

# USB devices are unplugged for a save, and so is a NIC that is teamed with a virtio one.
_HOST_DEVICES = etree.XPath(
    "(devices/hostdev[@type!='usb'] | devices/interface[@type='hostdev'])"
    "[not(teaming/@type='transient')]"
)
_PEER_MEMORY = etree.XPath("devices/shmem[not(@role='master')]")
_TRANSIENT_DISKS = etree.XPath("devices/disk/transient")


def save_blockers(root: Element, *, migratable: bool = False) -> tuple[str, ...]:
    """Each thing in a domain's XML that makes libvirt refuse `managedsave`, in a few words.

    With `migratable`, the XML counts as it will be once that setting of a spec is applied.
    """
    blockers = {
        INVARIANT_TSC: _has_invariant_tsc(root, migratable),
        HOST_DEVICE: _HOST_DEVICES(root),
        XEN_CELLS: root.get("type") == "xen" and root.xpath("cpu/numa/cell"),
        "shared memory that it is not the master of": _PEER_MEMORY(root),
        "a transient disk": _TRANSIENT_DISKS(root),
    }
    return tuple(name for name, found in blockers.items() if found)


def fixed_tsc_hz(root: Element) -> int | None:
    """The frequency that a KVM guest's TSC has on every host, if its XML fixes one."""
    timer = root.find("clock/timer[@name='tsc'][@frequency]")
    if timer is None or root.get("type") != "kvm":
        return None
    return number(timer, "frequency") or None


def _has_invariant_tsc(root: Element, migratable: bool) -> bool:
    """`migratable='off'` passes `invtsc` through without naming it. A TSC frequency cures it."""
    if root.get("type") != "kvm" or attribute(root, "os/type", "arch") not in (None, "x86_64"):
        return False
    if fixed_tsc_hz(root):
        return False
    feature = root.find("cpu/feature[@name='invtsc']")
    if feature is not None:
        return feature.get("policy") not in ("disable", "forbid")
    return not migratable and attribute(root, "cpu", "migratable") == "off"
