"""Carrying out one migration: move the domain, settle where it is, and verify its place."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from vmplace.capacity.crowding import lacking_memory, rivals
from vmplace.domain.adopt import fingerprint
from vmplace.domain.attached import Kind, host_resources
from vmplace.domain.read import parse_domain
from vmplace.domain.storage import relabels_files
from vmplace.domain.write import to_text
from vmplace.errors import (
    CannotMigrateError,
    DoesNotFitError,
    DuplicateError,
    InputError,
    OvertakenError,
    StaleError,
    SystemFailureError,
    UnfinishedError,
    VmplaceError,
)
from vmplace.hypervisor.comparison import same_placement
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.inventory import Guest, find_guest, list_guests
from vmplace.hypervisor.journal import Changes, JournalFile, journals_of
from vmplace.hypervisor.lock import LostLockError, check_lock
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.channel import secured, stays_inside
from vmplace.hypervisor.migration.copies import Verdict
from vmplace.hypervisor.migration.facts import read_departure
from vmplace.hypervisor.migration.job import Progress, send
from vmplace.hypervisor.migration.record import Migration
from vmplace.hypervisor.migration.settling import call_off, set_out, settle
from vmplace.hypervisor.migration.volumes import create_volume
from vmplace.hypervisor.pinning import pins_of, plan_repin
from vmplace.hypervisor.presence import look_for
from vmplace.hypervisor.steps import PreemptedError
from vmplace.hypervisor.transaction import commit, roll_back
from vmplace.model.state import HostState
from vmplace.phrases import name_list
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import Arrival, arrival_of, plan_alone, request_of
from vmplace.workflow.migrate.moveplan import (
    CrowdedOutError,
    Move,
    OpenHost,
    check_room,
    prepare_move,
)
from vmplace.workflow.migrate.storage import Fate, Target

_CHECK_SECONDS = 2  # between looks at the destination while a guest is on its way
_ROUNDS = 3  # of moving an arrived guest off the cores of another


@dataclass(frozen=True)
class Reporter:
    """How a migration tells the operator what is happening."""

    notice: Callable[[str], None]
    progress: Callable[[str, Progress | None], None]  # None when the job has ended


def carry_out(move: Move, reporter: Reporter, *, may_return: bool = True) -> None:
    """Migrate, under the locks of both hosts. After an error, the message says where it is."""
    source, destination, guest = move.source, move.destination, move.departure.guest
    ends = source.connection, destination.connection
    for connection in ends:
        check_lock(connection)
        if may_return:  # else this is the way back, and the marks are this run's
            marks.refuse_if_migrating(connection, [guest.name])
    move = with_channel(move)
    _check_unchanged(move)
    grown = _commit(destination.connection, Changes(pools=move.growth)) if move.growth else None
    made: list[Any] = []  # the volumes that were created for copies
    stored = move.departure.stored
    migration = Migration(
        name=guest.name,
        uuid=guest.uuid,
        time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        source=source.endpoint,
        destination=destination.endpoint,
        options=move.options,
        run_id=guest.run_id,
        paused=move.departure.paused,
        autostart=guest.autostart,
        fingerprint=None if stored is None else fingerprint(stored),
    )
    failure: VmplaceError | KeyboardInterrupt | None = None
    try:
        set_out(*ends, migration)
        if guest.running:
            _make_volumes(move, made)
            _send(move, migration, reporter)
        else:
            _define(move)
        migration = replace(migration, arrived=True)
        marks.save(*ends, migration)
    except PreemptedError:  # the destination's definition is someone else's, and not ours to remove
        call_off(*ends, migration)
        _tidy(move, grown, made, reporter)
        raise
    except (VmplaceError, KeyboardInterrupt) as error:
        failure = error
    try:
        verdict = settle(*ends, migration, reporter.notice)
        if verdict is Verdict.ARRIVED:
            _read_back(destination.connection, guest.uuid, move.arrival)
    except VmplaceError as error:
        causes = "\n".join(e.message for e in (failure, error) if isinstance(e, VmplaceError))
        raise UnfinishedError(
            f"{causes}\nThe next run finishes {migration}.", error.hint
        ) from error
    if verdict is Verdict.ARRIVED:
        copied = [p.store.name for p in move.passages if p.fate in (Fate.COPIED, Fate.OVERWRITES)]
        keep_off_others(
            source, destination, migration, reporter, may_return=may_return, copied=tuple(copied)
        )
    elif verdict is Verdict.STAYED:
        _tidy(move, grown, made, reporter)
    marks.forget(*ends, migration)
    if isinstance(failure, KeyboardInterrupt):
        reporter.notice(whereabouts(migration, verdict))
        raise failure
    if verdict is not Verdict.ARRIVED:
        failure = failure or OvertakenError(f"{migration} was overtaken", "run this again")
        raise failure.reworded(f"{failure.message}\n{whereabouts(migration, verdict)}.")


def with_channel(move: Move) -> Move:
    """The move with an encrypted way for a running guest. Raises InputError if there is none."""
    if move.departure.live is None:
        return move
    ends = move.source.connection, move.destination.connection
    copies = any(passage.mirrored for passage in move.passages)
    return replace(move, options=secured(*ends, move.departure.live, move.options, copies))


def _make_volumes(move: Move, made: list[Any]) -> None:
    """libvirt would write into any file that it finds, so each copy's file is created first."""
    for passage in move.passages:
        if passage.mirrored and passage.fate is Fate.COPIED and passage.pool:
            with failing(f"read the size of {passage.store.name}"):
                domain = move.source.connection.raw.lookupByUUIDString(move.departure.guest.uuid)
                size = domain.blockInfo(passage.store.target)[0]
            made.append(
                create_volume(move.destination.connection, passage.pool, passage.store, size)
            )


