"""What holds for every fix, on irregular hosts with domains that someone else made."""

import random
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, cores, xml
from tests.audit.fix.fixing import NOVA, fixed, foreign_domain
from tests.support.strategies import random_host
from vmplace.audit.catalog import RULES
from vmplace.domain.write import new_domain, to_text
from vmplace.host.model import Pool
from vmplace.idset import EMPTY
from vmplace.model.constraints import Group
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside, Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.planner.intent import remember
from vmplace.planner.plan import make_plan
from vmplace.units import GIB


def occupied_host(seed):
    """A host, its policy and its domains. Some hosts have pools, or a core that is in no node."""
    rng = random.Random(seed)
    host = random_host(rng, most_nodes=4, most_cores=4)
    last = host.cores[-1]
    if rng.random() < 0.15 and len(host.node_cores[last.node]) > 1:
        host = replace(host, cores=(*host.cores[:-1], replace(last, node=None)))
    if rng.random() < 0.4 and GIB in host.huge_page_kib:
        pools = {n.id: rng.choice([0, 4, 8]) if n.memory_kib else 0 for n in host.nodes}
        nodes = (replace(n, pools=(Pool(GIB, pools[n.id], pools[n.id]),)) for n in host.nodes)
        host = replace(host, nodes=tuple(nodes))
    usable = [core for core in host.cores if host.isolated.isdisjoint(core.cpus)]
    policy = HostPolicy()
    if len(usable) > 3 and rng.random() < 0.6:
        kept, aside = (frozenset(core.cpus) for core in rng.sample(usable, 2))
        policy = HostPolicy(Reserve(cpus=kept), (SetAside("dpdk", aside),))
    count = rng.randint(1, max(2, min(8, len(host.cores) // 2)))
    return host, policy, [foreign_domain(rng, f"vm{i}", host) for i in range(count)]


def errors(result):
    found = (f for f in result.report.faults if f.severity == "error")
    return {(f.rule, name) for f in found for name in f.domains[: 1 if "rt-" in f.rule else None]}


def all_cpus(at):
    return at.cpus.union(at.emulator, *at.iothreads.values())


@pytest.mark.parametrize("seed", range(150))
def test_a_fix_does_no_harm_and_is_final(seed):
    host, policy, texts = occupied_host(seed)
    first = fixed(host, texts, policy)

    assert errors(first.after) <= errors(first.before)
    assert first.fix.left == first.after.report.faults
    assert fixed(host, first.texts, policy).vms == {}
    if not any(RULES[f.rule].remedy for f in first.before.report.faults):
        assert first.vms == {}

    aside = EMPTY.union(*(item.cpus for item in policy.set_aside))
    for name, vm in first.vms.items():
        old, new = first.placements(name)
        assert (len(new.pins), new.memory_kib) == (len(old.pins), old.memory_kib)
        assert all_cpus(new) & aside <= all_cpus(old)
        assert new.cpus & (policy.reserve.cpus or EMPTY) <= old.cpus
        assert any(word in vm.reasons[0] for word in (*RULES, "make room")), vm.reasons


@pytest.mark.parametrize("seed", range(25))
def test_a_vm_that_must_move_keeps_its_recorded_constraints(seed):
    """A domain that may not change takes the cores of vmplace's own VMs, and others beside."""
    rng = random.Random(seed)
    cpus, nodes = rng.choice(["dedicated", "shared"]), frozenset(rng.sample(range(4), 2))
    small = {"vcpus": 4, "memory_kib": GIB, "page_kib": 0}
    requests = (VmRequest.of("a", cpus=cpus, nodes=nodes, **small), VmRequest.of("b", **small))
    spec = Spec(requests, groups=(Group("apart", "socket", ("a", "b")),))
    plan = remember(make_plan(HostState(HOST), spec), HostState(HOST), spec)
    texts = [to_text(new_domain(vm, plan)) for vm in plan.vms]
    for vm in plan.vms:
        (node,) = vm.placement.memory_nodes
        own = vm.placement.dedicated_cpus or {8 * node + 1}
        taken = cores(*rng.choice([[min(own)], range(8 * node + 1, 8 * node + 8)]))
        texts.append(
            xml(f"on-{vm.name}", taken, emulator=str(8 * node), nodes=str(node), extra=NOVA)
        )
    result = fixed(HOST, texts)
    a, b = (result.placements(name)[1] for name in "ab")
    assert result.vms
    assert HOST.nodes_of(a.cpus) | a.memory_nodes <= nodes
    assert not {c.socket for c in HOST.cores_of(a.cpus)} & {c.socket for c in HOST.cores_of(b.cpus)}
    for name in "ab":
        was, now = (one.scene.state.by_name[name].stored for one in (result.before, result.after))
        assert now.constraints == was.constraints
