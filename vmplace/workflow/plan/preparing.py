"""The plan that a host is configured for: one that leaves others' huge pages and CPUs to them."""

from contextlib import suppress
from dataclasses import replace

from vmplace.errors import DoesNotFitError
from vmplace.host.model import Host
from vmplace.host.shares import PageCounts, with_kept_cpus, with_kept_pages, without_records
from vmplace.inventory.source import RawInventory
from vmplace.model.plan import Plan
from vmplace.tuning.cmdline import boot_needs, host_shares
from vmplace.tuning.isolation import others_cpus
from vmplace.tuning.pools import described
from vmplace.tuning.sharing import others_pages
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import PlanRequest, plan_request


def plan_for_boot(inputs: PlanInputs, *, replacing: bool = False) -> Plan:
    """The plan that the inputs will give after the boot, when others' pages count as taken.

    With `replacing`, nothing is kept for others.
    """
    request = plan_request(inputs)
    found = request.read()
    saved = isinstance(request.wanted, Plan)
    plan = request.plan(found) if saved else _beside_others(request, found, replacing)
    if shared := boot_needs(plan, replacing=replacing).pools.shared:  # as a saved plan may
        raise _no_room(shared)
    return plan


def _beside_others(request: PlanRequest, found: RawInventory, replacing: bool) -> Plan:
    host = found.host

    def place_on(seen: Host) -> Plan:
        return replace(request.plan(replace(found, host=seen)), host=host)

    plan = place_on(without_records(host) if replacing else host)
    if replacing or host.cmdline is None or plan.hypervisor == "xen":
        return plan
    shares, keeping = host_shares(plan), host
    if (pages := others_pages(plan, shares)) - shares.kept_pages:
        keeping = with_kept_pages(host, pages)
        try:
            plan = place_on(keeping)
        except DoesNotFitError as error:
            raise _no_room(pages) from error
    # If the VMs have no equal place elsewhere, the CPUs were evidently isolated for guests.
    if plan.isolate & (cpus := others_cpus(plan, shares)):
        with suppress(DoesNotFitError):
            beside = place_on(with_kept_cpus(keeping, cpus))
            if _sizes(beside) == _sizes(plan) and beside.score.nodes <= plan.score.nodes:
                return beside
    return plan


def _sizes(plan: Plan) -> list[tuple[int, int]]:
    return [(len(vm.placement.pins), vm.placement.memory_kib) for vm in plan.vms]


def _no_room(others: PageCounts) -> DoesNotFitError:
    return DoesNotFitError(
        f"the VMs do not fit beside {described(others)} that vmplace did not make",
        "if other programs need those pages, list them under set_aside and plan smaller VMs; if "
        "they are there for these VMs, run `vmplace host-config --replace-tuning`",
    )
