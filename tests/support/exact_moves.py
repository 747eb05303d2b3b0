"""The fewest moves as a CP-SAT model that shares no code with moves/ or the planner.

A VM that stays keeps its very cores. One that moves, or is new, takes whole cores of one kind,
with memory on each of its nodes. First a VM that moves must stay on one node, and on fast cores if
it has those; only if that leaves no room may it go anywhere.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ortools.sat.python import cp_model

from tests.support.strategies import random_host
from vmplace.model.constraints import Group
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import Reserve, Spec, VmRequest
from vmplace.units import GIB, MIB

QEMU_MIB, HOST_MIB, LEAST_MIB = 300, 1024, 256


@dataclass(frozen=True)
class CrowdedCase:
    host: object
    spec: Spec  # the new VMs
    existing: tuple  # a request for each domain; each is on one node
    overlapping: bool  # whether some of the domains share cores or overfill a node

    @property
    def cores(self):
        return [c for c in self.host.cores if self.spec.reserve.cpus.isdisjoint(c.cpus)]

    @property
    def free_mib(self):
        return {node.id: max(node.memory_kib // MIB - HOST_MIB, 0) for node in self.host.nodes}


def pinned(host, name, cores, gib, **fields):
    """The request of a domain that has every thread of these cores, and memory on their node."""
    pins = tuple(frozenset([cpu]) for core in cores for cpu in core.cpus)
    nodes = frozenset(host.memory_node(core.node) for core in cores)
    now = Placement(name, pins, (Cell(frozenset(range(len(pins))), gib * GIB, nodes),))
    sizes = {"vcpus": len(pins), "memory_kib": gib * GIB, "page_kib": 0}
    return VmRequest.of(name, cpus="dedicated", domain=name, current=now, **sizes, **fields)


def crowded_case(seed):
    """Three to twelve domains that leave room in pieces, and one or two new VMs that want it."""
    rng = random.Random(seed)
    while True:
        host = random_host(rng, most_nodes=4, most_cores=5)
        if len(host.node_cores) > 1 and max(len(core.cpus) for core in host.cores) <= 2:
            own = next(core for core in host.cores if host.isolated.isdisjoint(core.cpus))
            reserve = Reserve(cpus=frozenset(own.cpus), memory_kib=HOST_MIB * MIB)
            empty = CrowdedCase(host, Spec((), reserve), (), rng.random() < 0.25)
            existing, cores, gib = _scattered(rng, empty)
            if 3 <= len(existing) <= 12 and cores >= 3 and gib >= 4:
                break
    widest = max(map(len, host.node_cores.values()))
    vms = []
    for number in range(rng.choice([1, 1, 2])):
        count = max(1, min(widest - 1, round(cores * rng.uniform(0.4, 0.95))))
        size = max(2, min(26, round(gib * rng.uniform(0.1, 0.6))))
        cores, gib = cores - count, gib - size
        nodes = frozenset(rng.sample(list(host.node_cores), 1)) if rng.random() < 0.15 else ()
        vms.append(
            VmRequest.of(
                f"new{number}",
                vcpus=count * max(len(core.cpus) for core in host.cores),
                memory_kib=size * GIB,
                cpus="dedicated",
                page_kib=0,
                max_nodes=1 if empty.overlapping else rng.choice([1] * 8 + [2, None]),
                nodes=frozenset(nodes),
            )
        )
    mates = ("new0", rng.choice(existing).name)
    group = Group(rng.choice(["apart", "together"]), rng.choice(["node", "socket"]), mates)
    spec = Spec(tuple(vms), reserve, groups=(group,) if rng.random() < 0.15 else ())
    return replace(empty, spec=spec, existing=tuple(existing))


def _scattered(rng, case):
    """Domains that fill about two thirds of each node, and the cores and GiB that they leave."""
    host, room = case.host, {node: mib // 1024 for node, mib in case.free_mib.items()}
    alike = defaultdict(list)
    for core in case.cores:
        alike[core.node, core.socket, core.kind, len(core.cpus)].append(core)
    existing, left = [], len(case.cores)
    for (node, _, kind, _), all_cores in alike.items():
        cores, home = rng.sample(all_cores, len(all_cores)), host.memory_node(node)
        spare = round(len(cores) * rng.uniform(0.15, 0.55))
        while len(cores) > spare and room[home] > 2:
            count = rng.randint(1, min(4, len(cores) - spare))
            gib = rng.randint(1, min(room[home] - 1, 4 * count))
            own, cores = cores[:count], cores[count:]
            fields = {"max_nodes": 1, "core_kind": kind} if case.overlapping else {}
            if case.overlapping and rng.random() < 0.4:
                own = rng.sample(all_cores, count)
            existing.append(pinned(host, f"old{len(existing)}", own, gib, **fields))
            room[home] -= 0 if case.overlapping and rng.random() < 0.2 else gib + 1
            left -= count
    homes = {host.memory_node(node) for node in host.node_cores}
    return existing, left, sum(room[home] for home in homes)


def fewest(case, whole):
    """The fewest domains to move, or None. With `whole`, no domain is placed worse than it is."""
    model = _Model(case, whole)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model.model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return round(solver.objective_value) if status == cp_model.OPTIMAL else None


class _Model:
    def __init__(self, case, whole):
        self.host, self.model = case.host, cp_model.CpModel()
        self.bins = Counter(map(_bin, case.cores))
        self.cores, self.mib, self.units = defaultdict(list), defaultdict(list), {}
        stayers, moves = defaultdict(list), []
        for vm in case.spec.vms:
            self.add_vm(vm, self.model.new_constant(1), ())
        for vm in case.existing:
            moves.append(moved := self.model.new_bool_var(""))
            now = self.host.cores_of(vm.current.cpus)
            kind = "fast" if min(core.kind for core in now) == "fast" else vm.constraints.core_kind
            self.add_vm(vm.changed(max_nodes=1, core_kind=kind) if whole else vm, moved, now)
            for core in now:
                stayers[core].append(1 - moved)
                self.cores[_bin(core)].append(1 - moved)
            mib = vm.memory_kib // MIB + QEMU_MIB
            self.mib[min(vm.current.memory_nodes)].append(mib * (1 - moved))
        for users in stayers.values():
            self.model.add(sum(users) <= 1)
        for place, counts in self.cores.items():
            self.model.add(sum(counts) <= self.bins[place])
        for node, amounts in self.mib.items():
            self.model.add(sum(amounts) <= case.free_mib[node])
        for group in case.spec.groups:
            self.add_group(group)
        self.model.minimize(sum(moves))

    def add_vm(self, vm, placed, now):
        model = self.model
        allowed = [
            place
            for place in self.bins
            if place[1] in (vm.constraints.nodes or [place[1]])
            and vm.constraints.core_kind in (None, place[2][0])
        ]
        counts = {place: model.new_int_var(0, self.bins[place], "") for place in allowed}
        grades = {place[2]: model.new_bool_var("") for place in allowed}
        model.add(sum(grades.values()) == placed)
        for grade, chosen in grades.items():
            of_grade = sum(count for place, count in counts.items() if place[2] == grade)
            model.add(of_grade == -(-vm.vcpus // grade[1]) * chosen)
        for place, count in counts.items():
            self.cores[place].append(count)
        for level, name in enumerate(("socket", "node")):
            used = {place[level]: model.new_bool_var("") for place in self.bins}
            for unit, flag in used.items():
                there = sum(count for place, count in counts.items() if place[level] == unit)
                model.add(there >= flag)
                model.add(there <= vm.vcpus * flag)
            present = {getattr(core, name) for core in now}
            self.units[vm.name, name] = {
                unit: flag + (unit in present) * (1 - placed) for unit, flag in used.items()
            }
        self.add_cells(vm, used, placed)

    def add_cells(self, vm, nodes, placed):
        model, mib = self.model, vm.memory_kib // MIB
        spans = {
            k: model.new_bool_var("")
            for k in range(1, (vm.constraints.max_nodes or len(nodes)) + 1)
        }
        model.add(sum(spans.values()) == placed)
        model.add(sum(nodes.values()) == sum(k * chosen for k, chosen in spans.items()))
        cells = {node: model.new_int_var(0, mib, "") for node in nodes}
        model.add(sum(cells.values()) == mib * placed)
        for node, used in nodes.items():
            model.add(cells[node] <= mib * used)
            model.add(cells[node] >= LEAST_MIB * used)
            qemu = model.new_int_var(0, QEMU_MIB, "")
            for k, span in spans.items():
                model.add(qemu >= QEMU_MIB // k).only_enforce_if([used, span])
            self.mib[self.host.memory_node(node)].append(cells[node] + qemu)

    def add_group(self, group):
        first, second = (self.units[name, group.level] for name in group.vms)
        for unit in first:
            if group.rule == "apart":
                self.model.add(first[unit] + second[unit] <= 1)
            else:
                self.model.add(first[unit] == second[unit])
                self.model.add(sum(first.values()) == 1)


def _bin(core):
    return core.socket, core.node, (core.kind, len(core.cpus))


def check_legal(case, plan):
    """No core has two VMs, no node is overfull, and the new VMs have what they asked for."""
    host = case.host
    places = {vm.name: vm.current for vm in case.existing}
    places |= {vm.name: vm.placement for vm in plan.vms}
    cores = [core for at in places.values() for core in host.cores_of(at.cpus)]
    assert len(cores) == len(set(cores))
    assert set(cores) <= set(case.cores)
    used = Counter()
    for at in places.values():
        for cell in at.cells:
            used[min(cell.nodes)] += cell.memory_kib // MIB + QEMU_MIB // len(at.cells)
    assert all(mib <= case.free_mib[node] for node, mib in used.items())
    for vm in (*case.spec.vms, *case.existing):
        nodes = host.nodes_of(places[vm.name].cpus)
        assert (len(places[vm.name].pins), places[vm.name].memory_kib) == (vm.vcpus, vm.memory_kib)
        assert len(nodes) <= (vm.constraints.max_nodes or len(nodes))
        assert nodes <= (vm.constraints.nodes or nodes)
    for group in case.spec.groups:
        first, second = (
            {getattr(core, group.level) for core in host.cores_of(places[name].cpus)}
            for name in group.vms
        )
        assert not first & second if group.rule == "apart" else len(first | second) == 1
