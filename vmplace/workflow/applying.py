"""From a plan and a connection to the changes that make the one true of the other."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lxml import etree

from vmplace.capacity.cpus import share_a_core
from vmplace.domain.read import read_domain
from vmplace.domain.startable import check_startable
from vmplace.domain.write import place_domain, to_text
from vmplace.errors import InputError
from vmplace.host.abilities import with_abilities
from vmplace.host.bootargs import kernel_words
from vmplace.host.model import Host
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.definitions import Define, Start
from vmplace.hypervisor.inventory import Guest, list_guests, live_domain, read_host
from vmplace.hypervisor.journal import Changes, Journals
from vmplace.hypervisor.pinning import Repin, pins_of, plan_repin
from vmplace.hypervisor.steps import Step
from vmplace.hypervisor.transaction import Outcome, commit
from vmplace.inventory.domains import from_guest
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.tuning.cmdline import kernel_cmdline
from vmplace.workflow import hugepages, refusals
from vmplace.workflow.definitions import domain_trees
from vmplace.xmlparse import Element


@dataclass(frozen=True)
class ApplyOptions:
    """What apply may do besides storing definitions."""

    live: bool = False  # repin running guests
    start: bool = False  # start new guests
    allocate_hugepages: bool = False
    legacy_cmdline: bool | None = None  # for the kernel arguments it shows; None is by the kernel


@dataclass(frozen=True)
class Proposal:
    """What applying a plan would do, and what it would leave for later."""

    plan: Plan
    changes: Changes
    waiting: Mapping[str, tuple[str, ...]]  # what each running guest gets only at its next start
    boot_arguments: tuple[str, ...]  # those that the plan wants and the running kernel lacks
    notices: tuple[str, ...]
    others: tuple[Placement, ...]  # what the other domains held


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class _Target:
    """A VM of the plan, as it is to be."""

    vm: PlannedVm
    guest: Guest | None  # as it is now
    root: Element
    placement: Placement
    define: Define | None
    new: bool  # made by vmplace or by this apply, so that --start starts it


def propose(connection: Connection, plan: Plan, options: ApplyOptions) -> Proposal:
    """Check a plan against the connection, and work out the changes. Nothing is changed."""
    host = read_host(connection)
    refusals.check_host(plan, host, connection.uri)
    plan = replace(plan, host=with_abilities(plan.host, host))
    guests = list_guests(connection)
    targets = _targets(plan, guests, options)
    refusals.check_others(plan, guests)
    running = {guest.name: live_domain(guest).placement for guest in guests if guest.running}
    starting = [t for t in targets if options.start and t.new and t.vm.name not in running]
    for guest in filter(None, (target.guest for target in starting)):
        refusals.check_no_image(guest)
    growth = hugepages.pool_growth(plan, host, [*running.values()], [t.placement for t in starting])
    if not options.allocate_hugepages:
        hugepages.refuse_short_pools(growth)
    hugepages.check_host_share(plan, host, [*running.values()], growth)
    doubts = check_startable(
        host,
        [read_domain(t.root, t.vm.name) for t in targets if t.define or t in starting],
        {t.vm.name for t in starting},
        [live_domain(guest) for guest in guests if guest.running],
    )
    live = [(t, running[t.vm.name]) for t in targets if t.vm.name in running]
    repins = {t.vm.name: _repin(connection, t, now) for t, now in live if options.live}
    waiting = {
        t.vm.name: tuple(_waiting(t, now, repins.get(t.vm.name), options)) for t, now in live
    }
    staying = [now for target, now in live if not (options.live and _same_vcpus(target, now))]
    not_started = (
        f'--start leaves "{t.vm.name}" off, as vmplace did not create it; use `virsh start`'
        for t in targets
        if options.start and not t.new and t.vm.name not in running
    )
    return Proposal(
        plan=plan,
        changes=Changes(
            pools=tuple(growth),
            definitions=tuple(target.define for target in targets if target.define),
            repins=tuple(filter(None, repins.values())),
            starts=tuple(Start(t.vm.name, t.root.findtext("uuid", "")) for t in starting),
        ),
        waiting={name: parts for name, parts in waiting.items() if parts},
        boot_arguments=_boot_arguments(plan, host, options.legacy_cmdline),
        notices=(*_overlaps(plan, staying), *_left_behind(plan, guests), *not_started, *doubts),
        others=tuple(refusals.taken_on(guests, plan)),
    )


def carry_out(
    connection: Connection,
    journals: Journals,
    proposal: Proposal,
    progress: Callable[[Step], None] = lambda _: None,
) -> Outcome:
    """Make the changes, all or none, under the lock that was held while they were proposed."""

    def verify() -> None:
        refusals.check_newcomers(proposal.plan, list_guests(connection), proposal.others)

    return commit(connection, journals, "apply", proposal.changes, verify=verify, progress=progress)


def _targets(plan: Plan, guests: Sequence[Guest], options: ApplyOptions) -> list[_Target]:
    by_name = {guest.name: guest for guest in guests}
    absent = tuple(vm for vm in plan.vms if vm.name not in by_name)
    for vm in absent:
        refusals.check_absent(vm)
    trees = domain_trees(replace(plan, vms=absent), None)
    uuids = {guest.uuid: guest.name for guest in guests}
    return [
        _new(vm, trees[vm.name], uuids) if vm.name in trees else _old(vm, plan, by_name, options)
        for vm in plan.vms
    ]


def _new(vm: PlannedVm, root: Element, uuids: dict[str, str]) -> _Target:
    """It gets its UUID here, so that the journal can name it before it exists."""
    element = root.find("uuid")
    if element is None:
        element, name = etree.Element("uuid"), next(root.iterfind("name"))
        element.tail = name.tail
        name.addnext(element)
    try:
        given = "".join((element.text or "").split())
        element.text = str(uuid.UUID(given) if given else uuid.uuid4())
    except ValueError as error:
        raise InputError(f'the UUID of "{vm.name}" is not valid', "remove its <uuid>") from error
    domain = read_domain(root, vm.name)
    refusals.check_unmanaged(domain)
    refusals.check_uuid(vm.name, element.text, uuids)
    uuids[element.text] = vm.name
    define = Define(vm.name, element.text, None, to_text(root))
    return _Target(vm, None, root, domain.placement, define, new=True)


def _old(vm: PlannedVm, plan: Plan, guests: Mapping[str, Guest], options: ApplyOptions) -> _Target:
    """It starts from libvirt's own definition even if a file was named: a dump lacks secrets."""
    guest = guests[vm.name]
    found = from_guest(guest)
    refusals.check_ours(vm, found)
    root = place_domain(found.root, vm, plan)
    define = None
    if to_text(root) != to_text(found.root):
        refusals.check_unchanged(vm, found)
        refusals.check_no_image(guest)
        if guest.persistent:
            define = Define(vm.name, guest.uuid, guest.xml.decode(), to_text(root))
        elif not options.live:
            raise InputError(
                f'"{vm.name}" is transient: it has no stored definition to change',
                "pass --live to repin it as it runs, or make it persistent with virsh define",
            )
    placement = read_domain(root, vm.name).placement
    return _Target(vm, guest, root, placement, define, found.existing.stored.created)


