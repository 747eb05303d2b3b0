"""The entry: a plan for a spec, on an empty host or among the domains that exist already."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.capacity.policy import resolved
from vmplace.host.model import Host
from vmplace.model.plan import Plan
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.planner.plan import make_plan
from vmplace.workflow.plan.intent import naming_inherited_rules, with_intent
from vmplace.workflow.plan.shutdown import about_shutdown

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


def place(
    host: Host,
    spec: Spec,
    files: Sequence[Path] = (),
    guests: "Sequence[Guest] | None" = None,
    policy: HostPolicy | None = None,
    *,
    move_others: bool = False,
    leaving: Collection[str] = (),
    local: bool = False,
) -> Plan:
    """Plan a spec beside the domains in `files` and, if there is a connection, its `guests`.

    `policy` is from `find_policy`. Without a file, what is recorded counts. `local` says that
    the host is this machine, so that the controllers of disks can be looked up.
    The domains that are `leaving` are about to be undefined, and hold nothing.
    """
    if (
        files
        or guests
        or (policy and policy.on_host)
        or spec.unplanned
        or any(vm.domain or vm.base or vm.dedicated_iothreads for vm in spec.vms)
    ):
        from vmplace.workflow.plan.neighbours import plan_among

        plan = plan_among(host, spec, files, guests, policy, move_others, local, leaving)
    else:
        state = HostState(host, policy=resolved(policy or HostPolicy(), HostState(host)))
        with naming_inherited_rules(state, spec):
            plan = make_plan(state, spec)
        plan = with_intent(plan, state, spec, {})
        plan = replace(plan, notices=(*plan.notices, *about_shutdown(plan, {})))
    return replace(plan, notices=(*host.unknown, *plan.notices))
