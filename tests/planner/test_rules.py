"""The placement rules, held over random hosts and specs."""

import functools
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tests.support.planning import plan_again, plan_for
from tests.support.strategies import random_case, random_taken, with_open_counts
from vmplace.errors import DoesNotFitError
from vmplace.units import MIB

# The tests share their seeds and one worker, so that each case is planned once.
pytestmark = pytest.mark.xdist_group("rules")
seeds = st.integers(0, 119)
many = settings(max_examples=120)


@functools.cache
def planned(seed, open_counts=False):
    """A random case that fits, on a host that is occupied for every third seed."""
    host, spec = random_case(seed)
    if open_counts:
        spec = with_open_counts(random.Random(seed + 1), spec)
    taken = random_taken(random.Random(seed), host) if seed % 3 == 0 else []
    try:
        return spec, taken, plan_for(host, spec, taken)
    except DoesNotFitError:
        assume(False)


def dedicated(plan):
    return [vm for vm in plan.vms if vm.policy != "shared"]


def announced(vm, rule):
    return any(rule in concession.rules for concession in vm.given_up)


@many
@given(seeds)
def test_every_core_has_at_most_one_owner(seed):
    _, taken, plan = planned(seed)
    host = plan.host
    assert plan.host_cpus
    assert plan.host_cpus.isdisjoint(host.isolated)
    owners = Counter(host.cores_of(plan.host_cpus))
    for domain in taken:
        owners.update(host.cores_of(domain.cpus))
    for vm in dedicated(plan):
        at = vm.placement
        assert len(at.cpus) == len(at.pins) == vm.request.vcpus
        assert len({core.kind for core in host.cores_of(at.cpus)}) == 1
        owners.update(
            host.cores_of(at.cpus.union(at.emulator, *at.iothreads.values()) - plan.host_cpus)
        )
    assert set(owners.values()) == {1}
    for vm in (vm for vm in plan.vms if vm.policy == "shared"):
        pool = vm.placement.cpus
        assert set(vm.placement.pins) == {pool}
        assert pool
        assert pool.isdisjoint(host.isolated)
        assert not host.cores_of(pool - plan.host_cpus) & owners.keys()
        assert pool.isdisjoint(plan.host_cpus) or announced(vm, "no-housekeeping-cpu")


@many
@given(seeds)
def test_the_guest_is_told_the_truth(seed):
    *_, plan = planned(seed)
    host = plan.host
    for vm in dedicated(plan):
        at, shape = vm.placement, vm.placement.topology
        cores = [host.core_of[min(pin)] for pin in at.pins]
        assert shape.sockets * shape.dies * shape.die_vcpus == len(cores)
        for first in range(0, len(cores), shape.threads):
            assert len(set(cores[first : first + shape.threads])) == 1
        assert len(set(cores)) * shape.threads == len(cores) or len(cores) % 2 or vm.given_up
        assert sorted(v for cell in at.cells for v in cell.vcpus) == list(range(len(cores)))
        assert at.guest_numa == (len(at.cells) > 1)
        if (
            vm.request.memory_mode == "interleave"
            or vm.request.constraints.nodes - host.node_cores.keys()
        ):
            continue
        nodes = [{cores[v].node for v in cell.vcpus} for cell in at.cells]
        assert [cell.nodes for cell in at.cells] == [{host.memory_node(*n)} for n in nodes]
        assert len(at.cells) == len(host.nodes_of(at.cpus))
        if len({len(cell.vcpus) for cell in at.cells}) == 1:
            assert len(at.cells[0].vcpus) % shape.die_vcpus == 0


@many
@given(seeds)
def test_memory_is_budgeted_per_node_and_page_size(seed):
    _, taken, plan = planned(seed)
    for budget in plan.budgets:
        assert budget.host_kib + budget.taken_kib + budget.planned_kib <= budget.total_kib or (
            not budget.planned_kib
        )
    bound, huge = Counter(), Counter()
    for vm in plan.vms:
        assert vm.placement.memory_kib == vm.request.memory_kib
        for cell in vm.placement.cells:
            assert cell.memory_kib > 0
            assert cell.memory_kib % (cell.page_kib or MIB) == 0
            assert all(plan.host.node[node].memory_kib for node in cell.nodes)
            huge[cell.page_kib] += cell.memory_kib
            if len(cell.nodes) == 1:
                bound[min(cell.nodes)] += cell.memory_kib
    for budget in plan.budgets:
        assert bound[budget.node] <= budget.planned_kib
    guests = sum(vm.request.memory_kib + 300 * MIB for vm in plan.vms)
    assert sum(budget.planned_kib for budget in plan.budgets) == guests
    for pages in plan.pages:
        huge[pages.page_kib] -= pages.count * pages.page_kib
    assert not any(kib for page, kib in huge.items() if page)
    assert plan.taken == tuple(sorted(taken, key=lambda domain: int(domain.name[3:])))


@many
@given(seeds)
def test_requests_are_met_and_threads_are_placed(seed):
    spec, _, plan = planned(seed)
    host = plan.host
    assert len(plan.vms) == sum(row.count for row in spec.vms)
    for vm in plan.vms:
        at, row = vm.placement, next(r for r in spec.vms if vm.name.startswith(r.name))
        nodes = host.nodes_of(at.cpus)
        assert row.vcpus in (None, len(at.pins))
        assert row.memory_kib in (None, at.memory_kib)
        assert len(nodes) <= (row.constraints.max_nodes or len(nodes))
        assert nodes <= (row.constraints.nodes & host.node_cores.keys() or nodes)
        if row.constraints.near and host.devices[0].node not in nodes:
            assert announced(vm, "device-remote-node")
        assert at.emulator
        assert len(at.iothreads) == row.iothreads
        assert all(at.iothreads.values())
        assert at.emulator.isdisjoint(at.dedicated_cpus) or announced(vm, "emulator-on-vcpu")
        if at.cells[0].page_kib and not announced(vm, "emulator-misses-node"):
            assert at.memory_nodes & host.node_cores.keys() <= host.nodes_of(at.emulator)
        assert vm.reasons


@settings(max_examples=50)
@given(seeds)
@example(18019)  # these two need other cores for the host
@example(18020)
def test_order_does_not_matter_and_planning_again_changes_nothing(seed):
    spec, taken, plan = planned(seed)
    assert plan_for(plan.host, replace(spec, vms=spec.vms[::-1]), taken[::-1]) == plan
    placed = [vm.placement for vm in plan.vms]
    again = plan_again(plan, spec, taken)
    assert [vm.placement for vm in again.vms] == placed
    assert all(vm.kept for vm in again.vms)
    assert again.pages == plan.pages


@settings(max_examples=30)
@given(seeds)
@example(998)  # the host's cores move
@example(153)  # one open row of shared VMs
@example(4309)  # whose last VMs would span nodes
@example(649)  # an open row of dedicated VMs beside a pool
def test_planning_open_counts_again_adds_no_vm(seed):
    spec, taken, plan = planned(seed, open_counts=True)
    placed = [vm.placement for vm in plan.vms]
    assert [vm.placement for vm in plan_again(plan, spec, taken).vms] == placed
