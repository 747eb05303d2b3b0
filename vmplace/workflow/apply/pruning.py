"""Which domains `--prune` undefines: those that the spec's id made, and that it no longer lists."""

from collections.abc import Iterator
from dataclasses import dataclass

from vmplace.domain.hold import is_held
from vmplace.domain.ownership import read_spec_id
from vmplace.errors import UsageError, WouldLoseDataError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import Guest
from vmplace.hypervisor.lifetime import Prune, why_it_stays
from vmplace.inventory.source import RawInventory
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.stated import lift_hint
from vmplace.notice import Notice
from vmplace.planner.request.expand import may_name
from vmplace.planner.request.naming import with_existing_names


@dataclass(frozen=True)
class Pruning:
    """What `--prune` comes to for a plan."""

    steps: tuple[Prune, ...] = ()
    unmade: tuple[Notice, ...] = ()  # each unlisted domain that stays, with the reason
    sweeping: bool = False  # the spec lists none of its VMs, as one that is mistyped would


def leaving(connection: Connection, found: RawInventory, spec: Spec) -> set[str]:
    """The domains that are sure to go, so that the plan may use what they hold."""
    if spec.id is None:
        raise UsageError(
            "--prune removes the VMs that a spec with the same id made, and this spec has no id",
            "add a line such as `id: site-a`, and apply it while it still lists those VMs",
        )

    entries = with_existing_names(spec, (d.existing for d in found.on_connection.values())).vms

    def is_listed(name: str) -> bool:
        return name in spec.unplanned or any(may_name(entry, name) for entry in entries)

    unlisted = (g for g in _made_by(spec.id, found) if not is_listed(g.name))
    return {guest.name for guest in unlisted if not _why_it_stays(connection, guest)}


def choose_prunes(connection: Connection, found: RawInventory, plan: Plan) -> Pruning:
    """The domains to undefine: those that were `leaving`, and any that `count: max` left out."""
    made = list(_made_by(plan.spec_id, found))
    listed = plan.listed
    moving = {vm.name for vm in plan.vms if vm.makes_way}
    steps, unmade = [], []
    for guest in (guest for guest in made if guest.name not in listed):
        reason = _why_it_stays(connection, guest)
        if reason or guest.name in moving:
            reason = reason or "this plan moves it; apply again"
            text = f'--prune leaves "{guest.name}", as {reason}'
            unmade.append(Notice("not-pruned", text, guest.name))
        else:
            steps.append(Prune(guest.name, guest.uuid, guest.xml.decode(), guest.autostart))
    renaming = len(made) == 1 and any(vm.request.is_new for vm in plan.vms)
    sweeping = bool(steps) and listed.isdisjoint(guest.name for guest in made) and not renaming
    return Pruning(tuple(steps), tuple(unmade), sweeping)


def _why_it_stays(connection: Connection, guest: Guest) -> str | None:
    if is_held(guest.definition()):
        return f"it is on hold; {lift_hint(guest.name)}"
    return why_it_stays(connection, guest)


def refuse_unasked(pruning: Pruning) -> None:
    """Refuse to prune all of a spec's VMs without asking, as a slip in the spec would do that."""
    if pruning.sweeping:
        names = ", ".join(step.name for step in pruning.steps)
        raise WouldLoseDataError(
            f"the spec lists none of the VMs that its id made, so --prune would undefine {names}",
            "check its vms and its id; if that is meant, run `vmplace apply --prune` at a "
            "terminal, without --yes",
        )


def _made_by(spec_id: str | None, found: RawInventory) -> Iterator[Guest]:
    for name, read in found.on_connection.items() if spec_id else ():
        if read_spec_id(read.root) == spec_id and not read.existing.stored.managed_by:
            yield found.guests[name]
