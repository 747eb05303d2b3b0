"""A host for every VM of a list, and each host's plan.

1. The VMs are packed by counts of cores and memory (`packing`). If the free cores are too few,
   those that shared VMs can do without count too.
2. The planner places each host's share. What it cannot place goes back to step 1.
3. The planner is asked for any VM that is still left, as it knows ways that counts do not show.
4. If a short list still does not fit, other choices of hosts are searched for (`search`).
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from vmplace.arithmetic import grouped, largest
from vmplace.capacity.stopped import IGNORE_STOPPED, held_while_stopped
from vmplace.errors import DoesNotFitError, InputError, VmplaceError
from vmplace.fleet.packing import Packing, Shape
from vmplace.fleet.refusal import proof, why_left_out
from vmplace.fleet.requests import Requests, sort_requests
from vmplace.fleet.room import HostRoom, Need
from vmplace.fleet.rules import Rule, on_one_host
from vmplace.idset import IdSet
from vmplace.limits import MAX_HOSTS
from vmplace.model.constraints import Group
from vmplace.model.fleet import Fleet, FleetHost, breaches_of
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.spreading import bent_as_needed
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import some_names
from vmplace.planner.assemble import assemble
from vmplace.planner.choices.best import best_arrangement
from vmplace.planner.nofit.shortfall import Shortfall, no_room
from vmplace.planner.stages import arrange
from vmplace.planner.task import prepare

_FAILED_TRIALS = 48  # in step 3

# Plans a spec on a host. The last argument has nodes on which the VMs are known to fit by count.
Planner = Callable[[FleetHost, Spec, Mapping[str, IdSet]], Plan | Shortfall]
Veto = Callable[[VmRequest, FleetHost], str | None]  # why a VM cannot go to a host, if it cannot


@dataclass(frozen=True)
class Choice:
    """Where the VMs go. With some left out, the plans still hold for the others."""

    plans: Mapping[str, Plan]  # by the name of each host that has a VM of the spec
    host_of: Mapping[str, str]
    left_out: Mapping[str, str]  # the reason for each VM that has no place
    proof: str | None = None  # why no choice can place them all, if that is proven
    notices: tuple[Notice, ...] = ()
    stopped: tuple[str, ...] = ()  # the stopped strangers whose places count as taken

    def error(self, *, may_ignore_stopped: bool = False) -> DoesNotFitError:
        """The error to show if VMs are left out. Only some commands have --ignore-stopped."""
        cause = self.proof or next(iter(self.left_out.values()))
        some = some_names(list(self.left_out))
        others = f"the other {len(self.host_of)} fit without {some}; " if self.host_of else ""
        others += f"{IGNORE_STOPPED}; " if self.stopped and may_ignore_stopped else ""
        hint = f"{others}`vmplace capacity --fleet` says what each host has room for"
        return no_room(cause, hint, proven=bool(self.proof)).about(*self.left_out)


def plan_on(host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
    """The planner's own choice, or if its search finds none, one within the given nodes."""
    best = best_arrangement(host.state, spec)
    task, found = best.task, best.found
    if not found.left_out:
        return assemble(task, found)
    if not found.proven and nodes:
        confined = [replace(vm, cpu_nodes=nodes.get(vm.name) or vm.cpu_nodes) for vm in task.vms]
        again = arrange(replace(task, vms=confined))
        if not again.left_out:
            again.vms, again.proven = found.vms, False
            return assemble(task, again)
    return Shortfall(task, found)


def choose_hosts(
    fleet: Fleet,
    spec: Spec,
    *,
    moving: Collection[str] = (),
    veto: Veto | None = None,
    planner: Planner = plan_on,
    move_others: bool = False,
) -> Choice:
    """Place a spec's VMs on a fleet, keeping the spec's rules and those that domains record.

    A VM stays on the host that has a domain of its name. Those in `moving` go to another.
    `move_others` says that `planner` may move any domain within its host.
    """
    requests = sort_requests(fleet, spec, moving)

    @cache
    def under(*kept: Group) -> Choice:
        return _Chooser(fleet, spec, requests, kept, veto, planner, move_others).run()

    def attempt(kept: Sequence[Group]) -> tuple[Choice, Collection[str]]:
        choice = under(*kept)
        if choice.left_out and under().left_out:  # so no preferred rule is the cause
            return under(), ()
        return choice, choice.left_out

    arriving = {vm.name for vm in requests.arriving}
    preferred = [g for g in requests.groups if g.prefer and not arriving.isdisjoint(g.vms)]
    choice = bent_as_needed(preferred, attempt)
    return replace(choice, notices=(*choice.notices, *_breaches(fleet, requests, choice)))