def _tidy(move: Move, grown: JournalFile | None, made: list[Any], reporter: Reporter) -> None:
    """Take back what was prepared on the destination for a guest that stayed."""
    try:
        guest = find_guest(move.source.connection, move.departure.guest.uuid)
        # A copy is known to be worthless only while the guest still runs on the original.
        for volume in made if guest and guest.run_id == move.departure.guest.run_id else ():
            with failing(f"delete the unfinished copy {volume.name()}"):
                volume.delete()
        if grown:
            for text in roll_back(move.destination.connection, grown, "refuse").notices:
                reporter.notice(text)
    except VmplaceError as error:
        reporter.notice(f"on {move.destination.endpoint.name}: {error.message}")


def whereabouts(migration: Migration, verdict: Verdict) -> str:
    """Where a settled migration has left its domain."""
    name, source, destination = migration.name, migration.source.name, migration.destination.name
    if verdict is Verdict.GONE:
        return (
            f'"{name}" is not on {destination} any more; anything left of it on {source} may be '
            "out of date, and does not start at boot"
        )
    return (
        f'"{name}" is {f"on {destination}" if verdict is Verdict.ARRIVED else f"still on {source}"}'
    )


def _check_unchanged(move: Move) -> None:
    """Time has passed while the operator read the plan."""
    guest = move.departure.guest
    now = find_guest(move.source.connection, guest.uuid)
    if now is None or replace(now, live_xml=None) != replace(guest, live_xml=None):
        raise StaleError(
            f'"{guest.name}" was changed by someone else just now', "run this again"
        ).about(guest.name)
    state = move.destination.state()
    if any(d.name == guest.name or d.stored.uuid == guest.uuid for d in state.domains):
        raise DuplicateError(
            f'{state.host.name} has just got a "{guest.name}"', "see who made it"
        ).about(guest.name)
    check_room(state, move.arrival)
    departure = read_departure(move.source.connection, now)
    target = Target(move.destination.connection, state.host.name)
    if tuple(checks.passages(target, departure, move.options)) != move.passages:
        raise StaleError(
            f'the disks of "{guest.name}" were changed just now', "run this again"
        ).about(guest.name)


def _send(move: Move, migration: Migration, reporter: Reporter) -> None:
    arrival, due = move.arrival, time.monotonic()

    def watch(progress: Progress) -> None:
        nonlocal due
        reporter.progress(migration.name, progress)
        if time.monotonic() >= due:
            try:
                check_lock(move.source.connection)
                check_lock(move.destination.connection)
                check_room(_ahead_of(move.destination, migration.uuid), arrival)
            except LostLockError:
                raise
            except (SystemFailureError, InputError):
                pass  # the job itself reports a lost host
            due = time.monotonic() + _CHECK_SECONDS

    parameters = {
        "destination_xml": None if arrival.live is None else to_text(arrival.live),
        "persistent_xml": None if arrival.stored is None else to_text(arrival.stored),
        "migrate_disks": [passage.store.target for passage in move.passages if passage.mirrored],
    }
    # Where libvirt takes a file for a local one, it gives the file back to its old owner once the
    # guest has left, and the destination loses it. Its check stays on wherever that could happen.
    live = parse_domain(move.departure.guest.live_xml or b"", migration.name)
    unchecked = move.options.shared_storage and not relabels_files(live)
    ends = move.source.connection, move.destination.connection
    try:
        send(*ends, migration, parameters, watch, unchecked=unchecked)
    finally:
        reporter.progress(migration.name, None)


