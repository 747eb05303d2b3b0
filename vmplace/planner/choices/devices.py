"""The search for the devices that suit the VMs' cores, by branch and bound over the VMs.

A set's distance from its VM has a lower bound that needs no cores, so most sets are never arranged.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from vmplace.model.plan import Score
from vmplace.planner.choices.ranking import Effort, Rank, Ranked
from vmplace.planner.request.devices import DeviceOffers, DeviceSet, choice_order
from vmplace.planner.request.resolve import ResolvedVm, natural
from vmplace.planner.task import Task

_TO_FIND_ONE = 50_000  # steps past the effort, while the search has no result at all


class _Option(NamedTuple):
    far: int  # the least that the VM can be from these devices
    devices: DeviceSet
    vm: ResolvedVm  # with them
    homes: tuple[int, ...]  # the nodes where it would be that near


def with_best_devices(task: Task, effort: Effort) -> Ranked:
    """The best result found among the devices that the task's VMs may have."""
    first, host = effort.arrange(task), task.free.host
    if task.trial and first.fits:
        return first
    bare = [vm.with_devices(host, ()) if vm.request.devices.queries else vm for vm in task.vms]
    unbound = effort.arrange(replace(task, vms=bare))
    if unbound.found.left_out:
        return Ranked(replace(task, best_choices=unbound.found.proven), first.found)
    search = _Search(unbound, effort)
    search.descend([], frozenset())
    # Among equals, the search's wins, as it spreads the VMs over the nodes.
    best = min(filter(None, (search.best, first)), key=lambda result: result.rank)
    sure = search.sure and search.offers.complete
    chosen = tuple(
        (vm.name, vm.request.devices.chosen) for vm in best.task.vms if vm.name in search.names
    )
    spec = replace(task.spec, settled_devices=chosen)
    return Ranked(replace(best.task, spec=spec, best_choices=sure), best.found)


