"""Which domains `--prune` undefines: those that the spec's id made, and that it no longer lists."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from vmplace.domain.ownership import read_spec_id
from vmplace.errors import UsageError, WouldLoseDataError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.holds import on_hold
from vmplace.hypervisor.inventory import Guest, list_guests
from vmplace.hypervisor.lifetime import Prune, why_it_stays
from vmplace.inventory.domains import from_guest
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.stated import lift_hint
from vmplace.planner.request.expand import may_name
from vmplace.planner.request.naming import with_existing_names


@dataclass(frozen=True)
class Pruning:
    """What `--prune` comes to for a plan."""

    steps: tuple[Prune, ...] = ()
    unmade: tuple[str, ...] = ()  # each unlisted domain that stays, with the reason
    sweeping: bool = False  # the spec lists none of its VMs, as one that is mistyped would


def leaving(connection: Connection, spec: Spec) -> set[str]:
    """The domains that are sure to go, so that the plan may use what they hold."""
    if spec.id is None:
        raise UsageError(
            "--prune removes the VMs that a spec with the same id made, and this spec has no id",
            "add a line such as `id: site-a`, and apply it while it still lists those VMs",
        )

    guests = list_guests(connection)
    entries = with_existing_names(spec, (from_guest(g).existing for g in guests)).vms

    def is_listed(name: str) -> bool:
        return name in spec.unplanned or any(may_name(entry, name) for entry in entries)

    unlisted = (g for g in _made_by(spec.id, guests) if not is_listed(g.name))
    return {guest.name for guest in unlisted if not _why_it_stays(connection, guest)}


def choose_prunes(connection: Connection, guests: Iterable[Guest], plan: Plan) -> Pruning:
    """Besides those that were `leaving`, these are the VMs that a `count: max` no longer makes."""
    made = list(_made_by(plan.spec_id, guests))
    listed = plan.listed
    moving = {vm.name for vm in plan.vms if vm.makes_way}
    steps, unmade = [], []
    for guest in (guest for guest in made if guest.name not in listed):
        reason = _why_it_stays(connection, guest)
        if reason or guest.name in moving:
            reason = reason or "this plan moves it; apply again"
            unmade.append(f'--prune leaves "{guest.name}", as {reason}')
        else:
            steps.append(Prune(guest.name, guest.uuid, guest.xml.decode(), guest.autostart))
    renaming = len(made) == 1 and any(vm.request.is_new for vm in plan.vms)
    sweeping = bool(steps) and listed.isdisjoint(guest.name for guest in made) and not renaming
    return Pruning(tuple(steps), tuple(unmade), sweeping)


def _why_it_stays(connection: Connection, guest: Guest) -> str | None:
    if on_hold(guest):
        return f"it is on hold; {lift_hint(guest.name)}"
    return why_it_stays(connection, guest)


def refuse_unasked(pruning: Pruning) -> None:
    """For a run that asks nobody: a slip in a spec must not clear a host."""
    if pruning.sweeping:
        names = ", ".join(step.name for step in pruning.steps)
        raise WouldLoseDataError(
            f"the spec lists none of the VMs that its id made, so --prune would undefine {names}",
            "check its vms and its id; if that is meant, run `vmplace apply --prune` at a "
            "terminal, without --yes",
        )


def _made_by(spec_id: str | None, guests: Iterable[Guest]) -> Iterator[Guest]:
    for guest in guests if spec_id else ():
        read = from_guest(guest)
        if read_spec_id(read.root) == spec_id and not read.existing.stored.managed_by:
            yield guest
