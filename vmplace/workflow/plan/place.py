"""The entry: a plan for a spec, on an empty host or among the domains that exist already."""

from collections.abc import Collection
from dataclasses import replace

from vmplace.capacity.policy import resolved
from vmplace.errors import DrainedError
from vmplace.inventory.source import RawInventory
from vmplace.model.plan import Plan
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.planner.plan import make_plan
from vmplace.workflow.plan.intent import naming_inherited_rules, with_intent
from vmplace.workflow.plan.shutdown import about_shutdown


def place(
    found: RawInventory, spec: Spec, *, move_others: bool = False, leaving: Collection[str] = ()
) -> Plan:
    """Plan a spec beside the domains that were found.

    The domains that are `leaving` are about to be undefined, and hold nothing.
    """
    host, policy = found.host, found.policy
    if (
        found.files
        or found.guests
        or (policy and policy.on_host)
        or spec.unplanned
        or any(vm.domain or vm.base or vm.dedicated_iothreads for vm in spec.vms)
    ):
        from vmplace.workflow.plan.neighbours import plan_among

        plan = plan_among(found, spec, move_others, leaving)
    else:
        state = HostState(host, policy=resolved(policy or HostPolicy(), HostState(host)))
        with naming_inherited_rules(state, spec):
            plan = make_plan(state, spec)
        plan = with_intent(plan, state, spec, {})
        plan = replace(plan, notices=(*plan.notices, *about_shutdown(plan, {})))
    # The plan is made all the same, as `host-config` prepares a drained host for its own VMs.
    drained = [error.as_notice()] if (error := refusal_if_drained(found, plan)) else []
    return replace(plan, notices=(*host.unknown, *drained, *plan.notices))


def refusal_if_drained(found: RawInventory, plan: Plan) -> DrainedError | None:
    """The error for a plan that gives a drained host a VM that it does not have."""
    if not (found.policy and found.policy.drained):
        return None
    from vmplace.model.fleet import drained_error

    new = any(vm.name not in found.guests for vm in plan.vms)
    return drained_error(found.host.name) if new else None
