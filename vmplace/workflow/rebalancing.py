"""The steps of `rebalance`: measure the guests of this machine, and move them."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from vmplace.domain.memory import bind_memory
from vmplace.domain.pins import place_threads
from vmplace.errors import OvertakenError
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.inventory import Guest, list_guests
from vmplace.hypervisor.journal import Changes, JournalFile, Journals
from vmplace.hypervisor.pinning import pins_of, plan_repin
from vmplace.hypervisor.transaction import commit, rollback_command
from vmplace.inventory.domains import check_names, from_guest
from vmplace.inventory.source import Source, read_inventory
from vmplace.model.diff import VCPUS_OR_MEMORY, Aspect, diff
from vmplace.model.placement import Placement
from vmplace.model.request import Reserve, Spec
from vmplace.phrases import count_of
from vmplace.rebalance.moves import DEFAULT_TARGET
from vmplace.rebalance.proposal import Observed, propose
from vmplace.runtime.counters import available_kib, numa_balancing_on
from vmplace.workflow.operator import Operator
from vmplace.workflow.recovery import changing
from vmplace.workflow.watching import measure_guests, watched_host


@dataclass(frozen=True)
class RebalanceOptions:
    """The options of `rebalance`."""

    seconds: float  # for which the load is measured
    target: float = DEFAULT_TARGET
    exclude: tuple[str, ...] = ()
    policy: Path | None = None
    reserve: Reserve = field(default_factory=Reserve)  # it wins over the policy's, as in a plan
    apply: bool = False


def rebalance_host(uri: str | None, options: RebalanceOptions, operator: Operator) -> None:
    """Measure the guests and show a `Rebalancing`. With `options.apply`, ask and move them."""
    with ExitStack() as stack:
        if options.apply:
            connection, journals = stack.enter_context(changing(uri, operator))
        else:
            connection = stack.enter_context(connect(uri))
        seen = observe(connection, options)
        rebalancing, placements = propose(seen, options.target, options.exclude)
        operator.show(rebalancing)
        for text in rebalancing.notices:
            operator.notice(text)
        if placements and options.apply:
            guests = count_of(len(placements), "guest")
            operator.ask(f"Move {guests} now?")
            entry = carry_out(connection, journals, seen, placements)
            operator.say(f"moved {guests}; `{rollback_command(connection, entry)}` undoes it")
        elif placements:
            operator.say("nothing was changed; --apply carries the moves out")


def observe(connection: Connection, options: RebalanceOptions) -> Observed:
    """Measure every running guest."""
    found = read_inventory(Source(connection, watched_host(connection), policy=options.policy))
    check_names(options.exclude, found.guests)
    state = found.state
    return Observed(
        state=replace(state, policy=state.policy.with_spec(Spec((), options.reserve))),
        activity=measure_guests(list(found.guests.values()), options.seconds),
        available_kib=available_kib(),
        cgroups=urlsplit(connection.uri).path == "/system",
        balancing=numa_balancing_on(),
    )


def carry_out(
    connection: Connection, journals: Journals, seen: Observed, placements: Mapping[str, Placement]
) -> JournalFile:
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
    return commit(connection, journals, "rebalance", changes).entry


def _redefine(guest: Guest, new: Placement) -> Define | None:
    """The step that stores a guest's new place, so that its next start uses its new nodes.

    Only a guest whose memory moves needs that, as others may fill its old nodes. A guest with a
    change of placement pending keeps its definition.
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
    return Define.over(guest, found.root)
