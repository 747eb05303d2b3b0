"""The planner's entry: from a host's state and a spec to a plan, in three steps.

`prepare` works out what is free and what is asked for, `arrange` gives each VM its cores and
memory, and `assemble` turns those into pins and reasons. `best_arrangement` repeats the first two
for each choice of devices and of the host's cores, and only the best is assembled.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.planner.assemble import assemble
from vmplace.planner.choices.best import best_arrangement
from vmplace.planner.nofit.shortfall import Shortfall


def try_plan(state: HostState, spec: Spec) -> Plan | Shortfall:
    """Place the spec's VMs on what the host's policy and its other domains leave.

    A domain that vmplace created and that has the name of one of the spec's VMs is that VM. It
    stays where it is if that still meets the request. Bad input raises InputError.
    """
    best = best_arrangement(state, spec)
    if best.fits:
        return assemble(best.task, best.found)
    return Shortfall(best.task, best.found, partial(would_place, state))


def would_place(state: HostState, spec: Spec) -> bool:
    """Whether `try_plan` would give a plan. This is much quicker than making one."""
    return best_arrangement(state, spec, trial=True).fits


def make_plan(state: HostState, spec: Spec) -> Plan:
    """Like `try_plan`, but VMs that do not fit raise DoesNotFitError, with hints."""
    result = try_plan(state, spec)
    if isinstance(result, Shortfall):
        raise result.error()
    return result


def spanning_if_needed(plan: Callable[[Spec], Plan | Shortfall], spec: Spec) -> Plan | Shortfall:
    """Plan with each kept cell on one node. A VM that finds no place so may then span nodes.

    If that is not enough, so may the other domains that come from another host.
    """
    result = plan(spec)
    while not isinstance(result, Plan):
        left_out = set(result.left_out)
        vms = tuple(_may_span(vm) if vm.name in left_out else vm for vm in spec.vms)
        if vms == spec.vms:
            vms = tuple(_may_span(vm) if _is_arriving(vm) else vm for vm in spec.vms)
        if vms == spec.vms:
            break
        spec = replace(spec, vms=vms)
        result = plan(spec)
    return result


def _is_arriving(vm: VmRequest) -> bool:
    return bool(vm.domain and vm.current and not vm.current.cpus)


def _may_span(vm: VmRequest) -> VmRequest:
    """The request with its cells free to span nodes, if they all have one page size.

    Pools are planned for one page size in a VM whose cells are not fixed.
    """
    if vm.keep_topology and vm.current and len({d.page_kib for d in vm.current.demands}) == 1:
        return vm.changed(fixed_cells=False)
    return vm
