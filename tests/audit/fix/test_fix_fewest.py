"""The number of VMs that a fix moves, against an exact solver's minimum."""

import random

import pytest

from tests.audit.domains import xml
from tests.audit.fix.fixing import fixed
from tests.support.hosts import make_host
from vmplace.idset import format_ids
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve

cp_model = pytest.importorskip("ortools.sat.python.cp_model")

NODE_GIB = 32


def tangle(seed):
    """A host that keeps each node's first core, and VMs as (node, cores, GiB) that may collide."""
    rng = random.Random(seed)
    host = make_host(
        sockets=1, nodes=rng.randint(2, 4), l3=1, cores=rng.randint(5, 8), vendor="Intel"
    )
    budget, vms = rng.uniform(0.5, 0.95) * (len(host.cores) - len(host.nodes)), []
    while budget > 1 and len(vms) < 12:
        node = rng.choice(list(host.node))
        own = host.node_cores[node][1:]
        size = min(rng.choice([1, 1, 2, 2, 3, 4]), int(budget))
        first = rng.randrange(len(own) - size + 1)
        vms.append((node, own[first : first + size], rng.choice([2, 4, 4, 8, 12, 16])))
        budget -= size
    return host, vms


def fewest(host, vms):
    """The fewest VMs to move so that each has its own cores and its memory on one node."""
    model = cp_model.CpModel()
    stays = [model.NewBoolVar("") for _ in vms]
    on = [{node: model.NewBoolVar("") for node in host.node} for _ in vms]
    for (home, _, _), stay, nodes in zip(vms, stays, on, strict=True):
        model.AddExactlyOne(nodes.values())
        model.AddImplication(stay, nodes[home])
    for core in host.cores:
        model.AddAtMostOne(stay for vm, stay in zip(vms, stays, strict=True) if core in vm[1])
    for node, cores in host.node_cores.items():
        here = [(vm, nodes[node]) for vm, nodes in zip(vms, on, strict=True)]
        model.Add(sum(len(vm[1]) * present for vm, present in here) <= len(cores) - 1)
        model.Add(sum(vm[2] * present for vm, present in here) <= NODE_GIB)
    model.Maximize(sum(stays))
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.Solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    return len(vms) - round(solver.ObjectiveValue()) if status == cp_model.OPTIMAL else None


def fix_of(host, vms):
    def text(number, node, cores, gib):
        pins = [cpu for core in cores for cpu in core.cpus]
        emulator = format_ids(host.node_cores[node][0].cpus)
        return xml(f"vm{number}", pins, emulator=emulator, nodes=str(node), gib=gib)

    kept = frozenset(cpu for cores in host.node_cores.values() for cpu in cores[0].cpus)
    policy = HostPolicy(Reserve(cpus=kept, memory_kib=0, per_vm_kib=0))
    return fixed(host, [text(number, *vm) for number, vm in enumerate(vms)], policy)


@pytest.mark.parametrize("wanted", [80, pytest.param(300, marks=pytest.mark.slow)])
def test_a_fix_moves_as_few_as_the_solver_and_clears_all_that_it_can(wanted):
    cases = exact = 0
    for seed in range(1000):
        host, vms = tangle(seed)
        starved = sum(gib for _, _, gib in vms) > 0.95 * NODE_GIB * len(host.nodes)  # by any plan
        if cases < wanted and not starved and (least := fewest(host, vms)):
            result = fix_of(host, vms)
            assert result.fix.left == (), seed
            cases += 1
            exact += len(result.vms) == least
    print(f"{exact} of {cases} are the fewest")
    assert cases == wanted
    assert exact >= 0.95 * cases
