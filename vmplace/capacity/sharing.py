"""Keeping a plan from giving a VM a PCI device or a writable disk that another has."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vmplace.capacity.devices import Exclusive, based_on, exclusives, holders
from vmplace.errors import InUseError, WouldLoseDataError
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list

_IN_TURN = "if they are never to run at once, give it share_devices: true"
_HINTS = {
    "disk": f"give each VM its own, as in disk: $name.qcow2; {_IN_TURN}",
    "device": f"pass it to one VM, and place others beside it with near:; {_IN_TURN}",
}


def requested(vm: PlannedVm) -> list[Exclusive]:
    """The devices and writable disks that the spec lists for a new VM."""
    disks = (disk for disk in vm.request.devices.disks if not disk.lower().endswith(".iso"))
    devices = (Exclusive("device", address) for address in vm.request.devices.hostdevs)
    return [*(Exclusive("disk", posixpath.normpath(disk)) for disk in disks), *devices]


def check_exclusives(
    plan: Plan,
    state: HostState,
    wanted: Mapping[str, Sequence[Exclusive]],
) -> list[Notice]:
    """Refuse new sharing that no `share_devices` allows, and return notices of all other sharing.

    `wanted` has what each VM of the plan is to have.
    """
    if not any(wanted.values()):
        return []
    users: dict[Exclusive, list[str]] = defaultdict(list)
    for held, domains in holders(state.without(wanted).domains).items():
        users[held] += [domain.name for domain in domains]
    in_turn = {d.name for d in state.without(wanted).domains if d.stored.constraints.share_devices}
    in_turn.update(vm.name for vm in plan.vms if vm.request.constraints.share_devices)
    had = {n: exclusives(state.by_name[n].stored) for n in wanted if n in state.by_name}
    given = [(name, held) for name, own in wanted.items() for held in own]
    _check_backing_files([(n, h) for n, h in given if h not in had.get(n, ())], state)
    for name, held in sorted(given, key=lambda pair: pair[1] not in had.get(pair[0], ())):
        rivals = (n for n in users[held] if n == name or in_turn.isdisjoint((n, name)))
        if held not in had.get(name, ()) and (rival := next(rivals, None)):
            whose = "is given to" if rival in wanted and rival not in had else "belongs to"
            again = "again" if whose == "is given to" else "the plan gives it"
            message = f'{held.name} {whose} "{rival}" and {again} to "{name}"'
            raise InUseError(message, _HINTS[held.kind]).about(name, rival)
        users[held].append(name)
    return list(_notices({h: names for h, names in users.items() if wanted.keys() & names}))


def _check_backing_files(given: Sequence[tuple[str, Exclusive]], state: HostState) -> None:
    """Refuse to let a VM write to the image under another's disk. Taking turns would not help."""
    above = based_on(state.domains)
    for name, held in given:
        if others := [n for n in above.get(held, ()) if n != name]:
            raise WouldLoseDataError(
                f'{held.name} is the backing file of a disk of "{others[0]}", which would be '
                f'destroyed if "{name}" wrote to it',
                f'give "{name}" a copy, or an image on top of it (qemu-img create -b)',
            ).about(others[0], name)


def _notices(users: Mapping[Exclusive, Sequence[str]]) -> Iterator[Notice]:
    for held, names in users.items():
        if len(distinct := sorted(set(names))) > 1:
            text = f"{name_list(distinct)} share the {held.kind} {held.name}: run one at a time"
            yield Notice("shared-device", text, *distinct)
