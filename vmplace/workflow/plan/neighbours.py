"""Sorting existing domains into those placed anew, those kept, and those planned around."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.capacity.devices import Exclusive
from vmplace.domain.adopt import adopt, fingerprint
from vmplace.domain.disks import writable_disks
from vmplace.domain.effective import is_preallocated, is_xen
from vmplace.domain.entry import unlisted_devices
from vmplace.domain.macs import check_macs
from vmplace.domain.notices import domain_notices, source_notices
from vmplace.domain.pci import passed_through
from vmplace.domain.read import is_switched_in_user_space
from vmplace.domain.saving import is_confidential
from vmplace.errors import DoesNotFitError, InputError
from vmplace.inventory.domains import DomainWithXml, from_guest, locate, read_xml
from vmplace.inventory.movable import movable_requests
from vmplace.inventory.source import RawInventory
from vmplace.inventory.state import Inventory
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import NO_HUGE_PAGES, Spec, VmRequest
from vmplace.model.state import ExistingDomain
from vmplace.model.stated import lift_hint
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.intent import Memberships
from vmplace.planner.moves.fewest import fewest_moves, fits_with_moves, with_choices
from vmplace.planner.moves.hints import despite_moves, moves_might_help, unless_others_move
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.plan import spanning_if_needed
from vmplace.planner.request.naming import with_existing_names
from vmplace.units import MIB
from vmplace.workflow.plan.copies import copies_in_the_way, copy_notices, rename_notices
from vmplace.workflow.plan.holds import holds_of
from vmplace.workflow.plan.intent import naming_inherited_rules, with_intent
from vmplace.workflow.plan.owner import check_owner
from vmplace.workflow.plan.shutdown import about_shutdown
from vmplace.workflow.plan.stated import Statements
from vmplace.workflow.plan.storage import with_controllers
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest

_PAGE_KIB = 2 * MIB  # for a guest that needs huge pages and would otherwise have none


def plan_among(raw: RawInventory, spec: Spec, move_others: bool, leaving: Collection[str]) -> Plan:
    """The plan for a spec, with what other domains hold counted as taken."""
    host, by_name = raw.host, raw.guests if raw.connected else None
    named = {vm.domain: _locate(vm.domain, by_name) for vm in spec.vms if vm.domain}
    spec, originals = with_originals(spec, named)
    spec = with_controllers(spec, originals, host, local=raw.local)
    if not (spec.hypervisor or host.hypervisor) and _all_xen(originals.values()):
        spec = replace(spec, hypervisor="xen")
    unplanned = {o: raw.in_files.get(o) or _locate(o, by_name) for o in spec.unplanned}
    names = {origin: found.existing.name for origin, found in unplanned.items()}
    listed = (*unplanned.values(), *named.values())
    present = raw.parsed(listed)
    spec = with_existing_names(spec, present.state.domains)
    holds = holds_of(spec, present.state, names)
    statements = Statements({names[e.domain]: e for e in spec.stated}, holds.marked(present))
    inventory = statements.fulfilled()
    # The policy is read first, so that it outlasts the domains that record it.
    gone = set(leaving).difference(names.values(), (vm.name for vm in spec.vms if vm.domain))
    definitions = {name: root for name, root in inventory.definitions.items() if name not in gone}
    state = inventory.state.without(gone)
    inventory = Inventory(state.ignoring_stopped() if spec.ignore_stopped else state, definitions)
    with naming_inherited_rules(inventory.state, spec), _naming_obstacles(inventory, spec):
        plan = _with_fewest_moves(inventory, spec, move_others)
    plan = statements.added_to(finished_plan(plan, inventory, spec, originals), inventory)
    return holds.added_to(plan, present)


def _locate(origin: str, guests: "Mapping[str, Guest] | None") -> DomainWithXml:
    """The domain that an entry names. If it is missing, the hint names one that had its name."""
    try:
        return locate(origin, guests)
    except InputError as error:
        for guest in (guests or {}).values():
            if from_guest(guest).existing.stored.former_name == origin:
                error.hint = f'"{guest.name}" had that name, or is a copy; {error.hint}'
        raise


@contextmanager
def _naming_obstacles(inventory: Inventory, spec: Spec) -> Iterator[None]:
    """Add to a refusal's hint the domains that the user may not expect to be in the way."""
    try:
        yield
    except (DoesNotFitError, InputError) as error:
        hints = list[str](rename_notices(inventory.state, spec))
        held = [domain.name for domain in inventory.state.domains if domain.stored.on_hold]
        if held and isinstance(error, DoesNotFitError):
            hints.append(f"on hold: {name_list(held)} ({lift_hint(held[0])})")
        error.hint = "; ".join([error.hint, *hints])
        raise


