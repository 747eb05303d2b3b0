"""What `migrate`, `drain` and `undrain` show before they ask, and their result as data."""

from dataclasses import dataclass

from vmplace.errors import VmplaceError
from vmplace.formats.codec import dump_document
from vmplace.idset import format_ids
from vmplace.model.migration import Remedy
from vmplace.notice import Notice
from vmplace.report.plansummary import concessions
from vmplace.report.table import table
from vmplace.units import format_size
from vmplace.workflow.migrate.moving import Run
from vmplace.workflow.migrate.schedule import Schedule

VERSION = 1


@dataclass(frozen=True)
class Moved:
    """A domain's move between two hosts. In JSON, `source` has the key `from`."""

    vm: str
    source: str
    to: str


@dataclass(frozen=True)
class MadeWay:
    """A VM that was repinned on its host, to make room for a domain that arrived there."""

    vm: str
    host: str


@dataclass(frozen=True)
class Staying:
    """A domain that does not move. `remedy` names the first step of its `hint`."""

    vm: str
    reason: str
    hint: str
    remedy: Remedy


@dataclass(frozen=True)
class MigrationResult:
    """What a migration, a drain or an undrain did, or after a dry run, what it would do."""

    changed: bool = False
    moves: tuple[Moved, ...] = ()
    made_way: tuple[MadeWay, ...] = ()
    staying: tuple[Staying, ...] = ()
    notices: tuple[Notice, ...] = ()


def migration_result(run: Run) -> MigrationResult:
    """How far a run has got."""
    return MigrationResult(
        changed=bool(run.moved or run.made_way or run.changed_more),
        moves=tuple(Moved(leg.vm.name, leg.leaver.source, leg.to) for leg in run.moved),
        made_way=tuple(MadeWay(*pair) for pair in run.made_way),
        staying=tuple(Staying(name, *why) for name, why in run.staying.items()),
        notices=tuple(dict.fromkeys(run.notices)),
    )


def migration_json(run: Run, error: VmplaceError | None = None) -> str:
    """The document of `migrate`, `drain` and `undrain`, which is printed after a failure too.

    Beside the result's keys, `error` is null, or has `message`, `hint`, `status`, `code` and
    `subjects`.
    """
    result = migration_result(run)
    moves = [{"vm": move.vm, "from": move.source, "to": move.to} for move in result.moves]
    return dump_document("moves", VERSION, {**vars(result), "moves": moves, "error": error})


def moves_table(schedule: Schedule) -> str:
    """Each VM that arrives or makes way, with its host and its place there."""
    places = [(leg.vm, leg.to) for leg in schedule.legs]
    for host, plan in schedule.plans.items():
        places += [(vm, f"{host} (makes way)") for vm in plan.vms if vm.makes_way]
    rows = [
        (
            vm.name,
            host,
            vm.policy,
            format_ids(vm.placement.cpus) or "any",
            format_ids(vm.placement.memory_nodes) or "any",
            format_size(vm.placement.memory_kib),
        )
        for vm, host in places
    ]
    return table(("VM", "To", "Policy", "Host CPUs", "Nodes", "Memory"), rows)


def given_up(schedule: Schedule) -> list[Notice]:
    """What the plans of the destinations give up."""
    return [notice for plan in schedule.plans.values() for notice in concessions(plan)]
