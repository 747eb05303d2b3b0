"""The checks of a plan's XML against the host, in order. A new one is a line in `preflight`.

A check that has notices yields them, and runs only as they are collected. `proposal`
checks the host itself before these, and the other domains once more after the changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vmplace.capacity.devices import exclusives
from vmplace.capacity.sharing import check_exclusives
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.images import Images
from vmplace.hypervisor.journal import journals_of
from vmplace.hypervisor.pools import Grow
from vmplace.limits import RESIZE_SECONDS
from vmplace.model.plan import Plan
from vmplace.model.saving import shutdown_notices
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.startable.checks import check_growth_limit, check_realtime, check_startable
from vmplace.workflow.apply import domains, ignored, room, starts
from vmplace.workflow.apply.formats import check_formats
from vmplace.workflow.apply.handover import Handover
from vmplace.workflow.apply.host import check_chosen_devices, check_emulators
from vmplace.workflow.apply.targets import Target


@dataclass(frozen=True)
class ApplyOptions:
    """What apply may do besides storing definitions."""

    live: bool = False  # repin running guests, and resize those that have headroom
    start: bool = False  # start the VMs that are off, if vmplace created them
    allocate_hugepages: bool = False
    prune: bool = False  # undefine the VMs that the spec made and no longer lists
    legacy_cmdline: bool | None = None  # for the kernel arguments it shows; None is by the kernel
    check: bool = False  # also look for threads that are off their pins, without `live`
    dry_run: bool = False
    timeout: int = RESIZE_SECONDS  # for a running guest to take or give back what it is asked to

    @property
    def previews(self) -> bool:
        """Whether the changes are only shown."""
        return self.dry_run or self.check


@dataclass(frozen=True)
class Clearance:
    """What may go ahead besides the definitions, and what the operator should know first."""

    growth: Sequence[Grow]
    starting: Sequence[Target]
    notices: Sequence[Notice]
    unmade: Sequence[Notice]  # each change that was asked for and will not be made, with the reason


def preflight(
    connection: Connection,
    state: HostState,
    plan: Plan,
    targets: Sequence[Target],
    options: ApplyOptions,
) -> Clearance:
    """Raise for anything that is known to make the apply fail or do harm. Nothing is changed."""
    images = Images(connection)
    starting, unmade = starts.choose_starts(state, targets, images) if options.start else ([], [])
    names = {target.name for target in starting}
    affected = [target for target in targets if target.changed or target.name in names]

    domains.check_uuids(state, targets)
    journals = journals_of(connection)
    for target in targets:
        domains.check_domain(target, state.host, live=options.live, starting=target.name in names)
        check_formats(images, target, defined=target.old is not None)
        unmade += ignored.check_disks(connection, target)
        unmade += ignored.check_file(target, plan, journals)
        unmade += ignored.check_transient(target)
    domains.check_others(state, plan)
    check_chosen_devices(state, plan)
    wanted = {target.name: exclusives(images.resolved(target.domain)) for target in targets}
    notices = check_exclusives(plan, images.resolved_state(state), wanted)

    growth = room.pool_growth(state, plan, [target.domain.placement for target in starting])
    allowed = growth if options.allocate_hugepages else []
    handover = Handover(state, plan, targets, names, options.live)
    notices += [*handover.check_cores(), *handover.check_memory(allowed)]
    room.check_growth(connection, state, plan, growth, allowed=options.allocate_hugepages)

    check_emulators(connection, affected)
    notices += starts.check_resources(connection, targets, names)
    running = [domain.live for domain in state.domains if domain.live]
    # libvirt does not report isolated CPUs, so for a remote host the plan's description counts.
    host = state.host if connection.local else replace(state.host, isolated=plan.host.isolated)
    for target in targets:
        now = target.running_as(live=options.live)
        if now and target.old and now.pins != target.old.existing.placement.pins:
            check_realtime(host, now)
        if now and target.old and target.old.existing.live:
            check_growth_limit(host, target.old.existing.live, now)
    notices += check_startable(host, [t.domain for t in affected], names, running)
    blockers = {target.name: target.domain.save_blockers for target in targets}
    notices += shutdown_notices(state.host, blockers, plan.notices)
    return Clearance(growth, starting, notices, unmade)