def finished_plan(
    plan: Plan,
    inventory: Inventory,
    spec: Spec,
    sources: Mapping[str, Element],
    groups: Memberships | None = None,
) -> Plan:
    """The plan with its records and notices. `sources` has each base and domain."""
    originals = dict(sources)
    bases = {path: _devices_of(sources[path]) for path in {vm.base for vm in spec.vms} if path}
    plan = with_intent(plan, inventory.state, spec, bases, groups)
    making_way = (vm for vm in plan.vms if vm.makes_way)
    originals |= {vm.request.domain or "": inventory.definitions[vm.name] for vm in making_way}
    others = replace(
        inventory, state=inventory.state.without({vm.name for vm in plan.vms if vm.request.domain})
    )
    for vm in plan.vms:
        check_owner(vm, plan, others)
    notices = [text for vm in plan.vms for text in _notices(vm, plan, others, originals)]
    origins = {vm.name: vm.request.domain or vm.request.base for vm in plan.vms}
    trees = {name: originals[source] for name, source in origins.items() if source}
    plan = replace(plan, vms=tuple(_with_origin(vm, others) for vm in plan.vms))
    notices += about_shutdown(plan, {**trees, **others.definitions})
    notices += rename_notices(inventory.state, spec, plan)
    return replace(plan, notices=(*plan.notices, *notices))


def try_among(
    inventory: Inventory, spec: Spec, may_move: Sequence[VmRequest], improve: bool = True
) -> Plan | Shortfall:
    """A plan in which as few as possible of `may_move` make way. No VM moves for its own copy.

    A copy has the place of its original, which keeps other VMs off it while the original stays.
    With `improve`, VMs also move where that gives a better plan.
    """
    state = inventory.state
    if copies := copies_in_the_way(state, spec):
        others = [request for request in may_move if request.name not in copies]
        found = _try(replace(inventory, state=state.without(copies)), spec, others, improve)
        if isinstance(found, Shortfall):
            return found
        if {vm.name for vm in found.vms if vm.kept}.issuperset(copies.values()):
            taken = (at for name in copies for at in state.by_name[name].placements)
            notices = (*found.notices, *copy_notices(copies))
            return replace(found, taken=(*found.taken, *taken), notices=notices)
    return _try(inventory, spec, may_move, improve)


def _try(
    inventory: Inventory, spec: Spec, may_move: Sequence[VmRequest], improve: bool
) -> Plan | Shortfall:
    state, under_way = inventory.state, _under_way(inventory)

    def plan(spec: Spec) -> Plan | Shortfall:
        settled, spec, sure = with_choices(state, spec)
        found = fewest_moves(settled, spec, may_move=may_move, improve=improve, under_way=under_way)
        if isinstance(found, Shortfall):
            task = replace(found.task, best_choices=sure)
            return Shortfall(task, found.found, would_place_among(inventory, may_move))
        return replace(found, proven=found.proven and sure)

    return spanning_if_needed(plan, spec)


def would_place_among(
    inventory: Inventory, may_move: Sequence[VmRequest]
) -> Callable[[Spec], bool]:
    """A quick test of whether `try_among` would give a plan for a spec."""
    under_way = cache(partial(_under_way, inventory))

    def fits(spec: Spec) -> bool:
        state, spec, _ = with_choices(inventory.state, spec, trial=True)
        return fits_with_moves(state, spec, may_move, under_way())

    return fits


def _under_way(inventory: Inventory) -> list[VmRequest]:
    """The requests of vmplace's guests that run as they are not defined, and of its mixed VMs."""
    ours = (d for d in inventory.state.domains if d.holds_resources and d.stored.placed_by_vmplace)
    return movable_requests(inventory, (d.name for d in ours if d.edits or _is_mixed(d)))


def _is_mixed(domain: ExistingDomain) -> bool:
    return domain.pool_makes_way and bool(domain.dedicated)


def may_make_way(inventory: Inventory, move_others: bool) -> list[VmRequest]:
    """The domains that a plan may move: vmplace's shared VMs, and with `move_others` the rest."""
    holding = (domain for domain in inventory.state.domains if domain.holds_resources)
    names = (d.name for d in holding if move_others or d.stored.cpu_policy == "shared")
    return movable_requests(inventory, names)


