"""What keeps a running guest from being saved or migrated, and the cure for its TSC."""

from lxml import etree

from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.fields import attribute, number
from vmplace.host.model import Tsc
from vmplace.model.saving import CONFIDENTIAL, HOST_DEVICE, INVARIANT_TSC, XEN_CELLS
from vmplace.xmlparse import Element

# USB devices are unplugged for a save, and so is a NIC that is teamed with a virtio one.
_HOST_DEVICES = etree.XPath(
    "(devices/hostdev[@type!='usb'] | devices/interface[@type='hostdev'])"
    "[not(teaming/@type='transient')]"
)
_PEER_MEMORY = etree.XPath("devices/shmem[not(@role='master')]")
_TRANSIENT_DISKS = etree.XPath("devices/disk/transient")
_INVTSC = "cpu/feature[@name='invtsc']"
_TSC_TIMER = "clock/timer[@name='tsc']"


def save_blockers(root: Element) -> tuple[str, ...]:
    """Each thing in a domain's XML that makes libvirt refuse `managedsave`, in a few words."""
    blockers = {
        INVARIANT_TSC: _has_hosts_tsc(root),
        HOST_DEVICE: _HOST_DEVICES(root),
        XEN_CELLS: root.get("type") == "xen" and root.xpath("cpu/numa/cell"),
        CONFIDENTIAL: is_confidential(root),
        "shared memory that it is not the master of": _PEER_MEMORY(root),
        "a transient disk": _TRANSIENT_DISKS(root),
    }
    return tuple(name for name, found in blockers.items() if found)


def is_confidential(root: Element) -> bool:
    """Whether the host cannot read the guest's memory, as with AMD SEV or Intel TDX."""
    return root.find("launchSecurity") is not None


def has_private_memory(root: Element) -> bool:
    """Whether the guest's memory comes from guest_memfd, beside what its XML backs it with."""
    return attribute(root, "launchSecurity", "type") in ("sev-snp", "tdx")


def fixed_tsc_hz(root: Element) -> int | None:
    """The frequency that a KVM guest's TSC has on every host, if its XML fixes one."""
    timer = root.find(f"{_TSC_TIMER}[@frequency]")
    if timer is None or root.get("type") != "kvm":
        return None
    return number(timer, "frequency") or None


def make_savable(root: Element, tsc: Tsc | None) -> bool:
    """Fix the frequency of a guest's invariant TSC, or take that away if the host's is unknown.

    A frequency that is set stays, as the guest relies on it. Returns whether the CPU had
    `migratable='off'`, which `tie_to_host` brings back.
    """
    if not _has_hosts_tsc(root):
        return False
    cpu = ensure(root, "cpu")
    if was_off := cpu.get("migratable") == "off":
        cpu.set("migratable", "on")
    if tsc is None:
        remove(root.iterfind(_INVTSC))
        return was_off
    if root.find(_INVTSC) is None:
        add(cpu, "feature", policy="require", name="invtsc")
    if root.find("clock") is None:
        add(root, "clock", offset="utc")
    if (timer := root.find(_TSC_TIMER)) is None:
        timer = add(ensure(root, "clock"), "timer", name="tsc")
    assign(timer, frequency=tsc.frequency_hz)
    return was_off


def tie_to_host(root: Element) -> None:
    """Undo `make_savable`: the guest gets the host's own TSC, and cannot be saved."""
    for cpu in root.findall("cpu[@migratable='on']"):
        cpu.set("migratable", "off")
        remove(root.iterfind(f"{_INVTSC}[@policy='require']"))
        for timer in root.findall(_TSC_TIMER):
            assign(timer, frequency=None)
            if timer.keys() == ["name"]:
                remove([timer])


def _has_hosts_tsc(root: Element) -> bool:
    """Whether it has `invtsc` with no frequency. `migratable='off'` gives that unnamed."""
    if root.get("type", "kvm") != "kvm" or fixed_tsc_hz(root):
        return False
    if attribute(root, "os/type", "arch") not in (None, "x86_64", "i686"):
        return False
    if (feature := root.find(_INVTSC)) is not None:
        return feature.get("policy") not in ("disable", "forbid")
    return attribute(root, "cpu", "migratable") == "off"
