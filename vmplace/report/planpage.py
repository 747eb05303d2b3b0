"""A plan as one self-contained HTML page."""

from collections.abc import Collection
from functools import partial

from vmplace.model.plan import Plan
from vmplace.report import plansummary, planview
from vmplace.report.fleet import fleet_summary, host_rows
from vmplace.report.hostlayout import Occupancy, Palette, palette
from vmplace.report.picture import host_picture
from vmplace.templating import render
from vmplace.tuning.cmdline import cmdline_text
from vmplace.workflow.plan.planning import FleetPlan


def plan_page(plan: Plan, *, legacy: bool | None = None) -> str:
    """The host coloured by owner, with all that the table says. `legacy` is for boot arguments."""
    return render("plan.html.j2", hosts=_sections([plan], legacy), fleet=None)


def fleet_page(planned: FleetPlan, *, legacy: bool | None = None) -> str:
    """A line for each host, and then each host's own plan."""
    return render(
        "plan.html.j2",
        hosts=_sections(planned.plans.values(), legacy),
        fleet={"summary": fleet_summary(planned), "rows": host_rows(planned)},
    )


def _sections(plans: Collection[Plan], legacy: bool | None) -> list[dict[str, object]]:
    held = [planview.occupancy(plan) for plan in plans]
    return list(map(partial(_section, colours=palette(held), legacy=legacy), plans, held))


def _section(
    plan: Plan, held: Occupancy, colours: Palette, legacy: bool | None
) -> dict[str, object]:
    return dict(  # noqa: C408 (these are the template's arguments)
        plan=plan,
        summary=plansummary.summary(plan),
        verdict=plansummary.verdict(plan),
        notices=[*plan.notices, *filter(None, [plansummary.pool_notice(plan)])],
        picture=host_picture(plan.host, held, colours),
        vms=planview.vm_grid(plan),
        explanations=planview.explanations(plan),
        memory=planview.memory_grid(plan),
        cmdline=cmdline_text(plan, legacy=legacy).strip(),
    )
