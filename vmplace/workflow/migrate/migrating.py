"""Carrying out one migration: move the domain, keep one copy of it, and verify its place."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vmplace.arithmetic import grouped
from vmplace.capacity.crowding import lacking_memory, rivals
from vmplace.domain.adopt import fingerprint
from vmplace.domain.attached import Kind, host_resources
from vmplace.domain.read import parse_domain
from vmplace.domain.storage import relabels_files
from vmplace.domain.write import to_text
from vmplace.errors import (
    CannotMigrateError,
    DoesNotFitError,
    InputError,
    OvertakenError,
    StaleError,
    SystemFailureError,
    UnfinishedError,
    VmplaceError,
)
from vmplace.hypervisor.comparison import same_placement
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.history import utc_now
from vmplace.hypervisor.inventory import Guest, acting_on, find_guest
from vmplace.hypervisor.journal import Changes, journals_of
from vmplace.hypervisor.lock import LostLockError, check_lock
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.channel import needs_channel, secured, stays_inside
from vmplace.hypervisor.migration.copies import Verdict
from vmplace.hypervisor.migration.facts import read_departure
from vmplace.hypervisor.migration.job import send
from vmplace.hypervisor.migration.onecopy import call_off, keep_one_copy, set_out
from vmplace.hypervisor.migration.record import Migration
from vmplace.hypervisor.migration.volumes import Storage, create_volume
from vmplace.hypervisor.pinning import pins_of, plan_repin
from vmplace.hypervisor.presence import look_for
from vmplace.hypervisor.steps import PreemptedError
from vmplace.hypervisor.transaction import commit
from vmplace.inventory.source import RawInventory
from vmplace.model.migration import MigrationOptions, Progress
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.workflow.migrate import checks
from vmplace.workflow.migrate.arrival import (
    Arrival,
    arrival_of,
    plan_alone,
    request_for,
    with_stored_intent,
)
from vmplace.workflow.migrate.hosts import Hosts, OpenHost, Route
from vmplace.workflow.migrate.landing import LOOK_SECONDS, Arrived, Landing
from vmplace.workflow.migrate.order import Order, Trip
from vmplace.workflow.migrate.schedule import make_schedule
from vmplace.workflow.migrate.storage import Fate, Target
from vmplace.workflow.migrate.transfer import (
    CrowdedOutError,
    Transfer,
    check_room,
    plan_transfer,
)
from vmplace.workflow.migrate.way import COMMAND, prepare, undo_preparation
from vmplace.workflow.operator import Operator

_WRITTEN = (Fate.COPIED, Fate.OVERWRITES)
_ROUNDS = 3  # of moving an arrived guest off the cores of another


def with_channels(transfers: Sequence[Transfer], hosts: Hosts) -> list[Transfer]:
    """The migrations, each with an encrypted way to its destination. Raises if one has none."""
    found: dict[Route, MigrationOptions] = {}
    running = grouped((one for one in transfers if one.starting), lambda one: one.route)
    for route, (first, *others) in running.items():
        if needs_channel(first.options):
            copies = any(one.copies_disks for one in (first, *others))
            with hosts.route(route.source.endpoint, route.destination.endpoint):
                found[route] = secured(route.link, first.departure.root, first.options, copies)
    return [replace(one, options=found.get(one.route, one.options)) for one in transfers]


def carry_out(
    move: Transfer, landing: Landing, hosts: Hosts, *, last: bool = True, may_return: bool = True
) -> None:
    """Migrate, under the locks of both hosts. After an error, the message says where it is.

    After the `last` of a series, the destination is always read again to verify its place.
    """
    link, guest, operator = move.route.link, move.departure.guest, hosts.operator
    for connection in link:
        check_lock(connection)
        if may_return:  # else this is the way back, and the marks are this run's
            marks.refuse_if_migrating(connection, [guest.name])
    # A copy that someone has just defined there must not be taken for this run's, and removed.
    landing.look(now=landing.needs_way(move) or bool(find_guest(link.destination, guest.uuid)))
    move = _checked_again(move, landing)
    changes = landing.preparation(move)
    made: list[Any] = []  # the volumes that were created for copies
    migration = _record_of(move)
    failure: VmplaceError | KeyboardInterrupt | None = None
    try:
        set_out(link, migration)
        prepare(link.destination, migration, changes)
        if guest.running:
            _make_volumes(move, made)
            _send(move, migration, landing, operator)
        else:
            _define(move)
        migration = replace(migration, arrived=True)
        marks.save(link, migration)
    except PreemptedError:  # the destination's definition is someone else's, and not ours to remove
        _tidy(move, migration, made, operator)
        call_off(link, migration)
        raise
    except (VmplaceError, KeyboardInterrupt) as error:
        failure = error
    try:
        verdict = keep_one_copy(link, migration, operator.notice)
        if verdict is Verdict.ARRIVED:
            _read_back(link.destination, guest.uuid, move.arrival)
    except VmplaceError as error:
        causes = "\n".join(e.message for e in (failure, error) if isinstance(e, VmplaceError))
        raise UnfinishedError(
            f"{causes}\nThe next run finishes {migration}.", error.hint
        ) from error
    if verdict is Verdict.ARRIVED:
        landing.note_arrival(Arrived(migration, move))
        if landing.look(now=last or failure is not None):
            verify_latest(landing, hosts, may_return=may_return)
    elif verdict is Verdict.STAYED:
        _tidy(move, migration, made, operator)
    marks.forget(link, migration)
    _raise_unless_arrived(migration, verdict, failure, operator)


def _record_of(move: Transfer) -> Migration:
    (source, destination), guest = move.route, move.departure.guest
    stored = move.departure.stored
    return Migration(
        name=guest.name,
        uuid=guest.uuid,
        time=utc_now(),
        source=source.endpoint,
        destination=destination.endpoint,
        options=move.options,
        run_id=guest.run_id,
        paused=move.departure.paused,
        autostart=guest.autostart,
        fingerprint=None if stored is None else fingerprint(stored),
    )


def _raise_unless_arrived(
    migration: Migration,
    verdict: Verdict,
    failure: VmplaceError | KeyboardInterrupt | None,
    operator: Operator,
) -> None:
    """End the run after Ctrl-C, and fail if the domain has not arrived, saying where it is."""
    if isinstance(failure, KeyboardInterrupt):
        operator.notice(Notice("interrupted", whereabouts(migration, verdict), migration.name))
        raise failure
    if verdict is not Verdict.ARRIVED:
        failure = failure or OvertakenError(f"{migration} was overtaken", "run this again")
        raise failure.reworded(f"{failure.message}\n{whereabouts(migration, verdict)}.")


def _make_volumes(move: Transfer, made: list[Any]) -> None:
    """Create the file of each copied disk, as libvirt would write into any file that it finds."""
    link, uuid = move.route.link, move.departure.guest.uuid
    for passage in move.passages:
        if passage.mirrored and passage.fate is Fate.COPIED and passage.pool:
            with acting_on(link.source, uuid, f"read the size of {passage.store.name}") as domain:
                size = domain.blockInfo(passage.store.target)[0]
            made.append(create_volume(link.destination, passage.pool, passage.store, size))


def _tidy(move: Transfer, migration: Migration, made: list[Any], operator: Operator) -> None:
    """Take back what was prepared on the destination for a guest that stayed."""
    try:
        guest = find_guest(move.route.link.source, move.departure.guest.uuid)
        # A copy is known to be worthless only while the guest still runs on the original.
        for volume in made if guest and guest.run_id == move.departure.guest.run_id else ():
            with failing(f"delete the unfinished copy {volume.name()}"):
                volume.delete()
        undo_preparation(move.route.link.destination, migration, operator)
    except VmplaceError as error:
        host = move.route.destination.endpoint.name
        operator.notice(error.as_notice(f"on {host}: {error.message}"))


def whereabouts(migration: Migration, verdict: Verdict) -> str:
    """Where a finished migration has left its domain."""
    name, source, destination = migration.name, migration.source.name, migration.destination.name
    if verdict is Verdict.GONE:
        return (
            f'"{name}" is not on {destination} any more; anything left of it on {source} may be '
            "out of date, and does not start at boot"
        )
    return (
        f'"{name}" is {f"on {destination}" if verdict is Verdict.ARRIVED else f"still on {source}"}'
    )


def _checked_again(move: Transfer, landing: Landing) -> Transfer:
    """The migration as things are now. Raises if they have changed since the operator agreed."""
    guest, link = move.departure.guest, move.route.link
    now = find_guest(link.source, guest.uuid)
    changed = StaleError(f'"{guest.name}" was changed by someone else just now', "run this again")
    if now is None or replace(now, live_xml=None) != replace(guest, live_xml=None):
        raise changed.about(guest.name)
    source, state, target = move.route.source, landing.state_for(move), landing.target
    storage = source.storage
    if any(passage.fate in _WRITTEN for passage in move.passages):  # so nothing may be out of date
        storage, target = Storage(link.source), Target(link.destination, target.name)
    departure = read_departure(link.source, now, storage)
    obstacles = itertools.chain(
        checks.on_source(departure, source.host, move.options),
        checks.on_destination(target, state, departure, move.options),
    )
    if obstacle := next(obstacles, None):
        raise obstacle.error(guest.name)
    again = plan_transfer(move.route, departure, target, state, move.arrival.plan, move.options)
    if again.passages != move.passages:
        raise changed.about(guest.name)
    return again


def _send(move: Transfer, migration: Migration, landing: Landing, operator: Operator) -> None:
    arrival, due = move.arrival, time.monotonic()

    def watch(progress: Progress) -> None:
        nonlocal due
        operator.show(progress)
        if time.monotonic() >= due:
            try:
                for connection in move.route.link:
                    check_lock(connection)
                if landing.look():
                    check_room(_ahead_of(landing.raw, migration.uuid), arrival)
            except LostLockError:
                raise
            except (SystemFailureError, InputError):
                pass  # the job itself reports a lost host
            due = time.monotonic() + LOOK_SECONDS

    parameters = {
        "destination_xml": None if arrival.live is None else to_text(arrival.live),
        "persistent_xml": None if arrival.stored is None else to_text(arrival.stored),
        "migrate_disks": [passage.store.target for passage in move.passages if passage.mirrored],
    }
    # Where libvirt takes a file for a local one, it gives the file back to its old owner once the
    # guest has left, and the destination loses it. Its check stays on wherever that could happen.
    live = parse_domain(move.departure.guest.live_xml or b"", migration.name)
    unchecked = move.options.shared_storage and not relabels_files(live)
    try:
        send(
            move.route.link, migration, parameters, libvirt().VIR_MIGRATE_UNSAFE * unchecked, watch
        )
    finally:
        operator.show(Progress(migration.name))


def _ahead_of(found: RawInventory, uuid: str) -> HostState:
    """The domains that an incoming guest gives way to: all but those that set out after it."""
    guests = found.guests.values()
    own = next((guest.number for guest in guests if guest.uuid == uuid), 0)
    later = [g.name for g in guests if g.uuid == uuid or (g.incoming and g.number > own)]
    return found.state.without(later)


def _define(move: Transfer) -> None:
    """Define a stopped domain, and look for its disks, which a remote host can do only then."""
    guest, root, connection = move.departure.guest, move.arrival.stored, move.route.link.destination
    assert root is not None
    Define(guest.name, guest.uuid, None, to_text(root)).do(connection).read_back()
    for disk in (r for r in host_resources(root) if r.kind is Kind.DISK):
        if (absence := look_for(connection, disk, guest.uuid)) and absence.certain:
            raise CannotMigrateError(
                f"the disk {disk.name} {absence.reason} on {move.route.destination.endpoint.name}",
                "provide it there, or start the guest and pass --copy-storage",
            )


def _read_back(connection: Connection, uuid: str, arrival: Arrival) -> None:
    """Set whatever the guest's threads or its definition lack of the planned placement."""
    if (guest := find_guest(connection, uuid)) is None:
        return
    changes, stored = Changes(), arrival.stored
    if stored is not None and not same_placement(stored, guest.definition()):
        changes = Changes(definitions=(Define.over(guest, stored),))
    pins = pins_of(arrival.placements[0])
    if arrival.live is not None and (repin := plan_repin(connection, guest, pins)):
        changes = replace(changes, repins=(repin,))
    if changes.steps:
        commit(connection, journals_of(connection), COMMAND, changes)


