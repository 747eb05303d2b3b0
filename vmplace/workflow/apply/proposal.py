"""The changes that bring one host in line with a plan: working them out, and making them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from vmplace.domain.write import to_text
from vmplace.errors import SystemFailureError
from vmplace.host.abilities import with_abilities
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.hostrecord import RecordPolicy, read_record
from vmplace.hypervisor.images import Images
from vmplace.hypervisor.inventory import Guest, list_guests, read_host
from vmplace.hypervisor.journal import Changes, JournalFile, Journals
from vmplace.hypervisor.lifetime import Autostart
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.resizing import Resize, plan_resize, unanswered
from vmplace.hypervisor.running import Start
from vmplace.hypervisor.steps import Step
from vmplace.hypervisor.transaction import Committed, commit
from vmplace.inventory.domains import from_guest
from vmplace.inventory.source import RawInventory
from vmplace.inventory.state import inventory_of
from vmplace.model.diff import Diff, When
from vmplace.model.plan import Plan
from vmplace.model.policy import worth_keeping
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.tuning.cmdline import missing_arguments
from vmplace.workflow.apply.checks import ApplyOptions, preflight
from vmplace.workflow.apply.domains import check_newcomers
from vmplace.workflow.apply.enforcing import enforce_now, unit_steps
from vmplace.workflow.apply.formats import check_formats
from vmplace.workflow.apply.holds import check_holds, check_stated, hold_steps, stated_repins
from vmplace.workflow.apply.host import check_host, check_topology
from vmplace.workflow.apply.pruning import Pruning, choose_prunes, leaving
from vmplace.workflow.apply.targets import Target, repin_of, targets_of
from vmplace.workflow.plan.place import refusal_if_drained
from vmplace.workflow.plan.planning import PlanRequest


@dataclass(frozen=True)
class Proposal:
    """What applying a plan would do, and what it would leave for later."""

    plan: Plan
    changes: Changes
    waiting: Mapping[str, Diff]  # what each running guest still lacks once the changes are made
    boot_arguments: tuple[str, ...]  # those that the plan wants and the running kernel lacks
    notices: tuple[Notice, ...]
    unmade: tuple[Notice, ...]  # each change that was asked for and is not made, with the reason
    stray_pins: tuple[Repin, ...] = ()  # in a check without --live: the moves that it would add
    unfinished: tuple[JournalFile, ...] = ()  # in a preview: those that a real run would recover
    pruning: Pruning = Pruning()  # noqa: RUF009 (it is frozen)
    targets: tuple[Target, ...] = ()
    stray_sizes: tuple[Resize, ...] = ()  # like `stray_pins`: the resizes that --live would add
    enforced: bool = False  # afterwards, `vmplace enforce` keeps the host as planned

    @property
    def drift(self) -> bool:
        """Whether there is something to change, with the options as they are or with --live."""
        return bool(self.changes.steps or self.stray_pins or self.stray_sizes or self.unfinished)


def plan_and_propose(
    connection: Connection, request: PlanRequest, options: ApplyOptions
) -> Proposal:
    """Read the host once, make the plan, and work out the changes. Nothing is changed."""
    check_topology(connection)  # first, as a plan would be made from the wrong CPUs
    raw, wanted = request.read(connection), request.wanted
    gone = leaving(connection, raw, wanted) if options.prune and isinstance(wanted, Spec) else ()
    return _propose(connection, raw, request.plan(raw, gone), options)


def _propose(
    connection: Connection, raw: RawInventory, plan: Plan, options: ApplyOptions
) -> Proposal:
    """Check the plan against the host, and list its steps. Each kind of step has one line here."""
    host = _real_host(connection, raw, plan)
    check_host(plan, host, connection.uri)
    if refusal := refusal_if_drained(raw, plan):
        raise refusal
    plan = replace(plan, host=with_abilities(plan.host, host))
    before = inventory_of(host, raw.on_connection.values()).state
    pruning = choose_prunes(connection, raw, plan) if options.prune else Pruning()
    state = before.without({step.name for step in pruning.steps})
    targets = targets_of(connection, plan, raw.on_connection, staying=state.by_name)
    cleared = preflight(connection, state, plan, targets, options)

    defined = {t.name: t for t in targets if t.changed and not t.transient}
    looking = options.live or options.check
    repins = tuple(_repins(connection, raw, state, plan, targets)) if looking else ()
    units, unenforced = unit_steps(connection, state, plan, targets, cleared.growth)
    resizes = tuple(_resizes(connection, raw, targets, options.timeout)) if looking else ()
    changes = Changes(
        units=units,
        pools=tuple(cleared.growth),
        definitions=tuple(_define(t, raw.guests.get(t.name)) for t in defined.values()),
        repins=repins if options.live else (),
        resizes=resizes if options.live else (),
        starts=tuple(Start(t.name, t.domain.uuid or "", paused=True) for t in cleared.starting),
        prunes=pruning.steps,
        autostarts=tuple(filter(None, map(_autostart, targets))),
        holds=tuple(hold_steps(state, plan, defined)),
    )
    touching: tuple[Step, ...] = (*changes.repins, *changes.resizes, *changes.autostarts)
    check_holds(targets, {step.name for step in touching})
    if not options.check:  # a check reports the drift, whether or not it can be put back
        check_stated(state, plan, targets)
    if changes.steps or plan.policy_changed:
        changes = replace(changes, policies=_policy_steps(connection, before, plan, targets))
    waiting = {
        t.name: t.live_diff.without(*t.live_diff.at(When.LIVE)) if options.live else t.live_diff
        for t in targets
        if t.live_diff and not t.transient
    }
    return Proposal(
        plan=plan,
        changes=changes,
        waiting={name: rest for name, rest in waiting.items() if rest},
        boot_arguments=_boot_arguments(plan, host, options.legacy_cmdline),
        notices=(
            *cleared.notices,
            *unenforced,
            *_left_behind(plan, state, options),
            *_of_other_specs(plan, targets),
            *_unanswered(raw, targets, changes),
        ),
        unmade=(*cleared.unmade, *pruning.unmade),
        pruning=pruning,
        enforced=bool(units or host.enforced) and (plan.policy_record or state.policy).enforce,
        targets=tuple(targets),
        stray_pins=() if options.live else repins,
        stray_sizes=() if options.live else resizes,
    )


def carry_out(
    connection: Connection,
    journals: Journals,
    proposal: Proposal,
    progress: Callable[[Step], None],
) -> Committed:
    """Make the changes, all or none, under the lock that was held while they were proposed."""

    def verify() -> None:
        now = inventory_of(proposal.plan.host, map(from_guest, list_guests(connection)))
        check_newcomers(now.state, proposal.plan)
        images = Images(connection)
        for target in proposal.targets:
            check_formats(images, target, defined=True)

    done = commit(connection, journals, "apply", proposal.changes, verify=verify, progress=progress)
    return replace(done, notices=(*done.notices, *enforce_now(connection)))


def _real_host(connection: Connection, raw: RawInventory, plan: Plan) -> Host:
    """The hardware as the host reports it, which a saved plan or --host may not have right.

    Only a writable connection tells libvirt's hugetlbfs mounts, so a dry run tries to open one.
    """
    if connection.readonly and plan.pages:
        with suppress(SystemFailureError), connect(connection.uri, readonly=False) as writable:
            return read_host(writable)
    return read_host(connection) if raw.described else raw.host


def _policy_steps(
    connection: Connection, state: HostState, plan: Plan, targets: Sequence[Target]
) -> tuple[RecordPolicy, ...]:
    """The step, if one is needed, after which the host remembers what its domains record."""
    domains = (*(domain.stored for domain in state.domains), *(t.domain for t in targets))
    records = [domain.policy_record for domain in domains]
    records.append(plan.policy_record if plan.policy_changed else None)
    before = read_record(connection).policies
    after = worth_keeping([*before, *records])
    return () if after == before else (RecordPolicy(before, after),)


def _define(target: Target, guest: Guest | None) -> Define:
    before = guest.xml.decode() if guest else None
    return Define(target.name, target.domain.uuid or "", before, to_text(target.root))


def _autostart(target: Target) -> Autostart | None:
    if target.autostart == bool(target.old and target.old.existing.autostart):
        return None
    return Autostart(target.name, target.domain.uuid or "", target.autostart)


def _repins(
    connection: Connection, raw: RawInventory, state: HostState, plan: Plan, targets: list[Target]
) -> Iterator[Repin]:
    """The steps that move the threads of running guests to their planned or stated CPUs."""
    running = (target for target in targets if target.running)
    yield from filter(None, (repin_of(connection, raw.guests[t.name], t) for t in running))
    yield from stated_repins(connection, state, plan, raw.guests)


def _resizes(
    connection: Connection, raw: RawInventory, targets: Sequence[Target], seconds: int
) -> Iterator[Resize]:
    """The steps that give running guests as much of their planned size as they can take now."""
    for target in targets:
        at, wanted = target.running_as(live=True), target.domain.placement
        if at and wanted.has_headroom:
            guest, memory = raw.guests[target.name], at.memory_kib == wanted.memory_kib
            yield from filter(None, [plan_resize(connection, guest, at, seconds, memory=memory)])


def _unanswered(raw: RawInventory, targets: Sequence[Target], changes: Changes) -> Iterator[Notice]:
    """A notice for each guest that has not yet done what an earlier apply asked of it."""
    asked_anew = {step.name for step in changes.resizes}
    for target in targets:
        if target.running and target.vm.placement.grows_memory and target.name not in asked_anew:
            yield from filter(None, [unanswered(raw.guests[target.name])])


def _boot_arguments(plan: Plan, host: Host, legacy: bool | None) -> tuple[str, ...]:
    hook = any(vm.name in host.hooked for vm in plan.vms)
    return missing_arguments(plan, host, legacy, hook=hook)


def _left_behind(plan: Plan, state: HostState, options: ApplyOptions) -> Iterator[Notice]:
    """Notices of the VMs that the spec made and no longer lists, and of others named like them."""
    stems = {_unnumbered(vm.name) for vm in plan.vms if not vm.request.domain}
    others = [d.stored for d in state.without(plan.listed).domains if d.stored.created]
    own = [d.name for d in others if d.spec_id and d.spec_id == plan.spec_id]
    alike = [d.name for d in others if d.name not in own and _unnumbered(d.name) in stems]
    for names, way in (
        ([] if options.prune else own, "pass --prune"),
        (alike, "`virsh undefine` it"),
    ):
        if names:
            text = (
                f"made by vmplace earlier, and not in this plan: {', '.join(names)}; each holds "
                f"its CPUs and memory until you {way}"
            )
            yield Notice("left-behind", text, *names)


def _of_other_specs(plan: Plan, targets: Sequence[Target]) -> Iterator[Notice]:
    for target in (t for t in targets if plan.spec_id and not t.vm.request.domain):
        if (owner := target.domain.spec_id) != plan.spec_id:
            text = (
                f'"{target.name}" was made by the spec "{owner}", and only that one prunes it; to '
                "hand it over, change the id in its metadata with `virsh edit`"
            )
            yield Notice("of-other-spec", text, target.name)


def _unnumbered(name: str) -> str:
    return re.sub(r"-?[0-9]+$", "", name)
