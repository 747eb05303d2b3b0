"""The steps before and after the job, which leave a domain on exactly one host.

`keep_one_copy` goes by what the hosts show, so it serves after success, failure and a kill alike.
It may itself be interrupted and run again. No disk, NVRAM or TPM state is deleted.
"""

import shlex
import time
from collections.abc import Callable
from dataclasses import replace

from vmplace.domain.adopt import fingerprint
from vmplace.errors import SystemFailureError, UnfinishedError
from vmplace.files import write_files
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.definitions import undefine
from vmplace.hypervisor.inventory import find_guest
from vmplace.hypervisor.lifetime import set_autostart
from vmplace.hypervisor.lock import check_lock
from vmplace.hypervisor.migration import marks
from vmplace.hypervisor.migration.copies import Copy, Verdict, judge, observe
from vmplace.hypervisor.migration.job import post_copy_obstacle, resume_post_copy
from vmplace.hypervisor.migration.record import Link, Migration, folder
from vmplace.notice import Notice

WAIT_SECONDS = 60  # for libvirt to end a job that has lost its client


def set_out(link: Link, migration: Migration) -> None:
    """Write the records, and see that a boot of the source starts no second copy."""
    marks.keep_policy(link.source, migration.uuid)
    marks.save(link, migration)
    _set_autostart(link.source, migration, False)


def call_off(link: Link, migration: Migration) -> None:
    """Undo `set_out`, where nothing else has been done."""
    _set_autostart(link.source, migration, True)
    marks.forget(link, migration)


def keep_one_copy(link: Link, migration: Migration, notice: Callable[[Notice], None]) -> Verdict:
    """Keep the copy that counts, and remove the other. Returns ARRIVED, STAYED or GONE."""
    verdict, here, there = _wait(link, migration, notice)
    for connection in link:
        check_lock(connection)
    if verdict is Verdict.ARRIVED:
        if not migration.arrived:
            marks.save(link, replace(migration, arrived=True))
        marks.note_arrival(link, migration)
        if here in (Copy.HELD, Copy.PAUSED):
            with failing(f'end the paused copy of "{migration.name}" on {migration.source.name}'):
                link.source.raw.lookupByUUIDString(migration.uuid).destroy()
        _undefine(link.source, migration, notice)
        _set_autostart(link.destination, migration, True)
    elif verdict is Verdict.STAYED:
        if there is Copy.STOPPED:
            _undefine(link.destination, migration, None)
        if here is Copy.HELD:
            with failing(f'resume "{migration.name}" on {migration.source.name}'):
                link.source.raw.lookupByUUIDString(migration.uuid).resume()
        _set_autostart(link.source, migration, True)
    elif verdict is not Verdict.GONE:
        raise _undecided(migration, verdict, here, there)
    return verdict


def _wait(
    link: Link, migration: Migration, notice: Callable[[Notice], None]
) -> tuple[Verdict, Copy, Copy]:
    """Wait for a verdict. Two readings in a row must agree, as the hosts are read one by one."""
    deadline, last, resumed = time.monotonic() + WAIT_SECONDS, None, False
    while True:
        here = observe(link.source, migration, source=True)
        there = observe(link.destination, migration, source=False)
        verdict, late = judge(migration, here, there), time.monotonic() > deadline
        if (here, there) != last:
            last = here, there
        elif verdict is Verdict.SPLIT and not resumed:
            if obstacle := post_copy_obstacle(link):
                raise UnfinishedError(
                    f"{migration} broke off in post-copy, and cannot be resumed: {obstacle}",
                    "destroy neither copy. Upgrade libvirt, which keeps its guests, and run this "
                    "again",
                )
            text = f'resuming the post-copy migration of "{migration.name}"'
            notice(Notice("post-copy-resumed", text, migration.name))
            resumed = True
            try:
                resume_post_copy(link, migration)
            except SystemFailureError as error:
                notice(error.as_notice(error.message))
        elif verdict is not Verdict.UNDER_WAY or late:
            return verdict, here, there
        else:
            time.sleep(0.2)


def _set_autostart(connection: Connection, migration: Migration, on: bool) -> None:
    guest = find_guest(connection, migration.uuid) if migration.autostart else None
    if guest and guest.persistent and guest.autostart != on:
        check_lock(connection)
        set_autostart(connection, migration.name, migration.uuid, on)


def _undefine(
    connection: Connection, migration: Migration, notice: Callable[[Notice], None] | None
) -> None:
    """Remove a stopped copy. With `notice`, a definition edited meanwhile is kept in a file."""
    guest = find_guest(connection, migration.uuid)
    if guest is None or not guest.persistent:
        return
    if guest.running:
        raise _undecided(migration, Verdict.UNCLEAR, Copy.RESTARTED, Copy.RUNNING)
    if notice and (digest := fingerprint(guest.definition())) != migration.fingerprint:
        path = folder() / f"{migration.uuid}.edited.{digest[:12]}.xml"
        write_files({path: guest.xml.decode()}, private=[path])
        text = f'"{guest.name}" was edited on {migration.source.name} meanwhile; that is now {path}'
        notice(Notice("edited-meanwhile", text, guest.name))
    check_lock(connection)
    with failing(f'undefine "{guest.name}" on {connection.uri}'):
        undefine(connection, guest.uuid)


def _undecided(
    migration: Migration, verdict: Verdict, here: Copy, there: Copy
) -> SystemFailureError:
    name = shlex.quote(migration.name)
    hints = {
        Verdict.UNDER_WAY: f"run this again later, or cancel it: virsh domjobabort {name}",
        Verdict.SPLIT: "destroy neither copy. Mend the hosts' network, and run this again",
        Verdict.UNCLEAR: "see in each host's /var/log/libvirt/qemu which copy ran last. Remove the "
        f"other (virsh destroy {name}; virsh undefine --keep-nvram --keep-tpm {name}), resume the "
        "one that you keep if it is paused, and run this again",
    }
    return UnfinishedError(
        f"{migration} is not finished: on {migration.source.name} it is {here.value}, and on "
        f"{migration.destination.name} it is {there.value}. Neither copy was touched",
        hints[verdict],
    )
