"""Plans on irregular hosts that are in use, through domain files, checked by the audit.

Each seed gives a host with domains that someone else made, and two specs that are planned in turn.
Only the first spec states the host's policy.
"""

import random
from dataclasses import replace

import pytest

import vmplace
from tests.audit.domains import HOST, pool_xml, xml
from tests.support.said import Code
from tests.support.strategies import random_host, random_spec
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.host.model import Pages, Pool
from vmplace.idset import EMPTY, format_ids
from vmplace.inventory.domains import from_files
from vmplace.inventory.source import Source, read_inventory
from vmplace.inventory.state import inventory_of
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside, Spec
from vmplace.planner.plan import make_plan
from vmplace.units import MIB

SEEDS = range(100)


def foreign_domain(rng, name, host):
    """Pinned, floating or loose, with its memory on a node, on several or anywhere."""
    nodes = rng.sample(sorted(host.memory_nodes), rng.randint(1, min(3, len(host.memory_nodes))))
    huge = 2 * MIB in host.huge_page_kib and rng.random() < 0.2
    memory = {
        "nodes": format_ids(nodes) if rng.random() < 0.8 else None,
        "mode": rng.choice(["strict", "strict", "strict", "restrictive", "interleave"]),
        "gib": rng.choice([1, 2, 4, 8, 12]) * len(nodes),
        "backing": "<hugepages><page size='2' unit='M'/></hugepages>" * huge,
    }
    cpus = [cpu for core in rng.sample(host.cores, rng.randint(1, 2)) for cpu in core.cpus]
    if (draw := rng.random()) < 0.5:
        emulator = str(rng.choice(sorted(host.cpus))) if rng.random() < 0.5 else None
        return xml(name, cpus[: rng.randint(1, len(cpus))], threads=1, emulator=emulator, **memory)
    return pool_xml(name, format_ids(cpus) if draw < 0.85 else None, **memory)


def with_policy(rng, spec, host):
    """The spec with a reserve and something set aside, more often than not."""
    usable = [core for core in host.cores if host.isolated.isdisjoint(core.cpus)]
    if len(usable) < 4 or rng.random() < 0.3:
        return spec
    kept, aside = rng.sample(usable, 2)
    node = rng.choice(sorted(host.memory_nodes))
    pages = (Pages(node, 2 * MIB, 512),) * (2 * MIB in host.huge_page_kib)
    return replace(
        spec,
        reserve=Reserve(cpus=frozenset(kept.cpus)),
        set_aside=(SetAside("dpdk", frozenset(aside.cpus), pages),),
    )


def with_pools(host, plan):
    """The host once its pools have grown to what the plan needs."""
    needed = {(pages.node, pages.page_kib): pages.count for pages in plan.pages}

    def pools(node):
        now = {pool.page_kib: pool.total for pool in node.pools}
        sizes = host.huge_page_kib
        return tuple(Pool(k, max(now.get(k, 0), needed.get((node.id, k), 0))) for k in sizes)

    return replace(host, nodes=tuple(replace(node, pools=pools(node)) for node in host.nodes))


def errors(host, folder, policy=None):
    findings = audit(
        Scene(inventory_of(host, from_files([folder]).values(), policy).state)
    ).findings
    return [finding for finding in findings if finding.severity == "error"]


def save(plan, folder):
    """Store the plan's domains. Returns the names of those whose XML is new or has changed."""
    changed = []
    for name, text in vmplace.domain_xml(plan).items():
        path = folder / f"{name}.xml"
        changed += [] if path.exists() and path.read_text() == text else [name]
        path.write_text(text)
    return changed


def steps(seed, folder):
    """(host, spec, plan, the first spec) for each spec that fits. The caller saves each plan."""
    rng = random.Random(seed)
    host = random_host(rng)
    for i in range(rng.randint(1, max(1, min(5, len(host.cores) // 4)))):
        (folder / f"old{i}.xml").write_text(foreign_domain(rng, f"old{i}", host))
    host = with_pools(
        host, make_plan(read_inventory(Source(host=host, files=[folder])).state, Spec(()))
    )
    first, second = with_policy(rng, random_spec(rng, host), host), random_spec(rng, host)
    renamed = (vm.changed(name=f"late-{vm.name}", hostdevs=()) for vm in second.vms[:2])
    for spec in (first, replace(second, vms=tuple(renamed))):
        try:
            plan = vmplace.plan(host, spec, existing=[folder])
        except (vmplace.DoesNotFitError, vmplace.InputError):
            return
        yield host, spec, plan, first
        host = with_pools(host, plan)


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s >= 35)) for s in SEEDS]
)
def test_a_plan_adds_no_error_keeps_to_the_policy_and_is_stable(seed, tmp_path):
    for host, spec, plan, first in steps(seed, tmp_path):
        known = {
            finding.rule
            for finding in errors(host, tmp_path, HostPolicy(set_aside=first.set_aside))
        }
        save(plan, tmp_path)
        host = with_pools(host, plan)
        announced = {rule for vm in plan.vms for given in vm.given_up for rule in given.rules}
        assert [f for f in errors(host, tmp_path) if f.rule not in known | announced] == []

        aside = EMPTY.union(*(item.cpus for item in first.set_aside))
        for placement in (vm.placement for vm in plan.vms):
            assert not aside & placement.cpus.union(
                placement.emulator, *placement.iothreads.values()
            )
            assert not placement.dedicated_cpus & (first.reserve.cpus or EMPTY)
        for pages in (pages for item in first.set_aside for pages in item.pages):
            assert any(p.count >= pages.count for p in plan.pages if p.node == pages.node)

        assert save(vmplace.plan(host, spec, existing=[tmp_path]), tmp_path) == []


def test_the_seeds_reach_both_plans_often_enough(tmp_path):
    counts = []
    for seed in SEEDS[:30]:
        (folder := tmp_path / str(seed)).mkdir()
        counts.append(len([save(plan, folder) for _, _, plan, _ in steps(seed, folder)]))
    assert counts.count(2) >= 6


def test_setting_aside_cores_that_a_domain_is_on_gets_a_notice(tmp_path):
    (tmp_path / "a.xml").write_text(xml())
    spec = vmplace.parse_spec("{set_aside: [{name: dpdk, cpus: '2'}], vms: [{name: b, vcpus: 2}]}")
    notices = vmplace.plan(HOST, spec, existing=[tmp_path]).notices
    assert Code("set-aside-in-use", "dpdk") in notices
