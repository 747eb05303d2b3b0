"""The planner's entry: from a host's state and a spec to a plan, in three steps.

`prepare` works out what is free and what is asked for, `arrange` gives each VM its cores and
memory, and `assemble` turns those into pins and reasons. `settle` repeats the first two for each
choice of devices and of the host's cores, and only the best is assembled.
"""

from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.planner.assemble import assemble
from vmplace.planner.choices.settle import settle
from vmplace.planner.nofit.shortfall import Shortfall


def try_plan(state: HostState, spec: Spec) -> Plan | Shortfall:
    """Place the spec's VMs on what the host's policy and its other domains leave.

    A domain that vmplace created and that has the name of one of the spec's VMs is that VM. It
    stays where it is if that still meets the request. Bad input raises InputError.
    """
    best = settle(state, spec)
    task, found = best.task, best.found
    return Shortfall(task, found) if found.left_out else assemble(task, found)


def make_plan(state: HostState, spec: Spec) -> Plan:
    """Like `try_plan`, but VMs that do not fit raise DoesNotFitError, with hints."""
    result = try_plan(state, spec)
    if isinstance(result, Shortfall):
        raise result.error()
    return result
