"""The planner's first step: what is free on the host, and which VMs are to be placed on it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from vmplace.capacity.free import FreeResources
from vmplace.capacity.headroom import charge_surplus
from vmplace.capacity.policy import policy_for
from vmplace.capacity.taken import (
    charge_domains,
    charge_unknown_users,
    free_resources,
    with_host_cpus_clear,
)
from vmplace.capacity.vswitch import switch_nodes
from vmplace.capacity.xen import charge_xen_memory
from vmplace.errors import NotOnHostError
from vmplace.frozen import frozen
from vmplace.host.model import Host, Hypervisor
from vmplace.model.constraints import Group
from vmplace.model.placement import Placement
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import count_of
from vmplace.planner.budget import USUAL, Budget
from vmplace.planner.intent import recalled_groups
from vmplace.planner.request.expand import existing_members, expand_group, expand_spec
from vmplace.planner.request.headroom import with_frame
from vmplace.planner.request.proportion import in_proportion
from vmplace.planner.request.resolve import ResolvedVm, natural, resolve
from vmplace.planner.request.vswitch import near_switch
from vmplace.planner.shared import CpuPools


@frozen
class Task:
    """A spec that is checked against a host and ready to be arranged."""

    state: HostState  # with the policy that holds for this spec
    spec: Spec
    hypervisor: Hypervisor
    free: FreeResources  # before any of `vms` is placed; copy it to change it
    vms: Sequence[ResolvedVm]
    max_entries: Sequence[ResolvedVm]  # entries with `count: max`, which get more VMs as they fit
    groups: Sequence[Group]  # the spec's and recorded ones, with each entry's VMs listed
    others: tuple[Placement, ...]  # what the domains that are not among `vms` hold
    notices: tuple[Notice, ...]
    trial: bool = False  # ask only whether the VMs fit
    budget: Budget = USUAL
    moving: frozenset[str] | None = None  # the existing VMs to place anew; None: `arrange` chooses
    preferred: Sequence[Group] = ()  # the rules with `prefer`, which are not among `groups`
    best_choices: bool = True  # no other devices, and no other cores for the host, would be better

    def guesses_memory(self, vm: ResolvedVm) -> bool:
        """Whether a VM's memory is left out, on a host whose own is unknown."""
        return not (vm.memory_kib or self.free.host.knows_memory)


def prepare(state: HostState, spec: Spec) -> Task:
    """The task for a spec. Raises InputError."""
    host, adopted = state.host, {request.name for request in spec.vms if request.domain}
    if not host.node_cores:
        raise NotOnHostError(f"no CPU of {host.name} is in a node", "describe the host another way")
    hypervisor = spec.hypervisor or host.hypervisor or "kvm"
    state = _in_order(state, policy_for(state, spec), spec.ignore_stopped)
    domains = state.domains

    created = [d.stored.placement for d in domains if d.stored.created and d.name not in adopted]
    currents = existing_members(spec.vms, created)
    free = _free_without(state, frozenset(adopted | currents.keys())).copy()
    vms, max_entries = expand_spec(spec, free, hypervisor, currents)
    planned = {vm.name for vm in vms if vm.name in currents} | adopted
    charge_domains(free, [state.by_name[name] for name in currents if name not in planned])
    others = tuple(p for domain in state.without(planned).domains for p in domain.placements)

    notices = [*free.reserve.notices, *_unknown_devices(host, [*vms, *max_entries])]
    if any(vm.request.devices.queries for vm in vms):
        from vmplace.planner.request.devices import with_first_devices

        vms = with_first_devices(state, vms, dict(spec.settled_devices))
    if not host.l3_kib and any(request.per == "l3" for request in spec.vms):
        text = f"{host.name} has no known L3 groups, so VMs are placed per node instead"
        notices.append(Notice("no-l3-groups", text))
    if not host.l3_kib and (names := [vm.entry for vm in (*vms, *max_entries) if vm.own_l3]):
        text = f"{host.name} has no known L3 groups, so own_l3 keeps other VMs off whole sockets"
        notices.append(Notice("own-l3-by-socket", text, *dict.fromkeys(names)))
    present = {vm.name: [vm.request.current] for vm in vms if vm.request.current}
    for domain in (d for d in domains if d.live and d.name in present):
        present[domain.name].append(domain.placement)
    notices += charge_unknown_users(free, present.values())
    notices += charge_xen_memory(free, state)
    if _must_share(free, vms):
        text = (
            f"{count_of(len(vms), 'VM')} and only {count_of(len(free.cores), 'free core')}: "
            "the VMs float in shared pools instead of owning cores"
        )
        notices.append(Notice("too-few-cores", text))
        vms = [_as_shared(vm, host, hypervisor) if vm.dedicated else vm for vm in vms]
    if polling := switch_nodes(host, state.policy):
        vms = [near_switch(vm, host, polling) for vm in vms]
        max_entries = [near_switch(entry, host, polling) for entry in max_entries]
    vms = [_framed(vm, state, free) for vm in in_proportion(vms, free)]
    known = [p.name for p in others] + [entry.entry for entry in max_entries]
    known += [domain.name for domain in domains if domain.ignored]
    rules = (*spec.groups, *recalled_groups(state, spec, planned))
    inner = (group for group in rules if not group.across_hosts)
    groups = sorted((expand_group(group, vms, known) for group in inner), key=repr)
    binding = [group for group in groups if not group.prefer]
    task = Task(state, spec, hypervisor, free, vms, max_entries, binding, others, tuple(notices))
    return replace(task, preferred=[group for group in groups if group.prefer])


