"""Holds in a plan: those that a spec sets or lifts, and those that domains remember."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from vmplace.domain.adopt import differs_beyond_metadata
from vmplace.domain.write import place_domain
from vmplace.errors import DuplicateError
from vmplace.inventory.state import Inventory
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import Spec
from vmplace.model.state import ExistingDomain, HostState
from vmplace.model.stated import held_error
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.request.expand import may_name
from vmplace.xmlparse import Element


@dataclass(frozen=True)
class Holds:
    """The holds that a spec sets and lifts, by the domains' names."""

    held: Collection[str] = ()  # with `hold: true`
    unrecorded: Collection[str] = ()  # those of them whose holds bind only this spec
    lifted: Collection[str] = ()  # with `hold: false`

    def marked(self, inventory: Inventory) -> Inventory:
        """The host with these holds set. One that is lifted still counts until that is applied."""
        return replace(inventory, state=inventory.state.with_held(self.held))

    def added_to(self, plan: Plan, present: Inventory) -> Plan:
        """The plan with the holds to set and to lift. It is refused if it breaks one."""
        here = present.state.by_name
        recorded = [name for name in self.held if name in here and name not in self.unrecorded]
        said = {name: False for name in self.lifted if name in here} | dict.fromkeys(recorded, True)
        vms = []
        for vm in plan.vms:
            if vm.name in said:
                vms.append(replace(vm, request=replace(vm.request, hold=said[vm.name])))
                continue
            if vm.name in here and here[vm.name].stored.on_hold:
                _refuse_change(vm, plan, here[vm.name], present.definitions[vm.name])
            vms.append(vm)
        notices = plan.notices
        if passing := [name for name in self.unrecorded if name in here]:
            text = (
                f"an earlier `vmplace export` put {name_list(passing)} on hold, which binds only "
                "this spec and hides drift; export the host again"
            )
            notices += (Notice("hold-not-recorded", text, *passing),)
        return replace(
            plan,
            vms=tuple(vms),
            held=tuple(name for name in self.held if name in here),
            holding=tuple(recorded),
            lifting=tuple(name for name, held in said.items() if not held),
            notices=notices,
        )


def holds_of(spec: Spec, state: HostState, names: Mapping[str, str]) -> Holds:
    """The spec's holds. `names` has the name of each domain that is held or stated, by origin."""
    _check_unplanned(spec, names.values())
    lifting = [entry for entry in spec.vms if entry.hold is False]
    on_hold = (domain.name for domain in state.domains if domain.stored.on_hold)
    lifted = [name for name in on_hold if any(may_name(entry, name) for entry in lifting)]
    return Holds(
        held=[names[origin] for origin in spec.held],
        unrecorded=[names[origin] for origin in spec.unrecorded],
        lifted=[*lifted, *(names[origin] for origin in spec.lifted if origin in names)],
    )


def _check_unplanned(spec: Spec, names: Collection[str]) -> None:
    """No other entry may stand for a domain that is held, or whose placement is stated."""
    for name, count in Counter(names).items():
        if count > 1:
            raise DuplicateError(f'"{name}" has {count} entries', "keep one of them").about(name)
        if entry := next((entry for entry in spec.vms if may_name(entry, name)), None):
            raise DuplicateError(
                f'"{name}" has an entry of its own, and is also a VM of the entry "{entry.name}"',
                "keep one of the two entries",
            ).about(name, entry.name)


def _refuse_change(vm: PlannedVm, plan: Plan, domain: ExistingDomain, root: Element) -> None:
    switched = not domain.file and vm.request.autostart not in (None, domain.autostart)
    if switched or differs_beyond_metadata(root, place_domain(root, vm, plan)):
        raise held_error(vm.name)
