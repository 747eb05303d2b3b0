"""VMs that own cores and use a pool at once, and VMs with L3 groups of their own."""

import random

import pytest

from tests.audit.fix.fixing import audited
from tests.support.hosts import make_host
from tests.support.planning import placements, plan_again, plan_on, state_of, vm
from tests.support.said import Code, raising
from tests.support.strategies import random_host
from vmplace.audit.catalog import RULES
from vmplace.capacity.cpus import own_l3_cpus
from vmplace.domain.write import new_domain, to_text
from vmplace.host.load import load_host
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.planner.plan import try_plan
from vmplace.report.planview import cpu_owners

HOST = make_host(nodes=2)  # four nodes of eight cores, each node in two L3 groups
ONE_NODE = make_host(sockets=1, nodes=1)


def ids(*vcpus):
    return frozenset(vcpus)


def test_the_floating_vcpus_share_the_pool_of_the_dedicated_ones_node():
    upf, web = placements(
        plan_on(
            ONE_NODE, vm("upf", 12, 8, shared_vcpus=ids(0, 1, 2, 3)), vm("web", 2, 1, cpus="shared")
        )
    )
    assert len(ONE_NODE.cores_of(upf.dedicated_cpus)) == 4 and upf.topology.threads == 2
    assert upf.pins[:4] == (web.cpus,) * 4 and len(web.cpus) == 6


def test_a_real_time_vms_floating_vcpus_are_neither_fifo_nor_isolated():
    plan = plan_on(HOST, vm("upf", 6, 8, shared_vcpus=ids(4, 5), realtime=True))
    (upf,) = placements(plan)
    assert upf.realtime_vcpus == {1, 2, 3} and plan.isolate == upf.dedicated_cpus
    assert new_domain(plan.vms[0], plan).find("features/kvm/hint-dedicated") is None


def test_each_floating_vcpu_is_on_the_node_of_its_cell():
    (wide,) = placements(plan_on(HOST, vm("wide", 24, 8, shared_vcpus=ids(0, 1, 22, 23))))
    assert [len(cell.vcpus) for cell in wide.cells] == [12, 12]
    for cell in wide.cells:
        assert HOST.nodes_of(cpu for v in cell.vcpus for cpu in wide.pins[v]) == cell.nodes


def test_the_last_core_of_a_node_is_left_for_the_pool():
    full = vm("upf", 16, 8, shared_vcpus=ids(0, 1))
    with raising(Code("does-not-fit", "shared_vcpus")):
        plan_on(ONE_NODE, full)
    assert len(HOST.nodes_of(placements(plan_on(HOST, full))[0].cpus)) == 2


def test_the_limit_on_a_pools_load_counts_floating_vcpus():
    upf = vm("upf", 8, 1, count=2, shared_vcpus=ids(0, 1, 2, 3))
    rest = vm("rest", None, 1, max_sizes=("vcpus",))
    plan = plan_on(make_host(sockets=1, nodes=1, l3=3), upf, rest, vcpus_per_cpu=1)
    assert [len(at.pool_cpus) for at in placements(plan)] == [0, 8, 8]


def test_a_real_time_vm_has_its_l3_group_to_itself_beside_busy_pools():
    host, trade = load_host("epyc-9655"), vm("trade", 8, 16, realtime=True, own_l3=True)
    plan = plan_on(host, trade, vm("noisy", 16, 32, count=8, cpus="shared"))
    *noisy, at = placements(plan)
    group = own_l3_cpus(host, at)
    assert len(group) == 16 and at.thread_cpus <= group and group.isdisjoint(plan.host_cpus)
    assert all(group.isdisjoint(other.thread_cpus) for other in noisy)
    assert Code("own-l3-idle-cores", "trade", "3 cores") in plan.notices
    assert {cpu_owners(plan)[cpu] for cpu in group} == {"trade"}


def test_where_a_socket_is_one_group_other_emulators_keep_off_its_host_core():
    host = make_host(nodes=1, l3=1, cores=8)
    plan = plan_on(host, vm("a", 4, 4, own_l3=True, shared_vcpus=ids(0)), vm("b", 4, 4))
    a, b = placements(plan)
    assert host.nodes_of(a.thread_cpus).isdisjoint(host.nodes_of(b.thread_cpus))
    with raising(Code("does-not-fit", "own_l3")):
        plan_on(host, vm("c", 2, 1, own_l3=True), taken=[a, b])


@pytest.mark.parametrize(
    ("keys", "word"),
    [
        ("vcpus: 4, shared_vcpus: 4", "3"),
        ("vcpus: 4, shared_vcpus: 0-3", "cpus: shared"),
        ("shared_vcpus: 0", "vcpus"),
        ("vcpus: 4, shared_vcpus: 0, cpus: shared", "shared_vcpus"),
        ("vcpus: 4, own_l3: true, cpus: auto", "own_l3"),
    ],
)
def test_bad_values_get_a_cause_and_a_hint(vmplace, tmp_path, keys, word):
    (spec := tmp_path / "spec.yaml").write_text(f"vms: [{{name: a, memory: 1GiB, {keys}}}]")
    said = vmplace("plan", spec, "--host", "epyc-7601", status=2).stderr
    assert Code("invalid-spec", "a", word) in said


@pytest.mark.parametrize("seed", range(60))
def test_random_lists_keep_every_promise_and_plan_the_same_again(seed):
    rng = random.Random(seed)
    host, vms = random_host(rng, most_nodes=4), []
    for number in range(rng.randint(1, 4)):
        vcpus = rng.randint(2, 10)
        shared = rng.sample(range(vcpus), rng.choice([0, 1, 1, min(3, vcpus - 1)]))
        owning = {"shared_vcpus": frozenset(shared), "own_l3": rng.random() < 0.3}
        owning["emulator"] = rng.choice([None, None, "core"])
        keys = {"cpus": "shared"} if rng.random() < 0.2 else {"cpus": "dedicated", **owning}
        vms.append(vm(f"vm{number}", vcpus, rng.choice([1, 2, 8]), **keys))
    while not isinstance(plan := try_plan(state_of(host), spec := Spec(tuple(vms))), Plan):
        vms.pop()
    for planned in plan.vms:
        at = planned.placement
        others = [other for other in placements(plan) if other is not at]
        assert at.shared_vcpus == planned.request.shared_vcpus
        assert host.cores_of(at.pool_cpus).isdisjoint(host.cores_of(at.dedicated_cpus))
        assert at.pool_cpus.isdisjoint(host.isolated)
        assert at.floating or host.nodes_of(at.pool_cpus) <= host.nodes_of(at.dedicated_cpus)
        for other in others:
            assert own_l3_cpus(host, at).isdisjoint(other.thread_cpus)
            assert host.cores_of(at.dedicated_cpus).isdisjoint(host.cores_of(other.cpus))
    assert placements(plan_again(plan, spec)) == placements(plan)
    conceded = {rule for v in plan.vms for given in v.given_up for rule in given.rules}
    texts = [to_text(new_domain(planned, plan)) for planned in plan.vms]
    faults = audited(host, texts).report.faults
    assert {f.rule for f in faults if RULES[f.rule].remedy == "move"} <= conceded