def _same_vcpus(target: _Target, now: Placement) -> bool:
    return len(now.pins) == len(target.placement.pins)


def _repin(connection: Connection, target: _Target, now: Placement) -> Repin | None:
    if target.guest is None or not _same_vcpus(target, now):
        return None
    # libvirt moves memory through the guest's cgroup, which only the system's daemon has.
    movable = (
        connection.uri.partition("?")[0].endswith("/system")
        and not now.guest_numa
        and (now.cells[0].mode, now.cells[0].page_kib) == ("restrictive", None)
    )
    return plan_repin(connection, target.guest, pins_of(target.placement, memory=movable))


def _waiting(
    target: _Target, now: Placement, repin: Repin | None, options: ApplyOptions
) -> Iterator[str]:
    """What of the plan a running guest does not get until it is next started, memory first."""
    wanted = target.placement
    if repin and repin.after.nodes:
        now = replace(now, cells=(replace(now.cells[0], nodes=repin.after.nodes),))
    if [(c.nodes, c.mode) for c in now.cells] != [(c.nodes, c.mode) for c in wanted.cells]:
        yield "memory binding"
    if {c.page_kib for c in now.cells} != {c.page_kib for c in wanted.cells}:
        yield "page size"
    if target.guest and live_domain(target.guest).memfd != read_domain(target.root, now.name).memfd:
        yield "memory source"
    if now.memory_kib != wanted.memory_kib:
        yield "memory size"
    if not _same_vcpus(target, now):
        yield "vCPU count"
    pins, present = pins_of(wanted).parts(), pins_of(now).parts()
    moved = options.live and _same_vcpus(target, now)
    if pins != present and (not moved or wanted.automatic):
        yield "pins" if options.live else "pins (--live sets them now)"
    if now.iothreads.keys() != wanted.iothreads.keys():
        yield "I/O threads"
    if (now.topology, now.guest_numa) != (wanted.topology, wanted.guest_numa):
        yield "guest topology"
    if (now.realtime_vcpus, now.shares) != (wanted.realtime_vcpus, wanted.shares):
        yield "scheduling"


def _boot_arguments(plan: Plan, host: Host, legacy: bool | None) -> tuple[str, ...]:
    wanted, present = kernel_cmdline(plan, legacy=legacy).split(), kernel_words(host.cmdline or "")
    return () if set(wanted) <= set(present) else tuple(wanted)


def _left_behind(plan: Plan, guests: Sequence[Guest]) -> Iterator[str]:
    """The VMs of a row whose count was lowered, or that was numbered only now."""
    planned = {vm.name for vm in plan.vms}
    rows = {_unnumbered(vm.name) for vm in plan.vms if not vm.request.domain}
    alike = (g for g in guests if g.name not in planned and _unnumbered(g.name) in rows)
    if left := [guest.name for guest in alike if from_guest(guest).existing.stored.created]:
        yield (
            f"made by vmplace earlier, and not in this plan: {', '.join(left)}; apply removes no "
            "domain, so each holds its CPUs and memory until you `virsh undefine` it"
        )


def _unnumbered(name: str) -> str:
    return re.sub(r"-?[0-9]+$", "", name)


def _overlaps(plan: Plan, staying: Sequence[Placement]) -> Iterator[str]:
    for now in staying:
        others = (vm for vm in plan.vms if vm.name != now.name)
        for vm in (vm for vm in others if share_a_core(plan.host, vm.placement, now)):
            yield f'"{now.name}" runs on cores of "{vm.name}" until it is repinned or restarted'
