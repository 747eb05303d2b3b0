"""How many more VMs of one size a host takes, and whether a fleet could do without a host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from typing import Literal

from vmplace.arithmetic import fewest_to_reach, largest, largest_near
from vmplace.errors import DoesNotFitError, InputError
from vmplace.fleet.choose import Planner, Veto, choose_hosts, room_of, shares_by_count
from vmplace.limits import MAX_VMS
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.phrases import count_of

_AMPLE = 2  # times the cores and memory that VMs need

Limit = Literal["cores", "memory", "cores and memory", "layout", "closed", "unsuitable", "limit"]
_Tests = Callable[[FleetHost], Callable[[Spec], bool]]  # each host's quick test for room


@dataclass(frozen=True)
class HostCount:
    """What one host has room for. The field names are those of the JSON document.

    `limit` is what runs out first. With `layout`, enough is left in all, but not where one VM could
    use it. With `limit`, the host would have more VMs than one plan may.
    """

    name: str
    count: int
    limit: Limit
    free_cores: int  # before any such VM; with those that shared VMs float on
    free_memory_kib: int
    detail: str | None = None  # why the host is unsuitable


@dataclass(frozen=True)
class Loss:
    """Whether the other hosts have room for one host's VMs. Likewise a part of the JSON."""

    host: str
    vms: int
    absorbed: bool
    proven: bool  # that it is, or that it cannot be
    left_out: tuple[str, ...] = ()
    reason: str | None = None


def count_on(
    host: FleetHost,
    spec: Spec,
    planner: Planner,
    would_place: Callable[[Spec], bool],
    veto: Veto | None,
) -> HostCount:
    """The number of VMs of the spec's one entry that the planner places, where one more fails.

    `would_place` is a quick test of whether `planner` finds room for a spec.
    """
    (entry,) = spec.vms
    room = room_of(host.state, replace(spec, vms=(), groups=()))
    cores = sum(room.cores) + sum(room.pool_cores)
    none = HostCount(host.name, 0, "closed", cores, room.all_kib)
    if host.closed:
        return none
    if why := veto and veto(entry, host):
        return replace(none, limit="unsuitable", detail=why)
    try:
        need = room.need(entry, spec.vcpus_per_cpu)
    except InputError as error:
        return replace(none, limit="unsuitable", detail=error.message)
    errors: dict[int, str] = {}

    def passes(test: Callable[[Spec], bool], count: int) -> bool:
        try:
            return test(replace(spec, vms=(replace(entry, count=count),)))
        except (InputError, DoesNotFitError) as error:
            errors[count] = error.message
            return False

    fits = partial(passes, would_place)
    count = largest_near(room.likely_most(need), MAX_VMS, fits) if fits(1) else 0
    # A plan also checks what VMs may not share, such as a disk. Two VMs show any such fault.
    planned = largest(
        min(count, 2), partial(passes, lambda few: isinstance(planner(host, few, {}), Plan))
    )
    count = planned if planned + 1 in errors else count
    if detail := errors.get(count + 1):
        return replace(none, count=count, limit="unsuitable", detail=detail)
    memory_kib = (entry.memory_kib or 0) + need.own_kib
    no_cores = (count + 1) * need.cores > cores + 1e-6 or not cores
    far_kib = room.free.total_room(host.state.host.far_nodes, {0, *room.free.page_sizes})
    no_far_memory = (count + 1) * entry.far_memory_kib > far_kib
    no_memory = no_far_memory or (count + 1) * (memory_kib + entry.far_memory_kib) > room.all_kib
    limits: tuple[Limit, ...] = ("layout", "cores", "memory", "cores and memory")
    limit = "limit" if count == MAX_VMS else limits[no_cores + 2 * no_memory]
    return replace(none, count=count, limit=limit)


def loss_of(
    fleet: Fleet,
    host: FleetHost,
    vms: Sequence[VmRequest],
    settings: Spec,
    planner: Planner,
    would_place: _Tests,
    veto: Veto | None,
) -> Loss:
    """Whether `vms`, which stand for a host's domains, could all start on the other hosts."""
    if bound := tuple(vm.name for vm in vms if vm.devices.hostdevs):
        reason = f"{count_of(len(bound), 'VM')} cannot leave the host's passed-through devices"
        return Loss(host.name, len(vms), False, True, bound, reason)
    if not vms:
        return Loss(host.name, 0, True, True)
    spec = replace(settings, vms=tuple(vms))
    moving = {vm.name for vm in vms}
    if _plainly_fit(_roomiest_for(fleet, host, spec), spec, would_place, veto):
        return Loss(host.name, len(vms), True, True)
    choice = choose_hosts(fleet, spec, moving=moving, veto=veto, planner=planner)
    if not choice.left_out:
        return Loss(host.name, len(vms), True, True)
    reason = choice.error().message
    return Loss(host.name, len(vms), False, bool(choice.proof), tuple(choice.left_out), reason)


def _plainly_fit(fleet: Fleet, spec: Spec, would_place: _Tests, veto: Veto | None) -> bool:
    """Whether a first choice of hosts for a lost host's VMs passes each host's quick test."""
    try:
        shares = shares_by_count(fleet, spec, {vm.name for vm in spec.vms}, veto)
        return shares is not None and all(would_place(h)(own) for h, own in shares.items())
    except (InputError, DoesNotFitError):
        return False


def _roomiest_for(fleet: Fleet, lost: FleetHost, spec: Spec) -> Fleet:
    """A few hosts with ample room for a lost host's VMs, so that not every host has to be tried.

    The lost host, and those with a domain that shares a rule with its VMs, are included as closed.
    """
    settings = replace(spec, vms=(), groups=())
    vcpus, kib = sum(vm.vcpus or 0 for vm in spec.vms), sum(vm.memory_kib or 0 for vm in spec.vms)

    def times_over(host: FleetHost) -> float:
        room = room_of(host.state, settings)
        cpus = (sum(room.cores) + sum(room.pool_cores)) * room.threads
        return min(cpus / max(vcpus, 1), room.all_kib / max(kib, 1))

    rooms = {host: times_over(host) for host in fleet.hosts if not (host.closed or host is lost)}
    roomiest = nlargest(
        max(fewest_to_reach(_AMPLE, rooms.values()), 2), rooms, key=rooms.__getitem__
    )
    rules = (g for g in fleet.as_one.groups if not lost.state.by_name.keys().isdisjoint(g.vms))
    bound = [lost, *(home for g in rules for name in g.vms for home in fleet.homes.get(name, ()))]
    closed = (replace(host, closed=True) for host in dict.fromkeys(bound) if host not in roomiest)
    return Fleet((*roomiest, *closed))
