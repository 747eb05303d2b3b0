"""Bin packing with side constraints: largest first into the best fit, then a seeded repair.

The repair takes the VMs off a few hosts, and packs them again with some that have no place yet, in
a slightly random order, and often so that no node is left with cores but no memory, or the
reverse. It keeps the result unless more is left out than before. Effort is counted in turns,
and chance comes from a fixed seed, so results repeat.

Hosts and VMs are referred to by their index.
"""

import heapq
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from operator import add, sub

from vmplace.fleet.room import HostRoom, Need, Part, on_several_nodes
from vmplace.fleet.rules import Rule

_EVEN_TURNS = 150  # without progress, before a VM's cells may differ in size
_LAST_TURN = 6000  # without progress, before the repair gives up
_TURNS_PER_VM = 40  # in all, beyond _LAST_TURN

_Offer = tuple[tuple[float, ...], int, list[Part]]  # its rank (the lowest is best), host and parts


@dataclass(eq=False)
class Shape:
    """VMs that take the same of every host."""

    need_on: Callable[[int], Need | None]  # None where they cannot go
    size: float  # one VM's share of the fleet's cores and memory
    shared: bool


class Packing:
    """VMs on hosts, as counts of cores and memory."""

    def __init__(
        self,
        rooms: list[HostRoom],
        shapes: Sequence[Shape],
        rules: Sequence[Sequence[Rule]],
        scale: tuple[float, float],
    ) -> None:
        """Each VM has a shape and rules. `scale` is what a core and a KiB add to a size."""
        self.rooms, self.shapes, self.rules = rooms, shapes, rules
        self.per_core, self.per_kib = scale
        self.cores: list[list[float]] = [list(room.cores) for room in rooms]
        self.kib = [list(room.kib) for room in rooms]
        self.load = [sum(room.free.load.values()) for room in rooms]
        self.on: list[dict[int, list[Part]]] = [{} for _ in rooms]
        self.host_of: dict[int, int] = {}
        self.left = set(range(len(shapes)))
        self.limits: dict[tuple[int, Shape], int] = {}  # where the planner placed no more
        self.mates: dict[Rule, list[int]] = {}  # the VMs of each rule of together
        for vm, own in enumerate(rules):
            for rule in (rule for rule in own if not rule.apart):
                self.mates.setdefault(rule, []).append(vm)
        self.balance = 0  # in a turn: how much it counts that cores and memory run out together
        self.rng = random.Random(0)
        self.turns = _LAST_TURN + _TURNS_PER_VM * len(shapes)

    def put(self, vm: int, host: int, parts: list[Part]) -> None:
        """Place a VM."""
        self.on[host][vm], self.host_of[vm] = parts, host
        self.left.remove(vm)
        self._count(vm, host, parts, 1)

    def take_off(self, vm: int) -> tuple[int, int, list[Part]]:
        """Leave a VM without a place. Returns what `put` needs to undo that."""
        host = self.host_of.pop(vm)
        parts = self.on[host].pop(vm)
        self.left.add(vm)
        self._count(vm, host, parts, -1)
        return vm, host, parts

    def _count(self, vm: int, host: int, parts: list[Part], sign: int) -> None:
        cores, kib, shape = self.cores[host], self.kib[host], self.shapes[vm]
        for node, own_cores, own_kib in parts:
            cores[node] -= sign * own_cores
            kib[node] -= sign * own_kib
        for rule in self.rules[vm]:
            rule.count(host, sign)
        if shape.shared and (need := shape.need_on(host)):
            self.load[host] += sign * need.load

    def open_pool_cores(self, host: int, cores: Sequence[int]) -> None:
        """Count this many cores of each node's pools as free for dedicated VMs."""
        room = self.rooms[host]
        free, pooled = tuple(map(add, room.cores, cores)), tuple(map(sub, room.pool_cores, cores))
        self.rooms[host] = replace(room, cores=free, pool_cores=pooled)
        self.cores[host] = list(map(add, self.cores[host], cores))

    def refuse(self, host: int, vms: Iterable[int]) -> None:
        """Take off VMs that the planner could not place. The host gets no more of their shapes."""
        shapes = {self.shapes[self.take_off(vm)[0]] for vm in vms}
        counts = Counter(self.shapes[vm] for vm in self.on[host])
        self.limits |= {(host, shape): counts[shape] for shape in shapes}

    def admits(self, vm: int, host: int) -> bool:
        """Whether its rules let a VM go there, with room for those that must follow it."""
        for rule in self.rules[vm]:
            if not rule.admits(host) or not (rule.apart or rule.placed or self._holds(rule, host)):
                return False
        return True

    def _holds(self, rule: Rule, host: int) -> bool:
        """Whether the host's unit has the cores and memory, in all, for a rule of together."""
        unit, everywhere = rule.unit(host), range(len(self.rooms))
        hosts = [host] if rule.level == "host" else [h for h in everywhere if rule.unit(h) == unit]
        needs = [need for vm in self.mates[rule] if (need := self.shapes[vm].need_on(host))]
        cores = sum(sum(self.cores[h]) + sum(self.rooms[h].pool_cores) for h in hosts)
        kib = sum(sum(self.kib[h]) for h in hosts)
        return sum(n.cores for n in needs) <= cores and sum(n.kib for n in needs) <= kib

    def _offer(self, shape: Shape, host: int, uneven: bool) -> _Offer | None:
        """The best place on a host: on the fewest nodes, then where the least is left over."""
        if (need := shape.need_on(host)) is None:
            return None
        limit = self.limits.get((host, shape)) if self.limits else None
        if limit is not None and sum(self.shapes[vm] is shape for vm in self.on[host]) >= limit:
            return None
        if shape.shared:
            return self._offer_in_pool(need, host)
        cores, kib, per_core, per_kib = (
            self.cores[host],
            self.kib[host],
            self.per_core,
            self.per_kib,
        )
        wanted_cores, wanted_kib, best, least = need.cores, need.kib, -1, 0.0
        for node in need.nodes:
            if cores[node] >= wanted_cores and kib[node] >= wanted_kib:
                a, b = (cores[node] - wanted_cores) * per_core, (kib[node] - wanted_kib) * per_kib
                over = a + b
                if self.balance:
                    tilt = abs(a - b) - abs(cores[node] * per_core - kib[node] * per_kib)
                    over = over / 8 + self.balance * tilt
                if best < 0 or over < least:
                    best, least = node, over
        if best >= 0:
            return (1, least), host, [(best, wanted_cores, wanted_kib)]
        if need.most_nodes == 1 or sum(cores) < wanted_cores or sum(kib) < wanted_kib:
            return None
        parts = on_several_nodes(need, cores, kib, False)
        span = len(parts or ())
        if parts is None and uneven:
            parts, span = on_several_nodes(need, cores, kib, True), len(cores) + 1
        over = (sum(cores) - wanted_cores) * per_core + (sum(kib) - wanted_kib) * per_kib
        return ((span, over), host, parts) if parts else None

    def _offer_in_pool(self, need: Need, host: int) -> _Offer | None:
        """Shared VMs compete for CPU time, so they go where the load for each CPU is lowest."""
        room, kib = self.rooms[host], self.kib[host]
        cores = [sum(pair) for pair in zip(self.cores[host], room.pool_cores, strict=True)]
        able = [n for n in need.nodes if cores[n] >= (need.cores or 1) and kib[n] >= need.kib]
        parts: list[Part] | None
        if able:
            parts = [(max(able, key=kib.__getitem__), need.cores, need.kib)]
        elif not (parts := on_several_nodes(need, cores, kib, True)):
            return None
        ratio = (self.load[host] + need.load) / (sum(cores) * room.threads)
        return (max(ratio, 1), len(parts), ratio), host, parts

    def _order(self, vm: int) -> tuple[bool, bool, float]:
        """Dedicated VMs that must be together choose first, and shared VMs last."""
        shape = self.shapes[vm]
        return shape.shared, all(rule.apart for rule in self.rules[vm]), -shape.size

    def fill(self, uneven: bool = False) -> None:
        """Give each VM that has no place, largest first, the best that the fleet offers."""
        waiting = sorted(self.left, key=lambda vm: (self._order(vm), vm))
        for shape, alike in groupby(waiting, self.shapes.__getitem__):
            offers = self._offers(shape, range(len(self.rooms)), uneven)
            for vm in alike:
                if vm in self.left and self._take_best(vm, offers, uneven):
                    mates = [m for rule in self.rules[vm] for m in self.mates.get(rule, ())]
                    if self.left.intersection(mates):
                        self._place_mates(vm, mates, uneven)
                        offers = self._offers(shape, range(len(self.rooms)), uneven)

    def _offers(self, shape: Shape, hosts: Iterable[int], uneven: bool) -> list[_Offer]:
        offers = [offer for host in hosts if (offer := self._offer(shape, host, uneven))]
        heapq.heapify(offers)
        return offers

    def _take_best(self, vm: int, offers: list[_Offer], uneven: bool) -> bool:
        """Place a VM at the best of a heap of offers, and keep the heap true."""
        passed = []
        while offers and not self.admits(vm, offers[0][1]):
            passed.append(heapq.heappop(offers))
        if placed := bool(offers):
            _, host, parts = self._pop_best(vm, offers)
            self.put(vm, host, parts)
            passed += self._offers(self.shapes[vm], [host], uneven)
        for offer in passed:
            heapq.heappush(offers, offer)
        return placed

    def _pop_best(self, vm: int, offers: list[_Offer]) -> _Offer:
        """Take the first of those offers in a heap that bend preferred rules the least."""
        if not (bent := [rule for rule in self.rules[vm] if rule.bent]):
            return heapq.heappop(offers)
        admitted = (offer for offer in offers if self.admits(vm, offer[1]))
        best = min(admitted, key=lambda offer: (sum(r.there(offer[1]) for r in bent), offer))
        offers.remove(best)
        heapq.heapify(offers)
        return best

    def _place_mates(self, vm: int, mates: Iterable[int], uneven: bool) -> None:
        """Those that must be with a VM follow at once, before others take the room."""
        rules = [rule for rule in self.rules[vm] if not rule.apart]
        hosts = [h for h in range(len(self.rooms)) if any(rule.admits(h) for rule in rules)]
        for mate in sorted(mates, key=self._order):
            if mate in self.left:
                self._take_best(mate, self._offers(self.shapes[mate], hosts, uneven), uneven)

    def repair(self) -> None:
        """Search for a packing that leaves nothing out, until that stops making progress."""
        able: dict[Shape, list[int]] = {}
        for shape in dict.fromkeys(self.shapes):
            needs = ((host, shape.need_on(host)) for host in range(len(self.rooms)))
            able[shape] = [host for host, need in needs if need and self.rooms[host].most(need)]
        stalled, least = 0, float("inf")
        spare: list[float] = []  # running totals, so that hosts with more are drawn more often
        patience = min(_LAST_TURN, 60 * len(self.shapes))
        while self.turns > 0 and stalled < patience:
            waiting = [vm for vm in sorted(self.left) if able[self.shapes[vm]]]
            if not waiting:
                return
            size = sum(self.shapes[vm].size for vm in waiting)
            stalled, least = (0, size) if size < least - 1e-12 else (stalled + 1, least)
            if self.turns % (len(self.rooms) // 10 + 1) == 0 or not spare:
                spare = list(accumulate(self._spare(h) + 1e-9 for h in range(len(self.rooms))))
            self.turns -= 1
            self._turn(waiting, able, spare, stalled >= min(_EVEN_TURNS, patience // 2))
            self.balance = 0

    def _spare(self, host: int) -> float:
        """The size of what is left on a host."""
        return max(sum(self.cores[host]) * self.per_core + sum(self.kib[host]) * self.per_kib, 0)

    def _turn(
        self, waiting: list[int], able: dict[Shape, list[int]], spare: list[float], uneven: bool
    ) -> None:
        rng, shapes = self.rng, self.shapes
        first = rng.choice(waiting)
        mates = [mate for rule in self.rules[first] for mate in self.mates.get(rule, ())]
        chosen = [
            rng.choice(able[shapes[first]]),
            *rng.choices(range(len(spare)), cum_weights=spare, k=rng.randint(1, 2)),
        ]
        chosen += [rng.randrange(len(self.rooms))] * rng.randint(0, 1)
        chosen += [self.host_of[mate] for mate in mates if mate in self.host_of]
        hosts = list(dict.fromkeys(chosen))
        extra = {first, *rng.choices(waiting, k=3), *self.left.intersection(mates)}
        before = sum(shapes[vm].size for vm in extra) + 1e-12
        self.balance = rng.choice((0, 1, 4))
        undo = [self.take_off(vm) for host in hosts for vm in list(self.on[host])]
        noise = rng.choice((0.1, 0.5, 0.9))
        weights = {vm: shapes[vm].size for vm in (*sorted(extra), *(vm for vm, _, _ in undo))}
        order = sorted(weights, key=lambda vm: -weights[vm] * (1 - noise * rng.random()))
        if rng.random() < 0.5:
            order.sort(key=lambda vm: vm != first and vm not in mates)
        out = 0.0
        for vm in order:
            open_to = (h for h in hosts if self.admits(vm, h)) if self.rules[vm] else hosts
            if offers := [offer for h in open_to if (offer := self._offer(shapes[vm], h, uneven))]:
                _, host, parts = rng.choice(offers) if rng.random() < noise / 4 else min(offers)
                self.put(vm, host, parts)
            elif (out := out + weights[vm]) > before:
                break
        else:
            return
        for vm in (vm for vm in order if vm in self.host_of):
            self.take_off(vm)
        for placed in undo:
            self.put(*placed)
