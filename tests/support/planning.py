"""Short ways to call the planner and to read its result."""

from dataclasses import replace

from vmplace.model.domain import Domain
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.plan import make_plan
from vmplace.units import GIB


def vm(name, vcpus=None, gib=None, **fields):
    return VmRequest.of(name, vcpus=vcpus, memory_kib=gib and int(gib * GIB), **fields)


def state_of(host, taken=()):
    """A host with a domain of vmplace's for each placement. A name's second is its live one."""
    domains = {}
    for placement in taken:
        name, domain = placement.name, Domain(placement, created=True)
        first = domains.get(name)
        domains[name] = (
            replace(first, live=domain) if first else ExistingDomain(name, domain, autostart=True)
        )
    return HostState(host, tuple(domains.values()))


def plan_for(host, spec, taken=()):
    return make_plan(state_of(host, taken), spec)


def plan_again(plan, spec, taken=()):
    """The plan for a host where `plan` was applied, whose domains record the host's cores."""
    state = state_of(plan.host, [*taken, *placements(plan)])
    return make_plan(replace(state, chosen_cpus=plan.chosen_cpus or frozenset()), spec)


def plan_on(host, *vms, taken=(), **fields):
    return plan_for(host, Spec(vms, **fields), taken)


def cpus_of(plan):
    return {planned.name: planned.placement.cpus for planned in plan.vms}


def nodes_of(plan):
    return {name: plan.host.nodes_of(cpus) for name, cpus in cpus_of(plan).items()}


def placements(plan):
    return [planned.placement for planned in plan.vms]
