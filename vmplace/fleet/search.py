"""A search through the choices of hosts, for a short list of VMs that barely fits.

The packing leaves a host's shared VMs on their nodes, with a CPU for each vCPU. This search counts
all that they can give up by making way. It takes the VM with the fewest hosts left, and tries each
of those hosts. The planner checks a complete choice, and a set of VMs that it refuses on a host is
never tried there again, alone or with others.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vmplace.arithmetic import largest
from vmplace.capacity.cpus import floated_cores
from vmplace.fleet.packing import Packing
from vmplace.fleet.room import HostRoom, Need
from vmplace.model.state import HostState
from vmplace.planner.request.resolve import MIN_CELL_KIB

MOST_VMS, MOST_HOSTS = 48, 16  # past these, the search would not get far within its steps
_STEPS = 150_000
_STEPS_PER_HOST = 300  # to fit a set of VMs into one host's nodes; past that, they may fit
_REFUSALS = 16  # by the planner

Fits = Callable[[int, tuple[int, ...]], bool]  # whether the planner places these VMs on that host


class _Item(NamedTuple):
    """A VM on one host. A shared VM owns no cores, but needs a pool on each of its nodes."""

    cores: int
    kib: int
    nodes: tuple[int, ...]  # the indexes of those that it may use
    spans: bool

    @classmethod
    def of(cls, need: Need) -> "_Item":
        return cls(0 if need.load else int(need.cores), need.kib, need.nodes, need.most_nodes > 1)


class _Node(NamedTuple):
    """What is left of a node."""

    cores: int
    kib: int
    pooled: bool  # a core is kept for shared VMs already

    def taking(self, item: _Item) -> "_Node | None":
        cores = self.cores - (item.cores or not self.pooled)
        fits = cores >= 0 and self.kib >= item.kib
        return _Node(cores, self.kib - item.kib, self.pooled or not item.cores) if fits else None


class _Host:
    """A host's nodes as they would be without its shared VMs, which then are items to place."""

    def __init__(self, state: HostState, room: HostRoom) -> None:
        index = {node: i for i, node in enumerate(room.nodes)}
        kib, kept, self.own, self.steps = list(room.kib), set(), [], 0
        for domain in (domain for domain in state.domains if domain.holds_resources):
            at, bound = domain.placement, domain.stored.constraints
            homes = [index[node] for node in at.memory_nodes if node in index]
            if not domain.pool_makes_way:
                kept |= floated_cores(state.host, at)
            elif homes and not domain.dedicated:
                size = at.memory_kib + room.free.per_vm_kib
                for home in homes:
                    kib[home] += size // len(homes)
                nodes = tuple(i for node, i in index.items() if node in (bound.nodes or index))
                self.own.append(_Item(0, size, nodes, bound.max_nodes != 1))
        fixed = [sum(core.node == node for core in kept & room.free.floated) for node in index]
        self.nodes = tuple(
            _Node(room.cores[i] + room.pool_cores[i] - fixed[i], kib[i], bool(fixed[i]))
            for i in index.values()
        )

    def may_hold(self, arriving: Sequence[_Item]) -> bool:
        """Whether the counts leave room for these VMs. `steps` is then the effort that it took."""
        items = sorted((*self.own, *arriving), key=lambda item: (-item.cores, -item.kib))
        whole = [item for item in items if not item.spans]
        self.steps, seen = 0, set()

        def place(done: int, nodes: tuple[_Node, ...]) -> bool:
            self.steps += 1
            if self.steps > _STEPS_PER_HOST:
                return True
            if not _hold_in_all(nodes, [*whole[done:], *(item for item in items if item.spans)]):
                return False
            if done == len(whole):
                return True
            for i in whole[done].nodes:
                if left := nodes[i].taking(whole[done]):
                    after = (*nodes[:i], left, *nodes[i + 1 :])
                    if (key := (done, after)) not in seen and place(done + 1, after):
                        return True
                    seen.add(key)
            return False

        return place(0, self.nodes)


