"""The planner's entry: from a host's state and a spec to a plan, in three steps.

`prepare` works out what is free and what is asked for, `arrange` gives each VM its cores and
memory, and `assemble` turns those into pins and reasons. A caller that compares many arrangements
can run the steps itself, and assemble only the one that it chooses.
"""

from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.planner.assemble import assemble
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.stages import arrange
from vmplace.planner.task import prepare


def try_plan(state: HostState, spec: Spec) -> Plan | Shortfall:
    """Place the spec's VMs on what the host's policy and its other domains leave.

    A domain that vmplace created and that has the name of one of the spec's VMs is that VM. It
    stays where it is if that still meets the request. Bad input raises InputError.
    """
    task = prepare(state, spec)
    found = arrange(task)
    return Shortfall(task, found) if found.left_out else assemble(task, found)


def make_plan(state: HostState, spec: Spec) -> Plan:
    """Like `try_plan`, but VMs that do not fit raise DoesNotFitError, with hints."""
    result = try_plan(state, spec)
    if isinstance(result, Shortfall):
        raise result.error()
    return result
