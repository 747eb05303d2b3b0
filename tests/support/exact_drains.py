"""Seeded drains that barely fit, and a CP-SAT model of them that shares no code with the planner.

Hosts have 1, 2 or 4 nodes, and keep a core and a GiB of each. Sizes are whole cores and whole GiB.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field

from lxml import etree
from ortools.sat.python import cp_model

import vmplace as api
from tests.fleet.fleets import NO_RESERVE, capabilities
from vmplace.errors import DoesNotFitError

NS = "{urn:vmplace:domain}"


@dataclass
class Vm:
    name: str
    host: str
    cores: int  # with two vCPUs each
    gib: int
    shared: bool
    one_node: bool
    owns: Counter = field(default_factory=Counter)  # cores, by node
    memory: Counter = field(default_factory=Counter)  # GiB, by node

    def entry(self):
        keys = {"cpus": "shared" if self.shared else "dedicated", "hugepages": "none"}
        keys |= {"max_nodes": 1} if self.one_node else {}
        return {"name": self.name, "vcpus": 2 * self.cores, "memory": f"{self.gib}GiB", **keys}


@dataclass
class Case:
    """The host h0 is to be drained."""

    hosts: dict  # the (cores, GiB) of each node, by the host's name
    racks: dict
    vms: list
    rules: list  # (apart or together, level, at_most, names)

    def unit(self, level, host):
        return self.racks[host] if level == "rack" else host


def write_case(seed, folder):
    """Write a fleet on paper. It starts too full, and loses VMs until the model finds room."""
    rng = random.Random(seed)
    shapes = [
        [(rng.choice([4, 6, 8, 12, 16]), rng.choice([24, 32, 48, 64]))] * rng.choice([1, 2, 2, 4])
        for _ in range(rng.randint(3, 6))
    ]
    shapes.sort(key=lambda nodes: sum(cores for cores, _ in nodes))
    shapes.insert(0, shapes.pop(len(shapes) // 2))
    hosts = {f"h{number}": nodes for number, nodes in enumerate(shapes)}
    case = Case(hosts, {name: f"r{rng.randrange(3)}" for name in hosts}, _fill(rng, hosts), [])
    xml = {}
    for name, nodes in hosts.items():
        (folder / name).mkdir()
        (folder / f"{name}.xml").write_text(capabilities(nodes))
        xml |= _place(case, name, api.probe(folder / f"{name}.xml"))
    case.rules = list(_rules(rng, case))
    while not has_room(case):
        gone = case.vms.pop(rng.randrange(len(case.vms))).name
        case.rules = [(*rule, [n for n in names if n != gone]) for *rule, names in case.rules]
    for vm in case.vms:
        (folder / vm.host / f"{vm.name}.xml").write_bytes(_with_rules(xml[vm.name], vm, case.rules))
    entries = [
        {"name": name, "host": f"{name}.xml", "existing": name, "labels": {"rack": rack}}
        for name, rack in case.racks.items()
    ]
    (folder / "fleet.yaml").write_text(json.dumps({"hosts": entries}))
    (folder / "policy.yaml").write_text(json.dumps({"reserve": NO_RESERVE}))
    return case


def _fill(rng, hosts):
    free = {
        name: [sum(sizes) for sizes in zip(*nodes, strict=True)] for name, nodes in hosts.items()
    }
    vms = []

    def add(host, cores_to_spare, gib_to_spare):
        cores, shared = rng.choice([1, 1, 2, 2, 3, 4, 6, 8]), rng.random() < 0.25
        cores = min(cores, 2) if shared else cores
        gib, owned = cores * rng.choice([1, 2, 4, 4, 8]), 0 if shared else cores
        if owned > min(free[host][0] - 1, cores_to_spare) or gib > min(free[host][1], gib_to_spare):
            return
        small = cores <= hosts[host][0][0] and gib <= hosts[host][0][1]
        vms.append(Vm(f"vm{len(vms)}", host, cores, gib, shared, small and rng.random() < 0.6))
        free[host] = [free[host][0] - owned, free[host][1] - gib]

    others = list(hosts)[1:]
    for _ in range(rng.randint(6, 20)):
        add("h0", 99, 999)
    needs = sum(vm.cores for vm in vms if not vm.shared), sum(vm.gib for vm in vms)
    for _ in range(150):
        spare = (sum(free[h][i] for h in others) - needs[i] for i in (0, 1))
        add(rng.choice(others), *spare)
    return vms


def _place(case, name, host):
    """Plan a host's VMs, less those that do not fit. Returns their XML."""
    while own := [vm for vm in case.vms if vm.host == name]:
        spec = {"reserve": NO_RESERVE, "vms": [vm.entry() for vm in own]}
        try:
            plan = api.plan(host, api.parse_spec(json.dumps(spec)))
        except DoesNotFitError:
            case.vms.remove(own[-1])
            continue
        places = {vm.name: vm.placement for vm in plan.vms}
        if spanning := [vm for vm in own if not _in_whole_gib(places[vm.name])]:
            case.vms.remove(spanning[-1])
            continue
        for vm in own:
            vm.owns.update(core.node for core in host.cores_of(places[vm.name].dedicated_cpus))
            for demand in places[vm.name].demands:
                vm.memory[min(demand.nodes)] += demand.memory_kib >> 20
        return api.domain_xml(plan)
    return {}


