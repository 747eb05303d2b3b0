"""Which guests `--start` starts, and whether the host has what they need."""

from collections.abc import Collection, Iterator, Sequence

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.devices import Exclusive, exclusives
from vmplace.domain.attached import Kind, Resource, host_resources
from vmplace.errors import CannotStartError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.images import Images
from vmplace.hypervisor.presence import look_for
from vmplace.model.domain import Domain
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import listed, name_list
from vmplace.workflow.apply.targets import Target

_MOST_SHOWN = 10
_HINTS = {
    Kind.DISK: "make each disk first (qemu-img create -f qcow2 PATH SIZE) or correct its path",
    Kind.FILE: "put each file in place or correct its path",
    Kind.VOLUME: "see `virsh pool-list --all`, `virsh pool-refresh` and `virsh vol-list`",
    Kind.NETWORK: "see `virsh net-list --all`, and start a network with `virsh net-start`",
    Kind.BRIDGE: "see the host's bridges with `ip link`",
    Kind.INTERFACE: "see the host's interfaces with `ip link`",
    Kind.PCI_DEVICE: "see the host's devices with `lspci -D`",
}


def choose_starts(
    state: HostState, targets: Sequence[Target], images: Images
) -> tuple[list[Target], list[Notice]]:
    """The guests to start, and for each other one that is off, why it stays off.

    Of VMs that share a device or a disk, one runs at a time. A saved guest keeps its disks, as it
    would resume with caches that no longer match them.
    """

    def needs(domain: Domain) -> list[Exclusive]:
        return exclusives(images.resolved(domain))

    held = {
        thing: f'"{d.name}" {"runs" if d.running else "was saved"} with'
        for d in state.domains
        for thing in needs(d.domain)
        if d.running or (d.managed_save and thing.kind == "disk")
    }
    starting, reasons = [], []
    owners_first = sorted(targets, key=lambda target: target.vm.request.constraints.share_devices)
    planned = (t for t in owners_first if not (t.vm.makes_way or t.vm.request.existing.stated))
    for target in (t for t in planned if not t.running):
        off = f'--start leaves "{target.name}" off, as'
        saved = target.old is not None and target.old.existing.managed_save  # refused later
        if target.old and not target.domain.created:
            text = f"{off} vmplace did not create it; use `virsh start`"
            reasons.append(Notice("not-started", text, target.name))
        elif (taken := next((t for t in needs(target.domain) if t in held), None)) and not saved:
            text = f"{off} {held[taken]} its {taken.kind} {taken.name}"
            reasons.append(Notice("not-started", text, target.name))
        else:
            starting.append(target)
            held |= dict.fromkeys(needs(target.domain), f'"{target.name}" starts with')
    return starting, reasons


def _in_doubt(target: Target) -> list[Resource]:
    """What a guest needs for its next start. Of one that runs, only what it gains."""
    in_use = host_resources(target.old.root) if target.old and target.running else []
    return [resource for resource in host_resources(target.root) if resource not in in_use]


def check_resources(
    connection: Connection, targets: Sequence[Target], starting: Collection[str]
) -> Iterator[Notice]:
    """Refuse to start a guest that lacks a disk, a network or a device, and name what others lack.

    libvirt stores such a definition, and an operator may well make the disks afterwards.
    """
    users = lists_by_key((r, t) for t in targets if not t.vm.makes_way for r in _in_doubt(t))
    blocking, lacking, doubts, hints = [], [], [], []
    for resource, vms in users.items():
        defined = next((vm.domain.uuid for vm in vms if vm.old), None)
        if (absence := look_for(connection, resource, defined)) is None:
            continue
        names = [vm.name for vm in vms]
        now = any(name in starting for name in names)
        text = f"the {resource.kind.value} {resource.name} of {name_list(names)} {absence.reason}"
        if absence.certain and now:
            blocking.append(text)
            hints.append(_HINTS[resource.kind])
        elif absence.certain:
            lacking.append(text)
        elif now or not defined:
            doubts.append(text)
    if blocking:
        raise CannotStartError(
            f"a guest could not start: {listed(blocking, '; ', _MOST_SHOWN)}",
            f"{'; '.join(dict.fromkeys(hints))}; or leave out --start, to only define it",
        )
    if lacking:
        text = f"a guest cannot start yet: {listed(lacking, '; ', _MOST_SHOWN)}"
        yield Notice("resource-missing", text)
    if doubts:
        yield Notice("resource-in-doubt", listed(doubts, "; ", _MOST_SHOWN))