def _ahead_of(host: OpenHost, uuid: str) -> HostState:
    """The domains that an incoming guest gives way to: all but those that set out after it."""
    guests = list_guests(host.connection)
    own = next((guest.number for guest in guests if guest.uuid == uuid), 0)
    later = [g.name for g in guests if g.uuid == uuid or (g.incoming and g.number > own)]
    return host.state(guests).without(later)


def _define(move: Move) -> None:
    """Only for a domain that it has can a remote host say whether a disk is there."""
    guest, root, connection = move.departure.guest, move.arrival.stored, move.destination.connection
    assert root is not None
    Define(guest.name, guest.uuid, None, to_text(root)).do(connection).read_back()
    for disk in (r for r in host_resources(root) if r.kind is Kind.DISK):
        if (absence := look_for(connection, disk, guest.uuid)) and absence.certain:
            raise CannotMigrateError(
                f"the disk {disk.name} {absence.reason} on {move.destination.endpoint.name}",
                "provide it there, or start the guest and pass --copy-storage",
            )


def _commit(connection: Connection, changes: Changes) -> JournalFile:
    return commit(connection, journals_of(connection.uri), "migrate", changes).entry


def _read_back(connection: Connection, uuid: str, arrival: Arrival) -> None:
    """Set whatever the guest's threads or its definition lack of the planned placement."""
    if (guest := find_guest(connection, uuid)) is None:
        return
    changes, stored = Changes(), arrival.stored
    if stored is not None and not same_placement(stored, parse_domain(guest.xml, guest.name)):
        before = guest.xml.decode() if guest.persistent else None
        changes = Changes(definitions=(Define(guest.name, uuid, before, to_text(stored)),))
    pins = pins_of(arrival.placements[0])
    if arrival.live is not None and (repin := plan_repin(connection, guest, pins)):
        changes = replace(changes, repins=(repin,))
    if changes.steps:
        _commit(connection, changes)


def keep_off_others(
    source: OpenHost,
    destination: OpenHost,
    migration: Migration,
    reporter: Reporter,
    *,
    may_return: bool = True,
    copied: tuple[str, ...] = (),
) -> None:
    """Move an arrived domain off any cores that another has taken, or else send it back.

    `copied` names the disks that this run has just copied. Only their originals may be overwritten.
    """
    name, host = migration.name, destination.endpoint.name
    for attempt in range(2 * _ROUNDS):
        guests = {guest.name: guest for guest in list_guests(destination.connection)}
        if name not in guests:
            return
        state = destination.state(list(guests.values()))
        others, placements = state.without([name]), state.by_name[name].placements
        if not (found := rivals(others, placements)):
            if nodes := lacking_memory(others, placements):
                reporter.notice(f"{nodes} of {host} is overcommitted now; see `vmplace audit`")
            return
        # Of two guests that arrived at once, the later gives way. It gets time to do that.
        if attempt % 2 == 0 and all(guests[n].number > guests[name].number > 0 for n in found):
            time.sleep(2 * _CHECK_SECONDS)
            continue
        if not _place_again(destination, guests[name], others):
            break
        reporter.notice(f'"{name}" has other cores than planned, as {name_list(found)} took those')
    clash = f'{name_list(found)} took the cores of "{name}" on {host}, which has no others for it'
    if may_return:
        reporter.notice(f"{clash}, so it goes back")
        uri = migration.options.migrate_uri  # any other kind names the destination
        options = replace(
            migration.options,
            migrate_uri=uri if stays_inside(uri) else None,
            copy_disks=copied,
            overwrite_disks=copied,
            channel=None,
        )
        try:
            carry_out(prepare_move(destination, source, name, options), reporter, may_return=False)
        except (InputError, DoesNotFitError) as error:
            clash += f", and it cannot go back: {error.message}"
        else:
            raise CrowdedOutError(f"{clash}, so it is back on {source.endpoint.name}", "make room")
    marks.forget(source.connection, destination.connection, migration)
    raise OvertakenError(clash, f"it is on {host}; `vmplace audit --fix` there proposes a cure")


def _place_again(host: OpenHost, guest: Guest, others: HostState) -> bool:
    """A running guest's memory stays on its nodes. False if those have no cores for it."""
    departure = read_departure(host.connection, guest)
    request = request_of(departure, host.host)
    assert request.current is not None
    cells = request.current.cells
    nodes = request.current.memory_nodes if guest.running else request.constraints.nodes
    try:
        plan = plan_alone(others, request.changed(nodes=nodes))
        plan = replace(plan, vms=(replace(plan.vms[0], request=request),))
        arrival = arrival_of(departure, host.host, others, plan)
    except (InputError, DoesNotFitError):
        return False
    if guest.running and [c.nodes for c in arrival.placements[0].cells] != [c.nodes for c in cells]:
        return False
    _read_back(host.connection, guest.uuid, arrival)
    return True
