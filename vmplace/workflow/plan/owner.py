"""A VM belongs to the spec whose `id` it records."""

from vmplace.domain.adopt import differs_beyond_metadata
from vmplace.domain.write import place_domain
from vmplace.errors import NotOursError
from vmplace.inventory.state import Inventory
from vmplace.model.plan import Plan, PlannedVm


def check_owner(vm: PlannedVm, plan: Plan, others: Inventory) -> None:
    """Refuse to change a VM that another spec made, as two specs may use one name by chance."""
    domain = others.state.by_name.get(vm.name)
    owner = domain.stored.spec_id if domain else None
    if domain is None or plan.spec_id is None or owner in (None, plan.spec_id):
        return
    root = others.definitions[vm.name]
    if (
        vm.request.constraints != domain.stored.constraints
        or vm.request.autostart not in (None, domain.autostart)
        or differs_beyond_metadata(root, place_domain(root, vm, plan))
    ):
        raise NotOursError(
            f'"{vm.name}" was made by the spec "{owner}", and the spec "{plan.spec_id}" would '
            "change it",
            f"choose another name, or only place it with domain: {vm.name}; to hand it over, "
            "change the id in its metadata with `virsh edit`",
        ).about(vm.name)