def _framed(vm: ResolvedVm, state: HostState, free: FreeResources) -> ResolvedVm:
    """The VM without its headroom. What its guest has yet to give back is charged to `free`."""
    domain = state.by_name.get(vm.name)
    live = domain and domain.live
    in_use = domain is None or bool(live or domain.file)  # a file stands for a domain in use
    vm = with_frame(vm, state.host, running=in_use)
    if vm.frame and live:
        charge_surplus(free, vm.frame, live.placement)
    return vm


# Hints and moves plan on one state many times, and counting its domains is the slow part.
@lru_cache(maxsize=4)
def _in_order(state: HostState, policy: HostPolicy, ignore_stopped: bool) -> HostState:
    state = state.ignoring_stopped() if ignore_stopped else state
    domains = tuple(sorted(state.domains, key=lambda domain: natural(domain.name)))
    return with_host_cpus_clear(replace(state, domains=domains, policy=policy))


@lru_cache(maxsize=4)
def _free_without(state: HostState, names: frozenset[str]) -> FreeResources:
    present = [domain.stored.placement for domain in state.domains if domain.name in names]
    return free_resources(state.without(names), present)


def _must_share(free: FreeResources, vms: Sequence[ResolvedVm]) -> bool:
    """Whether more VMs would own cores than there are cores, and all of them can float instead."""
    dedicated, pools = [vm for vm in vms if vm.dedicated], CpuPools(free)
    cores = len(free.cores) + len(free.overlapped - free.floated)
    return len(dedicated) > cores and all(_can_float(vm, pools) for vm in dedicated)


def _can_float(vm: ResolvedVm, pools: CpuPools) -> bool:
    request, current = vm.request, vm.request.current
    if request.cpus or request.needs_cores:
        return False
    if current and (current.realtime_vcpus or (current.dedicated_cpus and not request.domain)):
        return False
    return pools.widest(vm) >= max(vm.vcpus, 1)


def _as_shared(vm: ResolvedVm, host: Host, hypervisor: Hypervisor) -> ResolvedVm:
    return replace(resolve(vm.request, host, hypervisor, "shared"), entry=vm.entry, unit=vm.unit)


def _unknown_devices(host: Host, vms: Sequence[ResolvedVm]) -> Iterator[Notice]:
    """Refuse a new VM's device that the host lacks. An existing domain's gets a notice."""
    lacking = {
        (vm.entry, a): vm for vm in vms for a in vm.request.devices.hostdevs if _lacks(host, a)
    }
    for (entry, address), vm in lacking.items():
        text = f'"{entry}" passes {address} through, which the host does not have'
        if not vm.request.domain:
            raise NotOnHostError(
                text, "`vmplace probe` shows its devices, and `lspci -D` all of them"
            ).about(entry)
        yield Notice("device-missing", f"{text}, so it cannot start there", entry, address)
    missing = dict.fromkeys(
        (vm.entry, name)
        for vm in vms
        for name in vm.request.named_devices
        if all(affinity.name != name for affinity in vm.affinities)
        and (vm.entry, name) not in lacking
    )
    missing |= dict.fromkeys(
        (vm.entry, name)
        for vm in vms
        for name in vm.request.iothread_near
        if (device := host.device(name)) is None or device.node is None
    )
    for entry, name in missing if len(host.node_cores) > 1 else ():
        message = f'the node of {name} is unknown, so "{entry}" is placed without regard to it'
        yield Notice("device-node-unknown", message, entry, name)


def _lacks(host: Host, address: str) -> bool:
    """Whether the host is known not to have a PCI device.

    A source without drivers, such as hwloc, may leave out a card's lesser functions.
    """
    if not host.devices or host.device(address):
        return False
    card = host.device(f"{address[:-1]}0")
    return card is None or any(device.driver for device in host.devices)