def _hold_in_all(nodes: Sequence[_Node], items: Sequence[_Item]) -> bool:
    """Whether the nodes hold VMs that may be cut anywhere, with a core and memory in each part."""
    useful = [node for node in nodes if node.kib >= MIN_CELL_KIB]
    cores = sum(item.cores for item in items)
    shared_kib = sum(item.kib for item in items if not item.cores)
    owned_kib = sum(item.kib for item in items) - shared_kib
    pooled_kib = sum(node.kib for node in useful if node.pooled)
    unpooled = sorted((node.kib for node in useful if node.cores and not node.pooled), reverse=True)
    for kib in unpooled:  # the shared VMs need further pools, each of which takes a core
        if pooled_kib < shared_kib:
            pooled_kib, cores = pooled_kib + kib, cores + 1
    return (
        cores <= sum(node.cores for node in useful)
        and shared_kib <= pooled_kib
        and owned_kib <= sum(node.kib for node in useful if node.cores)
        and owned_kib + shared_kib <= sum(node.kib for node in useful if node.cores or node.pooled)
    )


def place_all(packing: Packing, states: Sequence[HostState], fits: Fits) -> bool:
    """Give every VM of a packing a host on which it `fits`, or else leave the packing as it was."""
    before = [packing.take_off(vm) for vm in list(packing.host_of)]
    if _Search(packing, states, fits).run():
        return True
    for placed in before:
        packing.put(*placed)
    return False


class _Search:
    def __init__(self, packing: Packing, states: Sequence[HostState], fits: Fits) -> None:
        self.packing, self.fits = packing, fits
        self.hosts = [_Host(*pair) for pair in zip(states, packing.rooms, strict=True)]
        self.counted: dict[tuple[int, frozenset[int]], bool] = {}
        self.refused: list[list[frozenset[int]]] = [[] for _ in states]
        self.steps, self.refusals = _STEPS, _REFUSALS

    def run(self) -> bool:
        """Place the VMs that are left. If that fails, they are left again."""
        packing = self.packing
        if not packing.left:
            return all(map(self._confirmed, range(len(self.hosts))))
        options = {vm: list(self._open_to(vm)) for vm in sorted(packing.left)}
        vm = min(options, key=lambda vm: (len(options[vm]), -packing.shapes[vm].size))
        for host in sorted(options[vm], key=lambda host: len(packing.on[host])):
            if min(self.steps, self.refusals) <= 0 or self._is_dead_end():
                break
            packing.put(vm, host, [])
            if not self._is_dead_end() and self.run():
                return True
            packing.take_off(vm)
        return False

    def _is_dead_end(self) -> bool:
        on = self.packing.on
        return any(vms <= on[h].keys() for h, some in enumerate(self.refused) for vms in some)

    def _open_to(self, vm: int) -> Iterator[int]:
        """The hosts on which a VM's rules and the counts allow it, beside those placed so far."""
        packing = self.packing
        for host in range(len(self.hosts)):
            self.steps -= 1
            if packing.shapes[vm].need_on(host) and all(r.admits(host) for r in packing.rules[vm]):
                vms = frozenset((*packing.on[host], vm))
                if self._may_hold(host, vms) and not any(map(vms.issuperset, self.refused[host])):
                    yield host

    def _may_hold(self, host: int, vms: frozenset[int]) -> bool:
        if (host, vms) not in self.counted:
            needs = filter(None, (self.packing.shapes[vm].need_on(host) for vm in sorted(vms)))
            self.counted[host, vms] = self.hosts[host].may_hold([*map(_Item.of, needs)])
            self.steps -= self.hosts[host].steps
        return self.counted[host, vms]

    def _confirmed(self, host: int) -> bool:
        """Ask the planner. If it refuses, remember the fewest large VMs that it refuses."""
        shapes = self.packing.shapes
        vms = sorted(self.packing.on[host], key=lambda vm: (-shapes[vm].size, vm))

        def fit(count: int) -> bool:
            return self.fits(host, tuple(sorted(vms[:count])))

        if not vms or fit(len(vms)):
            return True
        self.refused[host].append(frozenset(vms[: largest(len(vms) - 1, fit) + 1]))
        self.refusals -= 1
        return False