def shares_by_count(
    fleet: Fleet, spec: Spec, moving: Collection[str], veto: Veto | None
) -> dict[FleetHost, Spec] | None:
    """A first choice of each host's VMs, which no planner has checked. None if some are left."""
    chooser = _Chooser(fleet, spec, sort_requests(fleet, spec, moving), (), veto, plan_on, False)
    chooser.fill()
    return None if chooser.packing.left else chooser.shares()


def _breaches(fleet: Fleet, requests: Requests, choice: Choice) -> Iterator[Notice]:
    """A notice for each rule that does not hold once the VMs are on their hosts."""
    homes = {**fleet.homes, **{vm: [fleet.by_name[host]] for vm, host in choice.host_of.items()}}
    for group in requests.groups:
        yield from (breach.as_notice() for breach in breaches_of(group, homes))


def room_of(state: HostState, spec: Spec) -> HostRoom:
    """What a host has free once the spec's VMs are placed on it."""
    if not spec.vms:
        return _present_room(state, spec)
    task = prepare(state, spec)
    return HostRoom.of(arrange(replace(task, trial=True)).free, task.hypervisor)


@lru_cache(maxsize=MAX_HOSTS)  # `capacity` chooses anew for the loss of each host
def _present_room(state: HostState, settings: Spec) -> HostRoom:
    task = prepare(state, settings)
    return HostRoom.of(task.free, task.hypervisor)


