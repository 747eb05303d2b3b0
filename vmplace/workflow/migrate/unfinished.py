"""Finding and finishing the migrations that were interrupted, whoever began them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from vmplace.errors import SystemFailureError, VmplaceError
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.history import folder_of
from vmplace.hypervisor.identity import id_of
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.copies import Verdict
from vmplace.hypervisor.migration.onecopy import keep_one_copy
from vmplace.hypervisor.migration.record import Endpoint, Link, Migration, unfinished_migrations
from vmplace.notice import Notice
from vmplace.workflow.migrate.hosts import Hosts
from vmplace.workflow.migrate.migrating import keep_off_others, whereabouts
from vmplace.workflow.migrate.transfer import CrowdedOutError
from vmplace.workflow.migrate.way import give_back, undo_preparation
from vmplace.workflow.operator import Operator


def finish_earlier(
    asked: Collection[Endpoint],
    known: Collection[Endpoint],
    names: Collection[str] | None,
    operator: Operator,
    dry_run: bool,
) -> bool:
    """Finish the interrupted migrations that touch the `asked` hosts, or that are of `names`.

    One that cannot be finished is an error if its domain is among `names` (None is all), and
    else a notice. Returns whether there were any.
    """
    found = _find_unfinished(asked, known, names or ())
    with Hosts(operator) as hosts:
        for migration in found:
            if dry_run:
                text = f"{migration} has not finished; a real run would wait for it, or finish it"
                operator.notice(Notice("unfinished", text, migration.name))
                continue
            try:
                _finish(hosts, migration, min(end.timeout for end in asked))
            except CrowdedOutError as error:
                operator.notice(error.as_notice(error.message))
            except VmplaceError as error:
                if names is None or migration.name in names:
                    raise
                text = f"{migration} could not be finished: {error.message}"
                operator.notice(error.as_notice(text))
    return bool(found)


def _finish(hosts: Hosts, found: Migration, timeout: int) -> None:
    source, destination = (replace(e, timeout=timeout) for e in (found.source, found.destination))
    operator = hosts.operator
    with hosts.route(source, destination) as route:
        # A run that was still at work has ended by now, as it held the locks.
        if (migration := _still_unfinished(route.link, found)) is None:
            if any(m.uuid == found.uuid and _is_same(m, found) for m in unfinished_migrations()):
                found.forget()
            return
        text = f"{migration}, begun at {migration.time}, did not finish"
        operator.notice(Notice("unfinished", text, migration.name))
        operator.ask(f"Keep the copy of {migration.name} that ran last, and remove the other?")
        verdict = keep_one_copy(route.link, migration, operator.notice)
        if verdict is Verdict.ARRIVED:
            keep_off_others(route, migration, hosts)
            give_back(route.source, operator)
        elif not undo_preparation(route.link.destination, migration, operator):
            give_back(route.destination, operator)  # another admin has the journal, if there is one
        marks.forget(route.link, migration)
        operator.say(f"finished it: {whereabouts(migration, verdict)}")


def _find_unfinished(
    asked: Collection[Endpoint], known: Collection[Endpoint], names: Collection[str]
) -> list[Migration]:
    """The migrations that touch the `asked` hosts, and this user's of `names` on the `known` ones.

    Another user's migration is given with this user's endpoints. It is left out if its other host
    is not among the `known`.
    """
    own = {migration.uuid: migration for migration in unfinished_migrations()}
    found = {m.uuid: m for m in own.values() if _touches(m, known if m.name in names else asked)}
    for end in asked:
        with connect(end.uri, timeout=end.timeout) as connection:
            marked = marks.marks_on(connection)
        for mark in marked:
            uuid = mark.migration.uuid
            if uuid in own and _is_same(own[uuid], mark.migration):
                found[uuid] = own[uuid]
            elif between := next(_between(mark, end, known), None):
                found[uuid] = between
    return list(found.values())


def _touches(migration: Migration, ends: Collection[Endpoint]) -> bool:
    own = folder_of(migration.source.uri), folder_of(migration.destination.uri)
    return any(folder_of(end.uri) in own for end in ends)


def _between(mark: marks.Mark, here: Endpoint, ends: Collection[Endpoint]) -> Iterator[Migration]:
    """The marked migration between `here` and each of `ends` that is its other host."""
    migration = mark.migration
    other = migration.destination if mark.end == "source" else migration.source
    for end in sorted((end for end in ends if end != here), key=lambda e: e.name != other.name):
        if _id_at(end) == other.id:
            source, destination = (here, end) if mark.end == "source" else (end, here)
            yield replace(migration, source=source, destination=destination)


def _id_at(end: Endpoint) -> str | None:
    with suppress(SystemFailureError), connect(end.uri, timeout=end.timeout) as connection:
        return id_of(connection)
    return None


def _still_unfinished(link: Link, found: Migration) -> Migration | None:
    """The migration as it stands now that both hosts are locked, or None if it has been finished.

    A record without the hosts' ids is from a release that left no marks, so it alone decides.
    """
    ids = tuple(map(id_of, link))
    own = [m for m in unfinished_migrations() if m.uuid == found.uuid]
    marked = [
        mark.migration
        for end, connection in link._asdict().items()
        for mark in marks.marks_on(connection)
        if (mark.end, mark.migration.uuid) == (end, found.uuid)
        and (mark.migration.source.id, mark.migration.destination.id) == ids
    ]
    if not marked:
        return next((m for m in own if not m.source.id and m.source == found.source), None)
    arrived = any(m.arrived for m in (*marked, *own) if _is_same(m, marked[0]))
    return replace(marked[0], source=found.source, destination=found.destination, arrived=arrived)


def _is_same(one: Migration, other: Migration) -> bool:
    return (one.time, one.source.id, one.run_id) == (other.time, other.source.id, other.run_id)
