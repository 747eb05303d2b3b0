"""Short ways to call the planner and to read its result."""

from vmplace.model.request import Spec, VmRequest
from vmplace.planner.plan import make_plan
from vmplace.units import GIB


def vm(name, vcpus=None, gib=None, **fields):
    return VmRequest(name, vcpus=vcpus, memory_kib=gib and int(gib * GIB), **fields)


def plan_on(host, *vms, taken=(), **fields):
    return make_plan(host, Spec(vms, **fields), taken)


def cpus_of(plan):
    return {planned.name: planned.placement.cpus for planned in plan.vms}


def nodes_of(plan):
    return {name: plan.host.nodes_of(cpus) for name, cpus in cpus_of(plan).items()}


def placements(plan):
    return [planned.placement for planned in plan.vms]