def _with_fewest_moves(inventory: Inventory, spec: Spec, move_others: bool) -> Plan:
    may_move = may_make_way(inventory, move_others) if spec.vms else []
    result = try_among(inventory, spec, may_move)
    if isinstance(result, Plan):
        return result
    if move_others:
        raise despite_moves(result, {request.name for request in may_move})
    everyone = may_make_way(inventory, True) if moves_might_help(result) else []
    if len(everyone) > len(may_move) and isinstance(
        plan := try_among(inventory, spec, everyone), Plan
    ):
        raise unless_others_move(result, plan)
    raise result.error()


def with_originals(
    spec: Spec, named: Mapping[str, DomainWithXml]
) -> tuple[Spec, dict[str, Element]]:
    """The spec with what its domains and bases add to it, and the XML of each by file or name.

    `named` has the domain that each entry's `domain:` stands for.
    """
    originals = {base: read_xml(Path(base)) for base in {vm.base for vm in spec.vms} if base}
    vms = []
    for vm in spec.vms:
        if found := named.get(vm.domain or ""):
            origin = found.existing.file or found.existing.name
            originals[origin] = found.root
            vm = vm.changed(domain=origin, file=found.existing.file)
        vms.append(_completed(vm, originals))
    return replace(spec, vms=tuple(vms)), originals


def _completed(vm: VmRequest, originals: Mapping[str, Element]) -> VmRequest:
    if not (origin := vm.domain or vm.base):
        return vm
    root = originals[origin]
    done = adopt(root, vm) if vm.domain else _on_base(vm, root)
    floats = not vm.domain and vm.cpus in ("shared", "auto")
    plain = floats or done.page_kib == NO_HUGE_PAGES
    unasked = vm.page_kib is None and not vm.keep_topology
    if plain and unasked and done.devices.switched and not (done.memory_kib or 0) % _PAGE_KIB:
        return replace(done, page_kib=_PAGE_KIB)
    return done


def _on_base(vm: VmRequest, base: Element) -> VmRequest:
    """The request for a new VM from this base.

    A confidential guest gets huge pages only if its entry or its base asks for them. Under SEV-SNP
    and TDX, its private memory is a second allocation that never comes from a pool.
    """
    unasked = vm.page_kib is None and base.find("memoryBacking/hugepages") is None
    page_kib = NO_HUGE_PAGES if unasked and is_confidential(base) else vm.page_kib
    switched = is_switched_in_user_space(base)
    return vm.changed(preallocated=is_preallocated(base), switched=switched, page_kib=page_kib)


def _devices_of(base: Element) -> list[Exclusive]:
    devices = (Exclusive("device", address) for address in passed_through(base))
    return [*devices, *(Exclusive("disk", source) for source in writable_disks(base))]


def _all_xen(roots: Collection[Element]) -> bool:
    return bool(roots) and all(map(is_xen, roots))


def _with_origin(vm: PlannedVm, others: Inventory) -> PlannedVm:
    """Mark a VM that vmplace created earlier, so that its XML starts from its definition.

    It gets a fingerprint, and as its base the file that it is in; no base means the connection.
    """
    namesake = others.state.by_name.get(vm.name)
    if namesake is None or not namesake.stored.created:
        return vm
    digest = fingerprint(others.definitions[vm.name])
    request = vm.request.changed(base=namesake.file, file=namesake.file, fingerprint=digest)
    return replace(vm, request=request)


def _notices(
    vm: PlannedVm, plan: Plan, others: Inventory, originals: Mapping[str, Element]
) -> Iterator[Notice]:
    yield from check_macs(vm, others.definitions)
    namesake = others.state.by_name.get(vm.name)
    if namesake is None:
        if origin := vm.request.domain or vm.request.base:
            yield from domain_notices(originals[origin], vm, plan)
    elif not namesake.stored.created:
        text = (
            f'a domain named "{vm.name}" exists, and vmplace did not create it, so apply will '
            f"refuse this plan; choose another name, or place that domain with domain: {vm.name}"
        )
        yield Notice("not-ours", text, vm.name)
    else:
        yield from source_notices(others.definitions[vm.name], vm, plan)
        if unlisted := unlisted_devices(others.definitions[vm.name], vm.request):
            text = (
                f'the entry of "{vm.name}" no longer lists the {", the ".join(unlisted)}; what '
                "vmplace added is taken out of its definition, and no file is deleted"
            )
            yield Notice("devices-removed", text, vm.name)
