"""What `plan` prints for one host or a fleet, besides XML.

The code of each format is imported only for that format, to keep start-up short.
"""

from collections.abc import Callable, Iterable

from vmplace.arithmetic import lists_by_key
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.report.fleet import fleet_json, fleet_table
from vmplace.report.plansummary import concessions, first_concessions, mount_notice, pool_notice
from vmplace.workflow.plan.planning import FleetPlan

_MOST_CONCESSIONS = 8
_MOST_CONCESSIONS_OF_A_FLEET = 12


def formatted(planned: FleetPlan, output_format: str, legacy: bool | None) -> str:
    """The plans as `json`, `table`, `html` or `cmdline`."""
    plan = planned.alone
    if output_format == "json":
        from vmplace.inventory.planfile import dump_plan

        return dump_plan(plan) if plan else fleet_json(planned)
    if output_format == "table":
        from vmplace.report.plantable import plan_table

        return plan_table(plan) + "\n" if plan else fleet_table(planned)
    if output_format == "html":
        from vmplace.report.planpage import fleet_page, plan_page

        return plan_page(plan, legacy=legacy) if plan else fleet_page(planned, legacy=legacy)
    from vmplace.tuning.cmdline import cmdline_text

    texts = {host: cmdline_text(plan, legacy=legacy) for host, plan in planned.plans.items()}
    return "".join(f"# {host}\n{text}" if host else text for host, text in texts.items())


def plan_notices(planned: FleetPlan, output_format: str) -> list[Notice]:
    """The plans' notices, and what else the user should know that this format does not show."""
    notices = [*planned.notices, *_by_host(planned, lambda plan: plan.notices)]
    if output_format != "table":
        most = _MOST_CONCESSIONS if planned.alone else _MOST_CONCESSIONS_OF_A_FLEET
        notices += first_concessions(_by_host(planned, concessions), most)
    if output_format != "cmdline" and (pools := _pools_notice(planned)):
        notices.append(pools)
    if output_format == "xml":
        notices += _by_host(planned, lambda plan: filter(None, [mount_notice(plan)]))
    return notices


def boot_notices(planned: FleetPlan, legacy: bool | None) -> list[Notice]:
    """The notices that go with the plans' boot arguments."""
    from vmplace.tuning.cmdline import cmdline_notices

    return _by_host(planned, lambda plan: cmdline_notices(plan, legacy=legacy))


def _by_host(planned: FleetPlan, texts: Callable[[Plan], Iterable[Notice]]) -> list[Notice]:
    """The plans' notices. In a fleet each comes once, after the hosts that it concerns."""
    if planned.alone:
        return list(texts(planned.alone))
    hosts = lists_by_key((t, name) for name, plan in planned.plans.items() for t in texts(plan))
    return [text.prefixed(f"{name_list(names)}: ", *names) for text, names in hosts.items()]


def _pools_notice(planned: FleetPlan) -> Notice | None:
    """One notice for all the hosts that lack huge pages."""
    if planned.alone:
        return pool_notice(planned.alone)
    short = [name for name, plan in planned.plans.items() if pool_notice(plan)]
    text = (
        f"{name_list(short)}: huge pages are needed before the VMs can start: boot with the "
        "arguments in the host's cmdline.txt, or use `vmplace apply --allocate-hugepages`; "
        "or plan with --hugepages none"
    )
    return Notice("needs-pages", text, *short) if short else None
