"""A spec for the domains that exist, such that applying it changes nothing.

Each domain gets an entry that describes it. The spec is then read and planned as `apply` would,
and each domain that the plan would change is put on hold, until the plan changes none.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.capacity.pages import larger_pools
from vmplace.capacity.taken import reserve_of
from vmplace.domain.read import read_domain
from vmplace.domain.write import place_domain, to_text
from vmplace.errors import DoesNotFitError, InputError
from vmplace.host.model import Host, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.inventory.domains import check_names, from_files, from_guest, sort_targets
from vmplace.inventory.hosts import find_host
from vmplace.inventory.movable import movable_request
from vmplace.inventory.policy import find_policy
from vmplace.inventory.state import Inventory, inventory_of
from vmplace.model.diff import domain_diff
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.policy import SETTLE, HostPolicy, next_record
from vmplace.model.request import RESERVE_PARTS
from vmplace.model.saving import CURABLE
from vmplace.model.state import ExistingDomain, HostState
from vmplace.phrases import listed, named
from vmplace.placing.place import place
from vmplace.planner.request.resolve import natural
from vmplace.spec.load import read_spec
from vmplace.spec.merge import merge
from vmplace.spec.scalars import quoted
from vmplace.spec.write import DomainEntry, is_writable, size_text, spec_text
from vmplace.workflow.planning import connected

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest

_UNDER_WAY = "As it runs it differs from its definition, in its {}; restart it, and export again."


@dataclass(frozen=True)
class ExportInputs:
    """What the user gave."""

    targets: Sequence[str] = ()  # names of domains, XML files and folders of them; none is all
    host_source: str | None = None
    uri: str | None = None
    node_memory_kib: int | None = None
    policy: Path | None = None


@dataclass(frozen=True)
class Export:
    """A spec's text, and what it says of each domain."""

    text: str
    entries: Sequence[DomainEntry]
    notices: Sequence[str]

    @property
    def held(self) -> int:
        """The number of domains on hold."""
        return sum(bool(entry.held_because) for entry in self.entries)


def export(inputs: ExportInputs) -> Export:
    """The spec for the named domains and files, or else for every domain of the connection."""
    names, paths = sort_targets(inputs.targets)
    with connected(inputs.uri, inputs.host_source) as (uri, guests, this_machine):
        host = find_host(inputs.host_source, uri, inputs.node_memory_kib)
        policy = find_policy(inputs.policy, uri, this_machine=this_machine)
    if guests is None and (names or not paths):
        raise InputError(
            "there is no connection to libvirt to find the domains on",
            "pass --connect URI, or their XML files, as in ./db.xml",
        )
    check_names(names, [guest.name for guest in guests or ()])
    files = from_files(paths)
    # As in a plan, a domain of the connection stands in for a file of its name.
    inventory = inventory_of(host, [*files.values(), *map(from_guest, guests or ())], policy)
    for conflict in inventory.state.policy.conflicts:
        raise InputError(conflict.message, SETTLE)
    chosen, notices = _nameable(inventory.state, {*names, *files} or inventory.state.by_name)
    best = None
    for candidate in _policies(inventory.state):
        found = _Draft(inventory, guests, policy, this_machine, candidate, notices).settled(chosen)
        best = found if best is None or found.held < best.held else best
        if not best.held:
            break
    assert best is not None
    return best


def _nameable(state: HostState, names: Collection[str]) -> tuple[list[str], list[str]]:
    """Those of these domains that a spec can name, and a notice for each other."""
    origins = {name: state.by_name[name].file or name for name in names}
    left_out = [
        f"{quoted(origin)} is left out, as a spec cannot hold its name: rename it"
        for origin in origins.values()
        if not is_writable(origin)
    ]
    if len(left_out) == len(origins):
        hint = "check the connection's URI; for new VMs, write a spec such as those in examples/"
        raise InputError("there are no domains to export", "; ".join(left_out) or hint)
    return [name for name in origins if is_writable(origins[name])], left_out