def _in_whole_gib(placement):
    return all(len(d.nodes) == 1 and not d.memory_kib % 2**20 for d in placement.demands)


def _rules(rng, case):
    """Up to four rules that hold now, each over a VM of h0 and some others."""
    leaving = [vm for vm in case.vms if vm.host == "h0"]
    for _ in range(rng.randint(0, 4) if leaving else 0):
        level, at_most = rng.choice(["host", "host", "rack"]), rng.choice([1, 1, 2])
        if rng.random() < 0.2:
            pair = rng.sample(leaving, min(2, len(leaving)))
            yield "together", level, 1, sorted(vm.name for vm in pair)
            continue
        counts, names = Counter(), set()
        drawn = rng.sample(leaving, min(at_most, len(leaving)))
        for vm in drawn + rng.sample(case.vms, min(rng.randint(1, 4), len(case.vms))):
            if vm.name not in names and counts[case.unit(level, vm.host)] < at_most:
                counts[case.unit(level, vm.host)] += 1
                names.add(vm.name)
        yield "apart", level, at_most, sorted(names)


def _with_rules(xml, vm, rules):
    root = etree.fromstring(xml.encode())
    entry = root.find(f"metadata/{NS}placement")
    for kind, level, at_most, names in (rule for rule in rules if vm.name in rule[3]):
        element = etree.SubElement(entry, NS + kind, by=level, at_most=str(at_most))
        for name in names:
            etree.SubElement(element, f"{NS}vm", name=name)
    return etree.tostring(root)


def drained(folder):
    """The host that `drain` chooses for each VM of h0, or None if it finds no room for all."""
    try:
        result = api.drain("h0", folder / "fleet.yaml", check=True, policy=folder / "policy.yaml")
    except DoesNotFitError:
        return None
    return {move.vm: move.to for move in result.moves}


def has_room(case, chosen=None):
    """Whether h0's VMs fit on the other hosts, or on the `chosen` ones.

    Dedicated VMs there stay as they are. Shared VMs there may take other nodes of their hosts. A
    VM is on one node or, without `max_nodes`, has a GiB or more on each of several. On each of its
    nodes, a dedicated VM owns a core, and a shared VM needs a core that no VM owns.
    """
    model, others = cp_model.CpModel(), list(case.hosts)[1:]
    nodes = [(host, node) for host in others for node in range(len(case.hosts[host]))]
    pool = {at: model.new_bool_var("") for at in nodes}
    cores, gib = {at: [pool[at]] for at in nodes}, {at: [] for at in nodes}
    on = {}
    for vm in case.vms:
        if vm.host != "h0" and not vm.shared:
            on[vm.name] = {vm.host: 1}
            for node in range(len(case.hosts[vm.host])):
                cores[vm.host, node].append(vm.owns[node])
                gib[vm.host, node].append(vm.memory[node])
            continue
        hosts = [vm.host] if vm.host != "h0" else [chosen[vm.name]] if chosen else others
        on[vm.name] = {host: model.new_bool_var("") for host in hosts}
        model.add_exactly_one(on[vm.name].values())
        for host, there in on[vm.name].items():
            parts = {at: _part(model, vm, pool[at]) for at in nodes if at[0] == host}
            used, owned, held = zip(*parts.values(), strict=True)
            model.add(sum(owned) == there * (0 if vm.shared else vm.cores))
            model.add(sum(held) == there * vm.gib)
            model.add(sum(used) <= (1 if vm.one_node else len(used)))
            for at, (_, own_cores, own_gib) in parts.items():
                cores[at].append(own_cores)
                gib[at].append(own_gib)
    for host, node in nodes:
        model.add(sum(cores[host, node]) <= case.hosts[host][node][0])
        model.add(sum(gib[host, node]) <= case.hosts[host][node][1])
    for rule in (rule for rule in case.rules if rule[3]):
        _keep(model, case, on, *rule)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return status == cp_model.OPTIMAL


def _part(model, vm, pool):
    """Whether a VM is on a node, and its cores and GiB there."""
    used, held = model.new_bool_var(""), model.new_int_var(0, vm.gib, "")
    owned = 0 if vm.shared else model.new_int_var(0, vm.cores, "")
    model.add(held >= used)
    model.add(held <= used * vm.gib)
    if vm.shared:
        model.add_implication(used, pool)
    else:
        model.add(owned >= used)
        model.add(owned <= used * vm.cores)
    return used, owned, held


def _keep(model, case, on, kind, level, at_most, names):
    for unit in {case.unit(level, host) for host in case.hosts}:
        inside = [
            sum(there for host, there in on[name].items() if case.unit(level, host) == unit)
            for name in names
        ]
        model.add(sum(inside) <= at_most if kind == "apart" else inside[0] == inside[-1])
