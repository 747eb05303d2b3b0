"""What holds for every fix, on irregular hosts with domains that someone else made."""

import random
from dataclasses import replace

import pytest

from tests.audit.fixing import fixed, foreign_domain
from tests.support.strategies import random_host
from vmplace.audit.catalog import RULES
from vmplace.host.model import Pool
from vmplace.idset import EMPTY
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside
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
