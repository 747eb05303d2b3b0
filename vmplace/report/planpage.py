"""A plan as one self-contained HTML page."""

from vmplace.model.plan import Plan
from vmplace.report import plansummary, planview
from vmplace.report.fleet import fleet_summary, host_rows
from vmplace.report.picture import host_picture
from vmplace.templating import render
from vmplace.tuning.cmdline import cmdline_text
from vmplace.workflow.plan.planning import FleetPlan


def plan_page(plan: Plan, *, legacy: bool | None = None) -> str:
    """The host coloured by owner, with all that the table says. `legacy` is for boot arguments."""
    return render("plan.html.j2", hosts=[_section(plan, legacy)], fleet=None)


def fleet_page(planned: FleetPlan, *, legacy: bool | None = None) -> str:
    """A line for each host, and then each host's own plan."""
    return render(
        "plan.html.j2",
        hosts=[_section(plan, legacy) for plan in planned.plans.values()],
        fleet={"summary": fleet_summary(planned), "rows": host_rows(planned)},
    )


def _section(plan: Plan, legacy: bool | None) -> dict[str, object]:
    return dict(  # noqa: C408 (these are the template's arguments)
        plan=plan,
        summary=plansummary.summary(plan),
        verdict=plansummary.verdict(plan),
        notices=[*plan.notices, *filter(None, [plansummary.pool_notice(plan)])],
        picture=host_picture(plan.host, planview.cpu_owners(plan), planview.memory_owners(plan)),
        vms=planview.vm_grid(plan),
        explanations=planview.explanations(plan),
        memory=planview.memory_grid(plan),
        cmdline=cmdline_text(plan, legacy=legacy).strip(),
    )