class _Search:
    def __init__(self, unbound: Ranked, effort: Effort) -> None:
        self.task, self.unbound, self.effort = unbound.task, unbound, effort
        self.best: Ranked | None = None
        self.offers = DeviceOffers(self.task.state, self.task.vms)
        choosing = (vm for vm in self.task.vms if vm.request.devices.queries)
        self.vms = sorted(choosing, key=lambda vm: choice_order(self.offers, vm))
        self.names = {vm.name for vm in self.vms}
        self.room = Counter(core.node for core in self.task.free.cores)
        self.sure = True  # nothing that was passed over could be better
        self.seen: set[object] = set()
        # No choice makes the VMs' cores better than they are without any devices to be near.
        exact = unbound.found.proven and not unbound.rank.far
        self.rest = unbound.rank.rest if exact else sum(d.bound for d in unbound.demands.values())
        self.least = [min(map(_price, self._options(vm, ()))) for vm in self.vms]

    def descend(self, chosen: list[_Option], tried: frozenset[DeviceSet]) -> None:
        """Try each set of devices for the next VM, and go on to the VMs after it.

        `tried` has the sets that a like VM just before this one has searched through.
        """
        if (depth := len(chosen)) == len(self.vms):
            self._arrange(chosen)
            return
        alike = [_likeness(vm) for vm in self.vms[depth : depth + 2]]
        next_is_alike = alike[1:] == alike[:1]
        for option in self._options(self.vms[depth], chosen):
            if option.devices not in tried and self._beats_best(self._bound([*chosen, option])):
                if self.effort.left < (0 if self.best else -_TO_FIND_ONE):
                    self.sure = False
                    return
                self.descend([*chosen, option], tried if next_is_alike else frozenset())
                tried |= {option.devices}

    def _beats_best(self, rank: Rank) -> bool:
        return self.best is None or (
            rank < self.best.rank and not (self.task.trial and self.best.fits)
        )

    def _bound(self, chosen: Sequence[_Option]) -> Rank:
        far, paths = map(sum, zip(*map(_price, chosen), *self.least[len(chosen) :], strict=True))
        return Rank(0, far, paths, self.unbound.rank.vcpus, self.rest)

    def _options(self, vm: ResolvedVm, chosen: Sequence[_Option]) -> list[_Option]:
        """A VM's sets of devices: first those whose nodes have cores for it, then the emptiest."""
        load: Counter[int] = Counter()
        for other in chosen:
            load.update(self._share(other))
        taken = frozenset[str]().union(*(option.devices.footprint for option in chosen))
        options = [self._option(vm, devices) for devices in self.offers.sets_for(vm, taken)]
        self.effort.left -= 3 * len(options) + 1

        def order(option: _Option) -> tuple[object, ...]:
            share = self._share(option)
            full = any(load[node] + share[node] > self.room[node] for node in share)
            return full, _price(option), sum(load[node] for node in share)

        return sorted(options, key=order)

    def _share(self, option: _Option) -> dict[int, int]:
        demand = self.unbound.demands.get(option.vm.name)
        return dict.fromkeys(
            option.homes, (demand.cores if demand else 0) // (len(option.homes) or 1)
        )

    def _option(self, vm: ResolvedVm, devices: DeviceSet) -> _Option:
        """A VM with these devices, and the least distance that it can have from them.

        The VM has only as many nodes and sockets as its size needs. Devices elsewhere count as far.
        """
        host, demand = self.task.free.host, self.unbound.demands.get(vm.name)
        vm, fewest = (
            vm.with_devices(host, devices.addresses),
            demand.fewest if demand else Score(1, 1),
        )
        usable = vm.usable_cores(self.task.free)
        nodes, sockets = {core.node for core in usable}, {core.socket for core in usable}
        on_node, on_socket = Counter[int](), Counter[int]()
        for affinity in vm.affinities:
            on_node[affinity.node] += affinity.weight * (affinity.node in nodes)
            on_socket.update(dict.fromkeys(affinity.sockets & sockets, affinity.weight))
        homes = dict(on_node.most_common(fewest.nodes))
        total = sum(affinity.weight for affinity in vm.affinities)
        off_socket = total - sum(weight for _, weight in on_socket.most_common(fewest.sockets))
        return _Option(total - sum(homes.values()) + max(off_socket, 0), devices, vm, tuple(homes))

    def _arrange(self, chosen: Sequence[_Option]) -> None:
        """Arrange the VMs with these devices, unless others on the same nodes have been."""
        wants = Counter(
            (_likeness(o.vm), *sorted((a.node, a.weight) for a in o.vm.affinities)) for o in chosen
        )
        if (likeness := (frozenset(wants.items()), self._bound(chosen))) in self.seen:
            return
        self.seen.add(likeness)
        given = dict(self._in_order(chosen))
        host = self.task.free.host
        vms = [
            vm.with_devices(host, given[vm.name]) if vm.name in given else vm
            for vm in self.task.vms
        ]
        result = self.effort.arrange(replace(self.task, vms=vms))
        self.sure = self.sure and (result.found.proven or result.rank <= self._bound(chosen))
        if self._beats_best(result.rank):
            self.best = result

    def _in_order(self, chosen: Sequence[_Option]) -> Iterable[tuple[str, tuple[str, ...]]]:
        """Each VM's devices. Among like VMs, vm1 gets those with the lowest addresses."""
        for likeness in {_likeness(option.vm) for option in chosen}:
            alike = [option for option in chosen if _likeness(option.vm) == likeness]
            names = sorted((option.vm.name for option in alike), key=natural)
            yield from zip(names, sorted(o.devices.addresses for o in alike), strict=True)


def _price(option: _Option) -> tuple[int, int]:
    return option.far, option.devices.paths


def _likeness(vm: ResolvedVm) -> object:
    """A value that is equal for VMs that could swap their devices."""
    return vm.entry, vm.unit, vm.request.current and vm.name