def _policies(state: HostState) -> Iterator[HostPolicy]:
    """The host's policy. If that names no CPUs for the host, each likely choice of them."""
    policy = state.policy
    if policy.reserve.stated().keys() & RESERVE_PARTS["cpus"]:
        yield policy
        return
    for cpus in filter(None, dict.fromkeys([reserve_of(state).cpus, _emulator_cpus(state)])):
        yield replace(policy, reserve=replace(policy.reserve, cpus=cpus))
    yield policy


def _emulator_cpus(state: HostState) -> IdSet:
    """The cores where only emulators are pinned: on a host that was tuned by hand, its own."""
    host, placements = state.host, [domain.stored.placement for domain in state.domains]
    aside = (item.cpus for item in state.policy.set_aside)
    used = host.cores_of(host.isolated.union(*(at.cpus for at in placements), *aside))
    return cpus_of(host.cores_of(EMPTY.union(*(at.emulator for at in placements))) - used)


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class _Draft:
    """The spec under one policy."""

    inventory: Inventory
    guests: "Sequence[Guest] | None"
    policy_file: HostPolicy | None
    local: bool
    policy: HostPolicy
    notices: Sequence[str]

    def settled(self, names: Collection[str]) -> Export:
        """The spec in which as few of these domains are held as keeps all of them unchanged."""
        entries = {name: self._entry(name) for name in names}
        while free := [name for name, entry in entries.items() if not entry.held_because]:
            changes = self._changes(entries, free)
            if not changes:
                break
            entries |= self._held(entries, changes)
        else:  # shared VMs that were not named may make way even for a plan without VMs
            entries |= self._held(entries, self._changes(entries, []))
        ordered = [entries[name] for name in sorted(entries, key=natural)]
        return Export(self._text(ordered), ordered, self.notices)

    def _held(
        self, entries: Mapping[str, DomainEntry], reasons: Mapping[str, str]
    ) -> dict[str, DomainEntry]:
        return {
            name: replace(entries.get(name) or self._entry(name), held_because=reason)
            for name, reason in reasons.items()
        }

    def _entry(self, name: str) -> DomainEntry:
        """What the domain is now, and why it is held if that is plain without a plan."""
        state = self.inventory.state
        domain = state.by_name[name]
        try:
            request = movable_request(self.inventory, name)
        except InputError as error:
            return DomainEntry(name, domain.file, held_because=f"{error.message}.")
        keys: dict[str, object] = {
            "vcpus": request.vcpus,
            "memory": size_text(domain.stored.placement.memory_kib),
            "cpus": "auto" if domain.stored.placement.automatic else request.cpus,
            "hugepages": size_text(request.page_kib) if request.page_kib else None,
            "autostart": domain.autostart or None,
        }
        if domain.stored.created and CURABLE.intersection(domain.stored.save_blockers):
            keys["migratable"] = False
        if not domain.stored.placed_by_vmplace and keys["cpus"] != "auto":
            usual = "restrictive" if request.cpus == "shared" else "strict"
            if request.memory_mode in {"interleave", "restrictive"} - {usual}:
                keys["memory_mode"] = request.memory_mode
            keys |= _own_cores(state.host, domain.stored.placement, self.policy)
        because = _UNDER_WAY.format(listed(domain.edits)) if domain.edits else None
        if domain.file and self.guests is not None:
            because = "The connection has no such domain, so apply would define it."
        return DomainEntry(name, domain.file, keys, because)

    def _text(self, entries: Sequence[DomainEntry]) -> str:
        state = self.inventory.state
        recorded = next_record(self.policy, state.policy_records) in state.policy_records.values()
        about = [
            f"The domains of {state.host.name} as they are: applying this spec changes nothing. "
            "Take `hold: true` out of an entry to let vmplace place that domain.",
            *self.notices,
        ]
        return spec_text(entries, self.policy, record=recorded, about=about)

    def _changes(self, entries: Mapping[str, DomainEntry], free: Sequence[str]) -> dict[str, str]:
        """What a plan would do to each domain that it changes, if all but `free` were held."""
        try:
            plan = self._plan(entries, set(free))
        except (InputError, DoesNotFitError) as error:
            if not free:
                raise
            # Halving finds the domains that cannot be placed. If each half can be, one gives way.
            first, second = free[: len(free) // 2], free[len(free) // 2 :]
            found = first and self._changes(entries, first) | self._changes(entries, second)
            return found or {free[-1]: f"vmplace could not place it: {error.message}."}
        reasons = ((vm.name, self._change(vm, plan)) for vm in plan.vms)
        return {name: why for name, why in reasons if why} or _lacking_pages(plan, self.inventory)

    def _plan(self, entries: Mapping[str, DomainEntry], free: Collection[str]) -> Plan:
        tried = [replace(e, held_because=None if n in free else "held") for n, e in entries.items()]
        spec = merge([read_spec(self._text(tried).encode(), "the exported spec", Path())])
        host = self.inventory.state.host
        return place(host, spec, (), self.guests, self.policy_file, local=self.local)

    def _change(self, vm: PlannedVm, plan: Plan) -> str | None:
        root = self.inventory.definitions[vm.name]
        placed = place_domain(root, vm, plan)
        if to_text(placed) == to_text(root):
            return None
        before = self.inventory.state.by_name[vm.name]
        changes = domain_diff(before.stored, read_domain(placed, vm.name)).changes
        what = listed([aspect.value for aspect in changes], most=9) if changes else "settings"
        return f"vmplace would change its {what}. Better: {_better(vm, before)}."


def _own_cores(host: Host, at: Placement, policy: HostPolicy) -> dict[str, object]:
    """The keys for an emulator and for I/O threads that have a core each."""
    others = host.cores_of(at.cpus | (policy.reserve.cpus or EMPTY))

    def alone(cpus: IdSet) -> bool:
        cores = host.cores_of(cpus)
        return bool(at.dedicated_cpus) and len(cores) == 1 and cores.isdisjoint(others)

    pins = [at.emulator, *at.iothreads.values()]
    apart = sum(len(host.cores_of(pin)) for pin in pins) == len(host.cores_of(EMPTY.union(*pins)))
    dedicated = apart and pins[1:] and all(map(alone, pins[1:]))
    return {
        "emulator": "core" if alone(at.emulator) else None,
        "iothreads": {"count": len(at.iothreads), "cpus": "dedicated"} if dedicated else None,
    }


def _lacking_pages(plan: Plan, inventory: Inventory) -> dict[str, str]:
    """`apply` refuses a plan whose huge pages the host lacks."""
    if not plan.host.pool_pages:  # its description does not list them
        return {}
    nodes = {pool.node for pool in larger_pools(inventory.state, plan, ())}
    short = (vm for vm in plan.vms if vm.placement.on_huge_pages)
    reason = "The host has too few huge pages for it; `apply --allocate-hugepages` adds them."
    return {vm.name: reason for vm in short if nodes & vm.placement.memory_nodes}


def _better(vm: PlannedVm, before: ExistingDomain) -> str:
    old, new, parts = before.stored.placement, vm.placement, []
    if new.cpus and new.pins != old.pins:
        parts.append(f"vCPUs {'floating on' if new.floating else 'on'} {named('CPU', new.cpus)}")
    if new.memory_nodes and new.cells != old.cells:
        parts.append(f"memory bound to {named('node', new.memory_nodes)}")
    if new.emulator and new.emulator != old.emulator:
        parts.append(f"the emulator on {named('CPU', new.emulator)}")
    return listed(parts) if parts else "what `vmplace apply --dry-run` shows once it is not held"
