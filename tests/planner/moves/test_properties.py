"""Seeded histories of plans on irregular hosts, beside domains that someone else made."""

import random
from dataclasses import replace

import pytest

from tests.support.strategies import random_host, random_request
from vmplace import domain_xml
from vmplace import plan as plan_for
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.errors import DoesNotFitError, InputError
from vmplace.idset import format_ids
from vmplace.inventory.source import Source, read_inventory
from vmplace.model.request import SetAside, Spec
from vmplace.planner.moves.result import has_moved


def foreign_xml(rng, host, name, cores):
    """A domain that is pinned to these cores one to one, or that floats on them."""
    cpus = [cpu for core in cores for cpu in core.cpus]
    if len(cpus) > 1 and rng.random() < 0.3:
        threads = f"<vcpu cpuset='{format_ids(cpus)}'>2</vcpu>"
    else:
        pins = "".join(f"<vcpupin vcpu='{v}' cpuset='{cpu}'/>" for v, cpu in enumerate(cpus))
        threads = f"<vcpu>{len(cpus)}</vcpu><cputune>{pins}</cputune>"
    bound = f"<numatune><memory nodeset='{host.memory_node(cores[0].node)}'/></numatune>"
    return (
        f"<domain type='kvm'><name>{name}</name><memory unit='GiB'>{rng.randint(1, 3)}</memory>"
        f"{threads}{bound * (rng.random() < 0.8)}"
        "<os><type arch='x86_64' machine='q35'>hvm</type></os></domain>"
    )


def errors(host, files):
    report = audit(Scene(read_inventory(Source(host=host, files=files)).state))
    return {(f.rule, f.domains) for f in report.findings if f.severity == "error"}


@pytest.mark.parametrize("seed", range(40))
def test_a_history_of_plans(seed, tmp_path):
    rng = random.Random(seed)
    host = random_host(rng, most_nodes=4, most_cores=4)
    *cores, aside = rng.sample(host.cores, len(host.cores))
    for node in host.node_cores:
        if own := [core for core in cores if core.node == node][: rng.randint(0, 3)]:
            (tmp_path / f"old{node}.xml").write_text(foreign_xml(rng, host, f"old{node}", own))
    for step in range(6):
        files = sorted(tmp_path.glob("*.xml"))
        request = random_request(rng, f"step{'abcdef'[step]}", host).changed(hostdevs=())
        request = request.changed(vcpus=request.vcpus or 2, max_nodes=rng.choice([1, 1, None]))
        request = replace(request, memory_kib=request.memory_kib or 2**20)
        spec = Spec((request,), set_aside=(SetAside("pmd", frozenset(aside.cpus)),))
        try:
            plan = plan_for(host, spec, existing=files)
            assert all(vm.policy == "shared" for vm in plan.vms if vm.makes_way)
        except InputError:
            continue
        except DoesNotFitError as error:
            if "--move-others" not in error.hint:
                continue
            plan = plan_for(host, spec, existing=files, move_others=True)
            assert all(f'"{vm.name}"' in error.hint for vm in plan.vms if has_moved(vm))

        before = errors(host, files)
        for name, xml in domain_xml(plan).items():
            (tmp_path / f"{name}.xml").write_text(xml)
        files = sorted(tmp_path.glob("*.xml"))
        conceded = {rule for vm in plan.vms for given in vm.given_up for rule in given.rules}
        assert {rule for rule, _ in errors(host, files) - before} <= conceded
        for vm in plan.vms:
            assert vm.placement.cpus.isdisjoint(aside.cpus)
            assert vm.placement.dedicated_cpus.isdisjoint(plan.host_cpus)
            assert not has_moved(vm) or vm.reasons[0].startswith("moves")
        again = plan_for(host, spec, existing=files, move_others=True)
        assert all(vm.kept for vm in again.vms)
