"""The planner's entry: a host, a spec and what is taken, to a plan."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.free import FreeResources
from vmplace.capacity.taken import charge_domains, charge_unknown_users, free_resources
from vmplace.errors import InputError
from vmplace.host.model import Host, Hypervisor
from vmplace.idset import EMPTY, IdSet
from vmplace.limits import MAX_VMS
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.model.state import HostState
from vmplace.phrases import count_of
from vmplace.planner.assemble import about_others, assemble
from vmplace.planner.nofit.refusal import refusal
from vmplace.planner.request import expand as rows
from vmplace.planner.request.resolve import ResolvedVm, natural, resolve
from vmplace.planner.shared import CpuPools
from vmplace.planner.stages import Arrangement, Task, arrange


def make_plan(state: HostState, spec: Spec) -> Plan:
    """Place the spec's VMs on what the host's policy and its other domains leave.

    A domain that vmplace created and that has the name of one of the spec's VMs is that VM. It
    stays where it is if that still meets the request. Raises InputError or DoesNotFitError.
    """
    host, policy = state.host, state.policy.with_spec(spec)
    hypervisor = spec.hypervisor or host.hypervisor or "kvm"
    if not host.node_cores:
        raise InputError(f"no CPU of {host.name} is in a node", "describe the host another way")
    if (count := sum(request.count or 1 for request in spec.vms)) > MAX_VMS:
        raise rows.too_many(count)
    state = HostState(host, tuple(sorted(state.domains, key=lambda d: natural(d.name))), policy)
    task, others, notices = _task(state, spec, hypervisor)
    found = arrange(task)
    if found.left_out:

        def without(names: set[str]) -> Task:
            groups = (replace(g, vms=tuple(set(g.vms) - names)) for g in spec.groups)
            return _task(state.without(names), replace(spec, groups=tuple(groups)), hypervisor)[0]

        raise refusal(task, found, others, without)
    plan = assemble(task, found, hypervisor)
    realtime = (found.allocations[vm.name] for vm in plan.vms if vm.request.realtime)
    return replace(
        plan,
        host_cpus=plan.host_cpus | (_unused(plan, found) if policy.reserve.unused_cores else EMPTY),
        taken=others,
        set_aside=policy.set_aside,
        isolate=frozenset(
            cpu for allocation in realtime for core in allocation.cores for cpu in core.cpus
        ),
        max_cstate=spec.max_cstate,
        notices=(*notices, *about_others(plan, others), *plan.notices),
    )


def _unused(plan: Plan, found: Arrangement) -> IdSet:
    """The CPUs of the cores that no VM owns or floats on, and that the kernel does not isolate."""
    closed = plan.host.isolated.union(*(vm.placement.cpus for vm in plan.vms))
    return EMPTY.union(*(core.cpus for core in found.free.cores if closed.isdisjoint(core.cpus)))


def _task(
    state: HostState, spec: Spec, hypervisor: Hypervisor
) -> tuple[Task, tuple[Placement, ...], list[str]]:
    """What is to be arranged, the taken domains that are not part of it, and notices."""
    host, adopted = state.host, {request.name for request in spec.vms if request.domain}
    created = [d.stored.placement for d in state.domains if d.stored.created]
    currents = rows.existing_members(spec.vms, [p for p in created if p.name not in adopted])
    free = free_resources(state.without(adopted | currents.keys()))
    vms, max_entries = _resolve_all(spec, free, hypervisor, currents)
    planned = {vm.name for vm in vms if vm.name in currents} | adopted
    charge_domains(free, [state.by_name[name] for name in currents if name not in planned])
    others = tuple(p for domain in state.without(planned).domains for p in domain.placements)

    notices = [*free.reserve.notices, *_unknown_devices(host, [*vms, *max_entries])]
    if not host.l3_kib and any(request.per == "l3" for request in spec.vms):
        notices.append(f"{host.name} has no known L3 groups, so VMs are placed per node instead")
    present = {vm.name: [vm.request.current] for vm in vms if vm.request.current}
    for domain in (d for d in state.domains if d.live and d.name in present):
        present[domain.name].append(domain.placement)
    notices += charge_unknown_users(free, present.values())
    if shared := _as_shared(free, vms, hypervisor):
        notices.append(
            f"{count_of(len(vms), 'VM')} and only {count_of(len(free.cores), 'free core')}: "
            "the VMs float in shared pools instead of owning cores"
        )
        vms = shared
    known = [p.name for p in others] + [entry.entry for entry in max_entries]
    groups = sorted((rows.expand_group(g, vms, known) for g in spec.groups), key=repr)
    return Task(free, vms, max_entries, groups, spec.vcpus_per_cpu), others, notices


def _resolve_all(
    spec: Spec, free: FreeResources, hypervisor: Hypervisor, currents: Mapping[str, Placement]
) -> tuple[list[ResolvedVm], list[ResolvedVm]]:
    """The single VMs, and the rows that get as many VMs as fit."""
    vms: list[ResolvedVm] = []
    max_entries = []
    for request in sorted(spec.vms, key=lambda r: (rows.fills_host(r), natural(r.name))):
        entry = resolve(request, free.host, hypervisor, request.cpus or "dedicated")
        if rows.fills_host(request):  # it passes over the names that other entries have
            named = {vm.name for vm in vms}
            currents = {name: at for name, at in currents.items() if name not in named}
            one_core = (
                max(len(core.cpus) for core in free.host.cores)
                if entry.policy == "dedicated"
                else 1
            )
            max_entries.append(entry.resized(entry.vcpus or one_core))
        vms += rows.expand(entry, free, currents)
    if len(max_entries) + any(not vm.vcpus for vm in vms) > 1:
        # Several things take all that they can, so each open row gets its first VM before that.
        started = {vm.entry for vm in vms}
        vms += [
            rows.member(r, r.request.names(2)[0]) for r in max_entries if r.entry not in started
        ]
    rows.check_names(vms)
    return sorted(vms, key=lambda vm: natural(vm.name)), max_entries


def _as_shared(
    free: FreeResources, vms: Sequence[ResolvedVm], hypervisor: Hypervisor
) -> list[ResolvedVm] | None:
    """The VMs as shared ones, if there are more than free cores and none has to own a core."""
    dedicated = [vm for vm in vms if vm.dedicated]
    if len(dedicated) <= len(free.cores):
        return None
    pools = CpuPools(free, (), None)
    for vm in dedicated:
        request, current = vm.request, vm.request.current
        if (
            request.cpus
            or request.realtime
            or vm.emulator_cores
            or pools.widest(vm) < max(vm.vcpus, 1)
        ):
            return None
        if current and (current.realtime_vcpus or (current.dedicated_cpus and not request.domain)):
            return None
    return [
        replace(resolve(vm.request, free.host, hypervisor, "shared"), entry=vm.entry, unit=vm.unit)
        if vm.dedicated
        else vm
        for vm in vms
    ]


def _unknown_devices(host: Host, vms: Sequence[ResolvedVm]) -> Iterator[str]:
    missing: Counter[tuple[str, str]] = Counter()
    for vm in vms:
        found = {affinity.name for affinity in vm.affinities}
        missing.update(
            (vm.entry, n) for n in vm.request.near + vm.request.hostdevs if n not in found
        )
    for entry, name in missing if len(host.node_cores) > 1 else ():
        yield f'the node of {name} is unknown, so "{entry}" is placed without regard to it'
