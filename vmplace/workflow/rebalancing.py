"""Measuring the guests of this machine, and moving them through the journal."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from vmplace.domain.memory import bind_memory
from vmplace.domain.pins import place_threads
from vmplace.domain.write import to_text
from vmplace.errors import OvertakenError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.inventory import Guest, list_guests
from vmplace.hypervisor.journal import Changes, Journals
from vmplace.hypervisor.pinning import pins_of, plan_repin
from vmplace.hypervisor.transaction import Outcome, commit
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.policy import find_policy
from vmplace.inventory.state import take_inventory
from vmplace.model.diff import VCPUS_OR_MEMORY, Aspect, diff
from vmplace.model.placement import Placement
from vmplace.model.request import Reserve, Spec
from vmplace.rebalance.proposal import Observed
from vmplace.runtime.counters import available_kib, numa_balancing_on
from vmplace.workflow.watching import measure_guests, watched_host


def observe(
    connection: Connection,
    seconds: float,
    names: Collection[str] = (),
    policy: Path | None = None,
    reserve: Reserve | None = None,
) -> Observed:
    """Measure every running guest. `names` are only checked to exist.

    `reserve` is from the options, and wins over the host's policy as it does in a plan.
    """
    host, guests = watched_host(connection), list_guests(connection)
    check_names(names, {guest.name for guest in guests})
    kept = find_policy(policy, connection.uri, this_machine=connection.local)
    state = take_inventory(host, guests, policy=kept).state
    return Observed(
        state=replace(state, policy=state.policy.with_spec(Spec((), reserve or Reserve()))),
        activity=measure_guests(guests, seconds),
        available_kib=available_kib(),
        cgroups=urlsplit(connection.uri).path == "/system",
        balancing=numa_balancing_on(),
    )


def carry_out(
    connection: Connection, journals: Journals, seen: Observed, placements: Mapping[str, Placement]
) -> Outcome:
    """Move the guests, all or none."""
    guests = {guest.name: guest for guest in list_guests(connection) if guest.running}
    measured = {name: seen.state.by_name[name].placement for name in seen.activity}
    now = {name: guest.placement() for name, guest in guests.items()}
    # A guest that has stopped only leaves more room, but one that has come or moved takes some.
    if changed := [name for name in (*now, *placements) if now.get(name) != measured.get(name)]:
        raise OvertakenError(
            f'"{changed[0]}" was started, stopped or repinned since it was measured',
            "nothing was moved; run the command again",
        ).about(changed[0])
    moves = [(guests[name], placement) for name, placement in placements.items()]
    repins = (plan_repin(connection, guest, pins_of(new, memory=True)) for guest, new in moves)
    defines = (_redefine(guest, new) for guest, new in moves)
    changes = Changes(definitions=tuple(filter(None, defines)), repins=tuple(filter(None, repins)))
    return commit(connection, journals, "rebalance", changes)


def _redefine(guest: Guest, new: Placement) -> Define | None:
    """A guest whose memory moves must not start again on a node that others have filled since.

    Any other guest keeps its definition, as does one with a change of placement pending.
    """
    found = from_guest(guest)
    stored, live = found.existing.stored.placement, found.existing.placement
    memory_moves = Aspect.MEMORY_BINDING in diff(live, new).changes
    pending = diff(live, stored).changes.keys() & {*VCPUS_OR_MEMORY, Aspect.MEMORY_SIZE}
    if not memory_moves or pending or guest.managed_save or not guest.persistent:
        return None
    iothreads = {t: new.iothreads.get(t, new.emulator) for t in stored.iothreads}
    new = replace(
        stored, pins=new.pins, cells=new.cells, emulator=new.emulator, iothreads=iothreads
    )
    place_threads(found.root, stored, new)
    bind_memory(found.root, stored, new)
    return Define(guest.name, guest.uuid, guest.xml.decode(), to_text(found.root))