class _Chooser:
    def __init__(
        self,
        fleet: Fleet,
        spec: Spec,
        requests: Requests,
        kept: Sequence[Group],
        veto: Veto | None,
        planner: Planner,
        move_others: bool,
    ) -> None:
        """`kept` has the preferred rules that are to bind the choice, perhaps in a looser form."""
        self.fleet, self.hosts, self.veto, self.planner = fleet, fleet.hosts, veto, planner
        self.requests = requests
        self.settings = replace(spec, vms=(), groups=())
        self.inner_groups = [group for group in requests.groups if not group.across_hosts]
        self.notices: list[Notice] = []
        self.rooms = [self._room(host, move_others) for host in self.hosts]
        self.vms = self._with_policies(requests.arriving)
        self.obstacles: dict[Shape, dict[str, str]] = {}  # why it cannot go to a host, by name
        self.plans: dict[int, tuple[list[int], Plan]] = {}  # with the VMs that it was made for
        self.all_refusals_proven = True
        self.rules = self._rules(kept)
        cores = sum(sum(room.cores) + sum(room.pool_cores) for room in self.rooms)
        self.scale = 1 / max(cores, 1), 1 / max(sum(sum(room.kib) for room in self.rooms), 1)
        self.packing = Packing(self.rooms, self._shapes(), self.rules, self.scale)
        # Then each host can be filled on its own, and there is nothing to repair.
        self.alike = len(self.obstacles) == 1 and not any(self.rules)

    def _room(self, host: FleetHost, move_others: bool) -> HostRoom:
        spec = self._spec_for(host, ())
        try:
            room = room_of(host.state, spec)
        except VmplaceError as error:
            raise on_host(host.name, error) from error
        others = any(move_others or d.pool_makes_way for d in host.state.domains)
        return replace(room, movable=True) if spec.vms or others else room

    def _with_policies(self, vms: Sequence[VmRequest]) -> list[VmRequest]:
        """As on one host, VMs own cores by default, unless there are more of them than cores."""
        owning = [vm for vm in vms if vm.cpus not in ("shared", "auto")]
        cores = sum(sum(room.cores) + sum(room.pool_cores) for room in self.rooms)
        bound = any(vm.cpus or vm.needs_cores for vm in owning)
        if len(owning) > cores and not bound:
            text = (
                f"{len(owning)} VMs and only {cores} free cores: the VMs float in shared pools "
                "instead of owning cores"
            )
            self.notices.append(Notice("too-few-cores", text))
            return [replace(vm, cpus=vm.cpus or "shared") for vm in vms]
        return [vm if vm.cpus else replace(vm, cpus="dedicated") for vm in vms]

    def _rules(self, kept: Sequence[Group]) -> list[list[Rule]]:
        """The rules of each VM to place, with the domains that stay where they are counted."""
        index = {host.name: i for i, host in enumerate(self.hosts)}
        rules: dict[str, list[Rule]] = {vm.name: [] for vm in self.vms}
        homes = {name: hosts for name, hosts in self.fleet.homes.items() if name not in rules}
        groups = dict.fromkeys(self.requests.groups)
        for group in (*(group for group in groups if not group.prefer), *kept):
            rule = Rule(group, self.hosts, bent=group not in groups)
            for name in group.vms:
                for host in homes.get(name, ()):
                    rule.count(index[host.name], 1)
                if name in rules:
                    rules[name].append(rule)
        return list(rules.values())

    def _shapes(self) -> list[Shape]:
        known: dict[object, Shape] = {}
        shapes = []
        for vm, rules in zip(self.vms, self.rules, strict=True):
            inner = tuple(rule for rule in rules if not rule.group.across_hosts)
            alone = self.veto or vm.name in self.fleet.homes
            key = vm.name if alone else (tuple({**vars(vm), "name": ""}.values()), inner)
            if key not in known:
                known[key] = self._shape(vm)
            shapes.append(known[key])
        return shapes

    def _shape(self, vm: VmRequest) -> Shape:
        by_kind: dict[object, Need] = {}
        obstacles: dict[str, str] = {}

        def need_on(index: int) -> Need | None:
            host, room = self.hosts[index], self.rooms[index]
            if vm.name in host.state.by_name:
                return None
            if host.closed:
                if host.state.drained:
                    obstacles[host.name] = "no VM may go until `vmplace undrain`"
                return None
            if reason := self.veto and self.veto(vm, host):
                obstacles[host.name] = reason
                return None
            kind = index if vm.named_devices or vm.devices.queries else room.kind
            try:
                if kind not in by_kind:
                    by_kind[kind] = room.need(vm, self.settings.vcpus_per_cpu)
            except InputError as error:
                obstacles[host.name] = error.message
                return None
            return by_kind[kind]

        threads = max(room.threads for room in self.rooms)
        size = (vm.vcpus or 0) / threads * self.scale[0] + (vm.memory_kib or 0) * self.scale[1]
        shape = Shape(cache(need_on), size, vm.cpus in ("shared", "auto"))
        self.obstacles[shape] = obstacles
        return shape

    def _spec_for(self, host: FleetHost, arriving: Sequence[VmRequest]) -> Spec:
        vms = (*self.requests.staying.get(host.name, ()), *arriving)
        if not vms:
            return self.settings
        planned = {vm.name for vm in vms}
        names = planned.union(d.name for d in host.state.domains if d.holds_resources)
        binding = (group for group in self.inner_groups if not planned.isdisjoint(group.vms))
        groups = filter(None, (on_one_host(group, names) for group in binding))
        return replace(self.settings, vms=vms, groups=tuple(groups))

    def fill(self) -> str | None:
        """Step 1, without the repair. Returns a proof that not all VMs fit, if there is one."""
        packing = self.packing
        packing.fill()
        proven = proof(packing, self.vms, self.obstacles) if packing.left else None
        if packing.left and not proven:
            for index, (host, room) in enumerate(zip(self.hosts, self.rooms, strict=True)):
                packing.open_pool_cores(index, room.idle_pool_cores(host.state))
            packing.fill()
        return proven

    def shares(self) -> dict[FleetHost, Spec]:
        """The spec of each host that has been given VMs so far."""
        given = zip(self.hosts, self.packing.on, strict=True)
        return {h: self._spec_for(h, [self.vms[vm] for vm in sorted(on)]) for h, on in given if on}

    def run(self) -> Choice:
        packing, proven = self.packing, self.fill()
        while True:
            if packing.left and not (proven or self.alike):
                packing.repair()
            packing.fill(uneven=True)
            if all([self._verify(host) for host in range(len(self.hosts))]):  # noqa: C419 (each)
                break
        if packing.left and (self.alike or not proven):
            counted = self._ask_planner()
            proven = (counted or proven) if packing.host_of else (proven or counted)
        if packing.left and not (proven or self.alike):
            self._search()
        left_out = why_left_out(packing, self.vms, self.obstacles)
        plans = {self.hosts[host].name: self.plans[host][1] for host in sorted(self.plans)}
        host_of = {vm.name: name for name, vms in self.requests.staying.items() for vm in vms}
        host_of |= {self.vms[vm].name: self.hosts[h].name for vm, h in packing.host_of.items()}
        stopped = (d.name for host in self.hosts for d in host.state.stopped_strangers)
        others = tuple(name for name in stopped if name not in host_of and name not in left_out)
        if others:
            held = held_while_stopped(others)
            left_out = {name: f"{reason}; {held}" for name, reason in left_out.items()}
            proven = proven and f"{proven}; {held}"
        return Choice(plans, host_of, left_out, proven, tuple(self.notices), others)

    def _plan(self, index: int, vms: Sequence[int]) -> Plan | Shortfall | VmplaceError | None:
        """The host's plan with these VMs added. None if it would have no VM of the spec."""
        host, on, ids = self.hosts[index], self.packing.on[index], self.rooms[index].nodes
        spec = self._spec_for(host, [self.vms[vm] for vm in vms])
        nodes = {self.vms[vm].name: frozenset(ids[p[0]] for p in on.get(vm, ())) for vm in vms}
        try:
            return self.planner(host, spec, nodes) if spec.vms else None
        except (InputError, DoesNotFitError) as error:
            return error

    def _fits(self, host: int, base: Sequence[int], more: Sequence[int], count: int) -> bool:
        """Whether the host takes the first `count` of `more` beside `base`. A plan is kept."""
        vms = sorted([*base, *more[:count]])
        found = self._plan(host, vms)
        if isinstance(found, Plan):
            self.plans[host] = vms, found
        elif isinstance(found, VmplaceError):
            shape = self.packing.shapes[more[count - 1]]
            self.obstacles[shape][self.hosts[host].name] = found.message
        self.all_refusals_proven &= not isinstance(found, Shortfall) or found.found.proven
        return isinstance(found, Plan)

    def _verify(self, host: int) -> bool:
        """Step 2 for one host. False if it gave VMs back."""
        vms = sorted(self.packing.on[host])
        if host in self.plans and self.plans[host][0] == vms:
            return True
        self.plans.pop(host, None)
        found = self._plan(host, vms)
        if isinstance(found, Plan):
            self.plans[host] = vms, found
        elif found is not None and not vms:
            error = found.error() if isinstance(found, Shortfall) else found
            raise on_host(self.hosts[host].name, error)
        elif found is not None:
            names = found.left_out if isinstance(found, Shortfall) else ()
            vms.sort(key=lambda vm: (self.vms[vm].name in names, -self.packing.shapes[vm].size))
            fitting = largest(len(vms), partial(self._fits, host, (), vms))
            self.packing.refuse(host, vms[fitting : fitting + 1])
            return False
        return True

    def _ask_planner(self) -> str | None:
        """Step 3. Returns a proof, if all VMs are alike and no host can take one more."""
        packing, self.all_refusals_proven = self.packing, True
        trials = _FAILED_TRIALS + self.alike * len(self.hosts)
        waiting = sorted(packing.left, key=lambda vm: (-packing.shapes[vm].size, vm))
        for shape, vms in grouped(waiting, packing.shapes.__getitem__).items():
            for host in range(len(self.hosts)):
                if vms and trials and (more := self._candidates(host, shape, vms)):
                    base = list(packing.on[host])
                    count = largest(len(more), partial(self._fits, host, base, more))
                    trials -= count < len(more)
                    for vm in more[:count]:
                        packing.put(vm, host, [])
                        vms.remove(vm)
        if self.alike and packing.left and self.all_refusals_proven:
            return f"the fleet has room for {len(packing.host_of)} of the {len(self.vms)} VMs"
        return None

    def _search(self) -> None:
        """Step 4."""
        from vmplace.fleet.search import MOST_HOSTS, MOST_VMS, place_all

        if len(self.vms) > MOST_VMS or len(self.hosts) > MOST_HOSTS:
            return
        plan = cache(self._plan)

        def fits(host: int, vms: tuple[int, ...]) -> bool:
            return isinstance(plan(host, vms), Plan)

        if place_all(self.packing, [host.state for host in self.hosts], fits):
            shares = {host: sorted(vms) for host, vms in enumerate(self.packing.on)}
            found = {host: plan(host, tuple(vms)) for host, vms in shares.items()}
            self.plans = {h: (shares[h], p) for h, p in found.items() if isinstance(p, Plan)}

    def _candidates(self, host: int, shape: Shape, vms: Sequence[int]) -> list[int]:
        """Those of some like VMs that the host's totals, and their rules, leave room for."""
        packing, room, found = self.packing, self.rooms[host], []
        if (need := shape.need_on(host)) is None:
            return []
        there = [packing.shapes[vm] for vm in packing.on[host]]
        needs = [own for other in there if (own := other.need_on(host))]
        cores = sum(room.cores) + sum(room.pool_cores) - sum(own.cores for own in needs) + 1e-6
        kib = room.all_kib - sum(own.kib for own in needs)
        for count, vm in enumerate(vms[: room.most(need) - there.count(shape)], 1):
            if count * need.cores > cores or count * need.kib > kib:
                break
            if packing.admits(vm, host):
                packing.put(vm, host, [])
                found.append(vm)
        for vm in found:
            packing.take_off(vm)
        return found


def on_host(name: str, error: VmplaceError) -> VmplaceError:
    """The same error, saying which host it is about."""
    return error.reworded(f"on {name}: {error.message}")
