"""A fleet's plan, as text and for programs."""

from collections.abc import Mapping

from vmplace.phrases import count_of, name_list
from vmplace.report.plansummary import summary
from vmplace.report.table import table
from vmplace.units import format_size
from vmplace.workflow.plan.planning import FleetPlan


def fleet_summary(planned: FleetPlan) -> str:
    """What is planned, in one line."""
    if planned.alone:
        return summary(planned.alone)
    vms = [vm for plan in planned.plans.values() for vm in plan.vms]
    hosts = count_of(len(planned.uris), "host")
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
            sum(vm.placement.vcpu_count for vm in plan.vms),
            format_size(sum(vm.placement.memory_kib for vm in plan.vms)),
            name_list(vm.name for vm in plan.vms),
        )
        for name, plan in planned.plans.items()
    ]


def fleet_table(planned: FleetPlan) -> str:
    """Each host's own table, and then a line for each host."""
    from vmplace.report.hostlayout import palette
    from vmplace.report.plantable import plan_table
    from vmplace.report.planview import occupancy

    overview = table(("host", "vCPUs", "memory", "VMs"), host_rows(planned), right=(1, 2))
    colours = palette([occupancy(plan) for plan in planned.plans.values()])
    tables = (plan_table(plan, colours) for plan in planned.plans.values())
    return "\n\n".join([*tables, overview]) + "\n"


def fleet_json(planned: FleetPlan) -> str:
    """The document of `plan --fleet --format json`: `hosts`, `unreachable` and `notices`.

    Each host has its `name`, the names of its `vms`, and the `plan` that its plan.json holds.
    """
    from vmplace.formats.codec import dump_document, to_json
    from vmplace.formats.stored import PLAN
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
