"""Finding the migrations that did not finish, whoever began them. No host is changed here."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from vmplace.errors import SystemFailureError
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.history import folder_of
from vmplace.hypervisor.identity import id_of
from vmplace.hypervisor.migration.marks import Mark, marks_on
from vmplace.hypervisor.migration.record import Endpoint, Migration, unfinished_migrations


def find_unfinished(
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
            marks = marks_on(connection)
        for mark in marks:
            uuid = mark.migration.uuid
            if uuid in own and _is_same(own[uuid], mark.migration):
                found[uuid] = own[uuid]
            elif between := next(_between(mark, end, known), None):
                found[uuid] = between
    return list(found.values())


def _touches(migration: Migration, ends: Collection[Endpoint]) -> bool:
    own = folder_of(migration.source.uri), folder_of(migration.destination.uri)
    return any(folder_of(end.uri) in own for end in ends)


def _between(mark: Mark, here: Endpoint, ends: Collection[Endpoint]) -> Iterator[Migration]:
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


def still_unfinished(
    source: Connection, destination: Connection, found: Migration
) -> Migration | None:
    """The migration as it stands now that both hosts are locked, or None if it has been finished.

    A record without the hosts' ids is from a release that left no marks, so it alone decides.
    """
    ids = id_of(source), id_of(destination)
    own = [m for m in unfinished_migrations() if m.uuid == found.uuid]
    marked = [
        mark.migration
        for end, connection in (("source", source), ("destination", destination))
        for mark in marks_on(connection)
        if (mark.end, mark.migration.uuid) == (end, found.uuid)
        and (mark.migration.source.id, mark.migration.destination.id) == ids
    ]
    if not marked:
        return next((m for m in own if not m.source.id and m.source == found.source), None)
    arrived = any(m.arrived for m in (*marked, *own) if _is_same(m, marked[0]))
    return replace(marked[0], source=found.source, destination=found.destination, arrived=arrived)


def forget_own(finished: Migration) -> None:
    """Remove this user's record of a migration that another run has finished, if there is one."""
    if any(m.uuid == finished.uuid and _is_same(m, finished) for m in unfinished_migrations()):
        finished.forget()


def _is_same(one: Migration, other: Migration) -> bool:
    return (one.time, one.source.id, one.run_id) == (other.time, other.source.id, other.run_id)
