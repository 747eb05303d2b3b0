"""Every check of an apply, in order. A new one is a line in `preflight`."""

from collections.abc import Sequence
from dataclasses import dataclass

from vmplace.domain.startable import check_startable
from vmplace.hypervisor.pools import Grow
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.preflight import domains, room
from vmplace.preflight.targets import Target


@dataclass(frozen=True)
class ApplyOptions:
    """What apply may do besides storing definitions."""

    live: bool = False  # repin running guests
    start: bool = False  # start new guests
    allocate_hugepages: bool = False
    legacy_cmdline: bool | None = None  # for the kernel arguments it shows; None is by the kernel


@dataclass(frozen=True)
class Clearance:
    """What may go ahead besides the definitions, and what the operator should know first."""

    growth: Sequence[Grow]
    starting: Sequence[Target]
    notices: Sequence[str]


def preflight(
    state: HostState, plan: Plan, targets: Sequence[Target], options: ApplyOptions
) -> Clearance:
    """Raise for anything that is known to make the apply fail or do harm. Nothing is changed."""
    off = [t for t in targets if options.start and not t.running and not t.vm.makes_way]
    starting = {t.name: t for t in off if t.old is None or t.domain.created}
    notices = [
        f'--start leaves "{t.name}" off, as vmplace did not create it; use `virsh start`'
        for t in off
        if t.name not in starting
    ]
    domains.check_uuids(state, targets)
    for target in targets:
        domains.check_domain(target, live=options.live, starting=target.name in starting)
    domains.check_others(state, plan)
    growth = room.pool_growth(state, plan, [t.domain.placement for t in starting.values()])
    if not options.allocate_hugepages:
        room.refuse_short_pools(growth)
    room.check_host_share(state, plan, growth)
    notices += check_startable(
        state.host,
        [t.domain for t in targets if t.changed or t.name in starting],
        starting,
        [domain.live for domain in state.domains if domain.live],
    )
    now = [
        t.diff.after_live if options.live else state.by_name[t.name].placement
        for t in targets
        if t.diff
    ]
    return Clearance(growth, [*starting.values()], [*room.overlaps(plan, now), *notices])
