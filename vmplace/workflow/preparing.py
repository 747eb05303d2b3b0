"""The plan that a host is configured for: one that leaves others' huge pages to them."""

from dataclasses import replace
from functools import partial
from typing import Any

from vmplace.errors import DoesNotFitError
from vmplace.host.model import Host, PoolShares
from vmplace.host.shares import PageCounts, as_pages, recorded_shares, without_records
from vmplace.model.plan import Plan
from vmplace.placing.place import place
from vmplace.tuning.cmdline import boot_needs, host_shares
from vmplace.tuning.pools import described
from vmplace.tuning.sharing import others_pages
from vmplace.workflow.inputs import PlanInputs
from vmplace.workflow.planning import plan_source


def plan_for_boot(inputs: PlanInputs, *, replacing: bool = False) -> Plan:
    """The plan that the inputs will give after the boot, when others' pages count as taken.

    With `replacing`, nothing is kept for others.
    """
    plan = plan_source(inputs, partial(_place, replacing))(inputs.uri, None)
    if shared := boot_needs(plan, replacing=replacing).pools.shared:  # as a saved plan may
        raise _no_room(shared)
    return plan


def _place(replacing: bool, host: Host, *args: Any, **options: Any) -> Plan:
    if replacing:
        return replace(place(without_records(host), *args, **options), host=host)
    plan = place(host, *args, **options)
    if host.cmdline is None or plan.hypervisor == "xen":
        return plan
    others = others_pages(plan, host_shares(plan))
    if not others - recorded_shares(host).kept_pages:
        return plan
    own = host.pool_shares.own if host.pool_shares else ()
    keeping = replace(host, pool_shares=PoolShares(own, as_pages(others)))
    try:
        return replace(place(keeping, *args, **options), host=host)
    except DoesNotFitError as error:
        raise _no_room(others) from error


def _no_room(others: PageCounts) -> DoesNotFitError:
    return DoesNotFitError(
        f"the VMs do not fit beside {described(others)} that vmplace did not make",
        "if other programs need those pages, list them under set_aside and plan smaller VMs; if "
        "they are there for these VMs, run `vmplace host-config --replace-tuning`",
    )