def verify_latest(landing: Landing, hosts: Hosts, *, may_return: bool = True) -> None:
    """See that no other domain has taken the cores of the latest guest that is not verified."""
    migration, move = landing.unverified.pop()
    copied = tuple(way.store.name for way in move.passages if way.fate in _WRITTEN)
    try:
        keep_off_others(move.route, migration, hosts, may_return=may_return, copied=copied)
    except CrowdedOutError:
        del landing.arrived[move.name]
        raise


def keep_off_others(
    route: Route,
    migration: Migration,
    hosts: Hosts,
    *,
    may_return: bool = True,
    copied: tuple[str, ...] = (),
) -> None:
    """Move an arrived domain off any cores that another has taken, or else send it back.

    `copied` names the disks that this run has just copied. Only their originals may be overwritten.
    """
    (source, destination), notice = route, hosts.operator.notice
    name, host = migration.name, destination.endpoint.name
    for attempt in range(2 * _ROUNDS):
        now = destination.read()
        guests, state = now.guests, now.state
        if name not in guests:
            return
        others, placements = state.without([name]), state.by_name[name].placements
        if not (found := rivals(others, placements)):
            if nodes := lacking_memory(others, placements):
                text = f"{nodes} of {host} is overcommitted now; see `vmplace audit`"
                notice(Notice("overcommitted", text, host))
            return
        # Of two guests that arrived at once, the later gives way. It gets time to do that.
        if attempt % 2 == 0 and all(guests[n].number > guests[name].number > 0 for n in found):
            time.sleep(2 * LOOK_SECONDS)
            continue
        if not _place_again(destination, guests[name], others):
            break
        text = f'"{name}" has other cores than planned, as {name_list(found)} took those'
        notice(Notice("placed-again", text, name, *found))
    clash = f'{name_list(found)} took the cores of "{name}" on {host}, which has no others for it'
    if may_return:
        notice(Notice("goes-back", f"{clash}, so it goes back", name, *found))
        uri = migration.options.migrate_uri  # any other kind names the destination
        options = replace(
            migration.options,
            migrate_uri=uri if stays_inside(uri) else None,
            copy_disks=copied,
            overwrite_disks=copied,
            channel=None,
        )
        try:
            _send_back(route, name, options, hosts)
        except (InputError, DoesNotFitError) as error:
            clash += f", and it cannot go back: {error.message}"
        else:
            raise CrowdedOutError(f"{clash}, so it is back on {source.endpoint.name}", "make room")
    marks.forget(route.link, migration)
    raise OvertakenError(clash, f"it is on {host}; `vmplace audit --fix` there proposes a cure")


def _send_back(route: Route, name: str, options: MigrationOptions, hosts: Hosts) -> None:
    home, here = route.source.endpoint, route.destination.endpoint
    trip = Trip({home.name: home, here.name: here}, here.name, home.name, name, going_back=True)
    schedule = make_schedule(hosts, trip, Order(options))
    (transfer,) = with_channels(schedule.transfers, hosts)
    carry_out(transfer, schedule.landings[home.name], hosts, may_return=False)


def _place_again(host: OpenHost, guest: Guest, others: HostState) -> bool:
    """Give an arrived domain other cores, if there are any. A running guest keeps its nodes."""
    departure = read_departure(host.connection, guest, host.storage)
    request = request_for(with_stored_intent(departure), host.host)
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
