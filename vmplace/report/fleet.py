"""A fleet's plan, as text and for programs."""

from collections.abc import Callable, Iterable, Mapping

from vmplace.arithmetic import lists_by_key
from vmplace.formats.codec import dump_document, to_json
from vmplace.formats.stored import PLAN
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import count_of, name_list
from vmplace.report.plansummary import concessions, first_concessions, pool_notice
from vmplace.report.table import table
from vmplace.units import format_size
from vmplace.workflow.plan.fleet import FleetPlan

_MOST_NOTICES = 12


def fleet_summary(planned: FleetPlan) -> str:
    """What is planned, in one line."""
    vms = [vm for plan in planned.plans.values() for vm in plan.vms]
    hosts = count_of(len(planned.file.hosts), "host")
    kept = sum(vm.kept for vm in vms)
    return (
        f"{count_of(len(vms), 'VM')} on {len(planned.plans)} of {hosts}"
        f"{f', {kept} kept in place' if kept else ''}"
    )


def host_rows(planned: FleetPlan) -> list[tuple[str, int, str, str]]:
    """Each host's name, and the vCPUs, memory and names of its VMs."""
    return [
        (
            name,
            sum(len(vm.placement.pins) for vm in plan.vms),
            format_size(sum(vm.placement.memory_kib for vm in plan.vms)),
            name_list(vm.name for vm in plan.vms),
        )
        for name, plan in planned.plans.items()
    ]


def fleet_table(planned: FleetPlan) -> str:
    """Each host's own table, and then a line for each host."""
    from vmplace.report.plantable import plan_table

    overview = table(("host", "vCPUs", "memory", "VMs"), host_rows(planned), right=(1, 2))
    return "\n\n".join([*map(plan_table, planned.plans.values()), overview]) + "\n"


def fleet_json(planned: FleetPlan) -> str:
    """The document of `plan --fleet --format json`: `hosts`, `unreachable` and `notices`.

    Each host has its `name`, the names of its `vms`, and the `plan` that its plan.json holds.
    """
    from vmplace.inventory.planfile import VERSION

    head = {"format": "vmplace-plan", "version": VERSION}
    hosts = [
        {"name": name, "vms": [vm.name for vm in plan.vms], "plan": head | to_json(plan, PLAN)}
        for name, plan in planned.plans.items()
    ]
    body = {
        "hosts": hosts,
        "unreachable": unreachable_json(planned.unreachable),
        "notices": planned.notices,
    }
    return dump_document("fleet-plan", 1, body)


def unreachable_json(causes: Mapping[str, str]) -> list[dict[str, str]]:
    """The hosts that could not be read."""
    return [{"name": name, "error": cause} for name, cause in causes.items()]


def by_host(plans: Mapping[str, Plan], texts: Callable[[Plan], Iterable[Notice]]) -> list[Notice]:
    """The hosts' notices, each once, with the hosts that it concerns."""
    hosts = lists_by_key((text, name) for name, plan in plans.items() for text in texts(plan))
    return [text.prefixed(f"{name_list(names)}: ", *names) for text, names in hosts.items()]


def given_up(plans: Mapping[str, Plan]) -> list[Notice]:
    """The first few things that the hosts' plans give up."""
    return first_concessions(by_host(plans, concessions), _MOST_NOTICES)


def pools_notice(plans: Mapping[str, Plan]) -> list[Notice]:
    """One notice for all the hosts that lack huge pages."""
    short = [name for name, plan in plans.items() if pool_notice(plan)]
    text = (
        f"{name_list(short)}: huge pages are needed before the VMs can start: boot with the "
        "arguments in the host's cmdline.txt, or use `vmplace apply --allocate-hugepages`; "
        "or plan with --hugepages none"
    )
    text = Notice("needs-pages", text, *short)
    return [text] if short else []
