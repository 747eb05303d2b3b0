"""The placement rules as a CP-SAT model that shares no code with the planner, for small cases.

Every VM has an even number of vCPUs and whole GiB. In a `small_case` the host's cores are given. In
an `open_case` the model chooses them, and GPUs for VMs that are small enough for one node.
A `mixed_case` has VMs with floating vCPUs, and VMs with L3 groups of their own.
"""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, replace

from ortools.sat.python import cp_model

from tests.support.strategies import random_host, random_taken
from vmplace.host.pci import Device
from vmplace.model.constraints import Group
from vmplace.model.devices import DeviceQuery
from vmplace.model.request import Reserve, Spec, VmRequest
from vmplace.units import GIB, MIB

L3, UNEVEN, DISTANCE, HOSTS_L3, SLOW, NODE, SOCKET = 1, 2**6, 2**9, 2**21, 2**24, 2**32, 2**37
PATH, FAR = 2**42, 2**48
QEMU_MIB, HOST_MIB, LEAST_MIB = 300, 1024, 256


@dataclass(frozen=True)
class SmallCase:
    host: object
    spec: Spec
    taken: list

    @property
    def free_cores(self):
        closed = frozenset(self.spec.reserve.cpus or ()).union(
            *(domain.cpus for domain in self.taken)
        )
        return [core for core in self.host.cores if closed.isdisjoint(core.cpus)]

    @property
    def partial_l3(self):
        """The L3 groups in which the host or another domain has a core."""
        return {core.l3 for core in set(self.host.cores).difference(self.free_cores)}

    @property
    def free_mib(self):
        free = {node.id: max(node.memory_kib // MIB - HOST_MIB, 0) for node in self.host.nodes}
        for domain in self.taken:
            free[min(domain.memory_nodes)] -= domain.memory_kib // MIB + QEMU_MIB
        return {node: max(mib, 0) for node, mib in free.items()}

    @property
    def units_mib(self):
        """Cells are whole pages of the largest size or, only if that cannot fit, the smallest."""
        return sorted((kib // MIB for kib in self.host.huge_page_kib), reverse=True) or [1]


def small_case(seed):
    """Up to seven VMs that nearly fill the cores or the memory of a host with up to four nodes."""
    rng = random.Random(seed)
    host = random_host(rng, most_nodes=4, most_cores=4)
    while len(host.cores) < 8 or max(len(core.cpus) for core in host.cores) > 2:
        host = random_host(rng, most_nodes=4, most_cores=4)
    own = next(core for core in host.cores if host.isolated.isdisjoint(core.cpus))
    reserve = Reserve(cpus=frozenset(own.cpus), memory_kib=HOST_MIB * MIB)
    taken = random_taken(rng, host) if rng.random() < 0.5 else []
    empty = SmallCase(host, Spec((), reserve), taken)
    count = rng.randint(2, 7)
    pairs = sum(len(core.cpus) for core in empty.free_cores) // 2 * rng.uniform(0.75, 1.0)
    gib = sum(empty.free_mib[n] for n in host.node_cores) / 1024 * rng.uniform(0.3, 0.92)
    sizes, hunger = ([rng.uniform(0.3, 2) ** 2 for _ in range(count)] for _ in range(2))
    hunger = [h * size for h, size in zip(hunger, sizes, strict=True)]
    vms = []
    for i in range(count):
        vcpus = 2 * max(1, int(pairs * sizes[i] / sum(sizes)))
        vm_gib = max(4, min(int(gib * hunger[i] / sum(hunger)), _most_gib(empty, vcpus)))
        most = rng.choice([None] * 14 + [1, 2])
        vms.append(
            VmRequest.of(
                f"vm{i}", vcpus=vcpus, memory_kib=vm_gib * GIB, cpus="dedicated", max_nodes=most
            )
        )
    rule, level = rng.choice(["apart", "together"]), rng.choice(["node", "socket"])
    groups = (Group(rule, level, ("vm0", "vm1")),) if rng.random() < 0.15 else ()
    return SmallCase(host, Spec(tuple(vms), reserve, groups=groups), taken)


def mixed_case(seed):
    """A small case in which some VMs have two floating vCPUs, and up to two others own_l3."""
    rng, case = random.Random(seed), small_case(seed)
    owners = rng.choice([0, 0, 1, 1, 2])
    vms = list(case.spec.vms[: max(2, len(case.spec.vms) - owners)])  # idle cores need room
    for i, vm in enumerate(vms):
        if i < owners:
            vms[i] = vm.changed(own_l3=True)
        elif i == owners or rng.random() < 0.4:
            own = max(2, vm.vcpus - 2)
            kib = min(vm.memory_kib, max(4, _most_gib(case, own)) * GIB)
            vms[i] = replace(vm, vcpus=own + 2, memory_kib=kib, shared_vcpus=frozenset([0, 1]))
    return replace(case, spec=replace(case.spec, vms=tuple(vms)))


def open_case(seed):
    """A small case on an empty host that keeps a core of each node, and may have up to six GPUs."""
    rng, case = random.Random(seed), small_case(seed)
    host = replace(case.host, isolated=frozenset(), devices=_gpus(rng, case.host))
    spare = len(host.devices)
    vms = []
    for vm in case.spec.vms:
        vcpus = max(2, vm.vcpus - 2 * rng.randint(0, 2))
        kib = min(vm.memory_kib, max(4, _most_gib(case, vcpus)) * GIB)
        vm = replace(vm, vcpus=vcpus, memory_kib=kib)
        count = min(rng.choice([0, 1, 1, 2]), spare) * _fits_one_node(host, vm)
        spare -= count
        vms.append(vm.changed(queries=(DeviceQuery("gpu", count=count),) * bool(count)))
    reserve = Reserve(cores_per_node=1, memory_kib=HOST_MIB * MIB)
    return SmallCase(host, replace(case.spec, vms=tuple(vms), reserve=reserve), [])


def _gpus(rng, host):
    """Each is alone under a root port, or behind its node's one switch."""
    devices = []
    for number in range(rng.choice([0, 3, 4, 6])):
        node = rng.choice(list(host.node_cores))
        port = f"0000:{node:02x}:{rng.choice([0, 0, number + 1]):02x}.0"
        devices.append(Device(f"0001:{number:02x}:00.0", node, "0302", parent=port))
    return tuple(devices)


def _fits_one_node(host, vm):
    """Whether some node holds it on two-thread cores, whichever core the host keeps."""
    return any(
        sum(len(core.cpus) == 2 and core.kind == "fast" for core in cores) > vm.vcpus // 2
        and host.node[node].memory_kib > vm.memory_kib + 2 * GIB
        for node, cores in host.node_cores.items()
    )


def _path(a, b):
    return 0 if a.parent == b.parent else 3 if a.node == b.node else 4


def _sockets(host, node):
    return {core.socket for core in host.node_cores[node]}


def _most_gib(case, vcpus):
    """What a VM can reach with a whole core on each node, as the model knows no thinner VM."""
    cores = [core for core in case.free_cores if len(core.cpus) == 2] or case.free_cores
    rooms = [case.free_mib[node] for node in {case.host.memory_node(c.node) for c in cores}]
    return sum(sorted(rooms)[-(vcpus // 2) :]) // 1024 - 1


def optimum(case):
    """The least cost and the unit of memory that it holds for, or None if nothing fits."""
    for unit in case.units_mib:
        model = _Model(case, unit)
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        status = solver.solve(model.model)
        if status == cp_model.OPTIMAL:
            return round(solver.objective_value), unit
        assert status == cp_model.INFEASIBLE
    return None


def cost_of(case, plan, unit):
    """The same measure, taken from a plan's pins and cells."""
    host, total = case.host, sum(_device_cost(case.host, vm) for vm in plan.vms)
    for vm in (planned.placement for planned in plan.vms):
        cores = host.cores_of(vm.dedicated_cpus)
        nodes = Counter(core.node for core in cores)
        least = len(cores) // len(nodes)
        least_mib = vm.memory_kib // MIB * least // len(cores) // unit * unit
        uneven = min(nodes.values()) < least or any(
            c.memory_kib < least_mib * MIB for c in vm.cells
        )
        far = sum(host.distance(a, b) for a, b in itertools.permutations(nodes, 2))
        total += (
            SOCKET * len({core.socket for core in cores})
            + NODE * len(nodes)
            + SLOW * len(vm.pins) * any(core.kind == "slow" for core in cores)
            + HOSTS_L3 * (vm.own_l3 and any(core.l3 in case.partial_l3 for core in cores))
            + DISTANCE * (far + sum(_to_memory(host, node) for node in nodes))
            + UNEVEN * uneven
            + L3 * len({core.l3 for core in cores})
        )
    return total


def _device_cost(host, vm):
    cores, gpus = (
        host.cores_of(vm.placement.cpus),
        list(map(host.device, vm.request.devices.hostdevs)),
    )
    nodes, sockets = {core.node for core in cores}, {core.socket for core in cores}
    steps = sum(
        2 if len(sockets) > 1 or not sockets & _sockets(host, gpu.node) else nodes != {gpu.node}
        for gpu in gpus
    )
    return FAR * steps + PATH * sum(itertools.starmap(_path, itertools.combinations(gpus, 2)))


def _dedicated(vm):
    return vm.vcpus - len(vm.shared_vcpus)


def _to_memory(host, node):
    return 0 if host.node[node].memory_kib else host.distance(node, host.memory_node(node))


class _Model:
    def __init__(self, case, unit):
        self.host, self.unit, self.model = case.host, unit, cp_model.CpModel()
        self.bins = Counter(
            (c.socket, c.node, c.l3, (c.kind, len(c.cpus))) for c in case.free_cores
        )
        self.cores, self.mib, self.uses = {b: [] for b in self.bins}, {}, {}
        self.case, self.pools, self.kept, self.groups = case, {}, {}, {}
        self.holders = {gpu: [] for gpu in self.host.devices}
        self.model.minimize(sum(self.add_vm(vm) + self.add_gpus(vm) for vm in case.spec.vms))
        for holders in self.holders.values():
            self.model.add_at_most_one(holders)
        for node in self.host.node_cores if case.spec.reserve.cores_per_node else ():
            kept = {place: self.flag() for place in self.bins if place[1] == node}
            self.model.add_exactly_one(kept.values())
            for place, flag in kept.items():
                self.cores[place].append(flag)
        self.add_pools()
        self.add_own_l3()
        for place, size in self.bins.items():
            self.model.add(sum(self.cores[place]) <= size)
        for node, amounts in self.mib.items():
            self.model.add(sum(amounts) <= case.free_mib[node])
        for group in case.spec.groups:
            first, second = (self.uses[name, group.level] for name in group.vms)
            for place in first:
                if group.rule == "apart":
                    self.model.add(first[place] + second[place] <= 1)
                else:
                    self.model.add(first[place] == second[place])
                    self.model.add(sum(first.values()) == 1)

    def flag(self):
        return self.model.new_bool_var("")

    def add_pools(self):
        """Each node of a mixed VM has two CPUs left of its kind, not isolated and in no own L3."""
        balanced = Counter(
            (c.socket, c.node, c.l3, (c.kind, len(c.cpus)))
            for c in self.case.free_cores
            if self.host.isolated.isdisjoint(c.cpus)
        )
        for (node, kind), needed in self.pools.items():
            places = [p for p in balanced if p[1] == node and p[3][0] == kind]
            kept = {place: self.model.new_int_var(0, balanced[place], "") for place in places}
            for place, count in kept.items():
                self.cores[place].append(count)
            self.model.add(sum(count * place[3][1] for place, count in kept.items()) >= 2 * needed)
            self.kept |= kept

    def add_own_l3(self):
        taken = {c.l3 for at in self.case.taken for c in self.host.cores_of(at.thread_cpus)}
        for owner in (vm.name for vm in self.case.spec.vms if vm.constraints.own_l3):
            for l3, owned in self.groups[owner].items():
                others = [groups[l3] for name, groups in self.groups.items() if name != owner]
                others += [count for place, count in self.kept.items() if place[2] == l3]
                self.model.add(sum(others) + (l3 in taken) == 0).only_enforce_if(owned)

    def touched(self, counts, level):
        """For each socket, node, L3 group or grade: its cores, and whether there are any."""
        sums, flags = {}, {}
        for key in sorted({place[level] for place in self.bins}):
            sums[key] = sum(count for place, count in counts.items() if place[level] == key)
            flags[key] = self.flag()
            self.model.add(sums[key] >= flags[key])
        for place, count in counts.items():
            self.model.add(count <= self.bins[place] * flags[place[level]])
        return sums, flags

    def add_vm(self, vm):
        model, host = self.model, self.host
        counts = {place: model.new_int_var(0, size, "") for place, size in self.bins.items()}
        for place, count in counts.items():
            self.cores[place].append(count)
        (_, sockets), (on_node, nodes), (_, groups), (of_grade, grades) = (
            self.touched(counts, level) for level in range(4)
        )
        self.uses[vm.name, "socket"], self.uses[vm.name, "node"] = sockets, nodes
        model.add_exactly_one(grades.values())
        for grade, chosen in grades.items():
            model.add(of_grade[grade] == _dedicated(vm) // grade[1] * chosen)
            for node, used in nodes.items() if vm.shared_vcpus else ():
                needed = self.pools.setdefault((node, grade[0]), self.flag())
                model.add_bool_or([~chosen, ~used, needed])
        self.groups[vm.name], beside_host = groups, self.flag()
        for l3 in self.case.partial_l3 & groups.keys() if vm.constraints.own_l3 else ():
            model.add_implication(groups[l3], beside_host)
        far = sum(_to_memory(host, node) * used for node, used in nodes.items())
        for a, b in itertools.combinations(nodes, 2):
            both = self.flag()
            model.add(both >= nodes[a] + nodes[b] - 1)
            far += (host.distance(a, b) + host.distance(b, a)) * both
        return (
            SOCKET * sum(sockets.values())
            + NODE * sum(nodes.values())
            + SLOW * vm.vcpus * sum(used for grade, used in grades.items() if grade[0] == "slow")
            + HOSTS_L3 * beside_host
            + DISTANCE * far
            + UNEVEN * self.add_cells(vm, on_node, nodes, grades)
            + L3 * sum(groups.values())
        )

    def add_gpus(self, vm):
        if not vm.devices.queries:
            return 0
        model, sockets, nodes = self.model, self.uses[vm.name, "socket"], self.uses[vm.name, "node"]
        has, price = {gpu: self.flag() for gpu in self.holders}, 0
        model.add(sum(has.values()) == vm.devices.queries[0].count)
        for gpu, chosen in has.items():
            self.holders[gpu].append(chosen)
            off_node, off_socket = self.flag(), self.flag()
            for node in nodes.keys() - {gpu.node}:
                model.add_bool_or([~chosen, ~nodes[node], off_node])
            model.add(sum(sockets.values()) == 1).only_enforce_if([chosen, ~off_socket])
            for socket in sockets.keys() - _sockets(self.host, gpu.node):
                model.add_bool_or([~chosen, ~sockets[socket], off_socket])
            model.add_implication(off_socket, off_node)
            price += FAR * (off_node + off_socket)
        for a, b in itertools.combinations(has, 2):
            both = self.flag()
            model.add_bool_or([~has[a], ~has[b], both])
            price += PATH * _path(a, b) * both
        return price

    def add_cells(self, vm, on_node, nodes, grades):
        model, unit = self.model, self.unit
        pages, uneven = vm.memory_kib // MIB // unit, self.flag()
        spans = {
            k: self.flag() for k in range(1, min(vm.constraints.max_nodes or 9, len(nodes)) + 1)
        }
        model.add_exactly_one(spans.values())
        model.add(sum(nodes.values()) == sum(k * chosen for k, chosen in spans.items()))
        cells = {node: model.new_int_var(0, pages, "") for node in nodes}
        model.add(sum(cells.values()) == pages)
        for node, used in nodes.items():
            model.add(cells[node] <= pages * used)
            model.add(cells[node] >= max(1, LEAST_MIB // unit) * used)
            qemu = model.new_int_var(0, QEMU_MIB, "")
            self.mib.setdefault(self.host.memory_node(node), []).append(cells[node] * unit + qemu)
            for (k, span), (grade, graded) in itertools.product(spans.items(), grades.items()):
                cores = _dedicated(vm) // grade[1]
                when = [used, span, graded]
                model.add(qemu >= QEMU_MIB // k).only_enforce_if(when[:2])
                model.add(on_node[node] >= cores // k).only_enforce_if([*when, ~uneven])
                model.add(cells[node] >= pages * (cores // k) // cores).only_enforce_if(
                    [*when, ~uneven]
                )
        return uneven
