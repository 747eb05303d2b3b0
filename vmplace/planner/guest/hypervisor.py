"""A plan against its hypervisor: what that one refuses, and what is in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vmplace.capacity import hypervisor
from vmplace.capacity.hostdevs import HOST_USES
from vmplace.capacity.iommu import split_groups
from vmplace.host.abilities import cpu_shares, default_machine
from vmplace.host.bootargs import service_cpus
from vmplace.idset import format_ids
from vmplace.model.domain import Domain
from vmplace.model.placement import XAPIC_IDS
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list
from vmplace.planner.guest.caches import is_zen1, zen1_misleads
from vmplace.startable.checks import OF_PLACEMENT, faults, refuse_or_tell
from vmplace.startable.cpus import vcpu_limit
from vmplace.startable.memory import prefers_several_nodes
from vmplace.startable.reason import Start, Stops

_OLD_Q35_VCPUS = 288  # the most before QEMU 8.1


def suit_hypervisor(plan: Plan, state: HostState) -> Plan:
    """The plan with notices about its hypervisor. Raises InputError past that one's limits."""
    domains = [_as_domain(vm, plan, state) for vm in plan.vms]
    planned = {domain.name for domain in domains}
    others = [d.domain for d in state.domains if not d.stopped_stranger and d.name not in planned]
    holders = [domain for domain in (*domains, *others) if domain.hostdevs]
    found = (f for d in domains for f in faults(Start(plan.host, d, holders), OF_PLACEMENT))
    notices = [*refuse_or_tell(found, Stops.PLAN), *_about_weights(plan, state)]
    if plan.hypervisor != "xen":
        notices += [
            *_about_vcpus(plan, domains),
            *_about_memory(domains),
            *_about_devices(plan, domains, holders, state),
            *_about_zen1(plan),
            *_about_partition(plan),
        ]
    return replace(plan, vms=_with_plain_weights(plan), notices=(*plan.notices, *notices))


def _as_domain(vm: PlannedVm, plan: Plan, state: HostState) -> Domain:
    """What is known of a VM's XML before it is written. Apply checks the XML itself."""
    if (existing := state.by_name.get(vm.name)) and vm.request.current:
        by_hand = (a for a in existing.stored.hostdevs if a not in existing.stored.own_devices)
        hostdevs = tuple(dict.fromkeys((*by_hand, *vm.request.devices.hostdevs)))
        domain = replace(existing.stored, placement=vm.placement, hostdevs=hostdevs)
    else:
        machine = None if vm.request.base else default_machine(plan.host.arch)
        domain = Domain(
            vm.placement,
            type=plan.hypervisor,
            machine=machine,
            hostdevs=vm.request.devices.hostdevs,
        )
    remapped = plan.host.arch == "x86_64" and vm.placement.seen_topology.apic_ids > XAPIC_IDS
    return replace(domain, emulated_iommu=True) if remapped else domain


def _with_plain_weights(plan: Plan) -> tuple[PlannedVm, ...]:
    """The plan's VMs, where a new shared VM of weight 1 states its shares beside weighted ones.

    Their ratios then hold even on a host whose own default is on another scale.
    """
    plain = cpu_shares(1, plan.host, xen=plan.hypervisor == "xen")
    weighted = any(vm.request.weight != 1 and vm.placement.shares for vm in plan.vms)

    def states_them(vm: PlannedVm) -> bool:
        current = vm.request.current
        wanted = current.shares == plain if current else weighted and not vm.request.base
        return wanted and vm.placement.shares is None and not vm.placement.dedicated_cpus

    return tuple(
        replace(vm, placement=replace(vm.placement, shares=plain)) if states_them(vm) else vm
        for vm in plan.vms
    )


def _about_weights(plan: Plan, state: HostState) -> Iterator[Notice]:
    if not any(vm.placement.floating for vm in plan.vms):
        return
    planned = {vm.name for vm in plan.vms}
    others = (d for d in state.domains if d.holds_resources and d.name not in planned)
    if old := [d.name for d in others if hypervisor.misscaled_weight(plan.host, d.stored)]:
        text = (
            f"the CPU shares of {name_list(old)} are on another scale than this host's, and so out "
            "of proportion to this plan's; to mend them, apply their spec again, or `audit --fix`"
        )
        yield Notice("shares-misscaled", text, *old)


def _about_vcpus(plan: Plan, domains: Sequence[Domain]) -> Iterator[Notice]:
    for domain in domains:
        vcpus, most = len(domain.placement.pins), vcpu_limit(plan.host, domain)
        if vcpus == most:
            text = f'"{domain.name}" has {most} vCPUs, the most that {domain.machine} takes here'
            yield Notice("most-vcpus", text, domain.name)
        elif most is None and vcpus > _OLD_Q35_VCPUS and plan.host.arch == "x86_64":
            text = (
                f'"{domain.name}" has {vcpus} vCPUs, and more than {_OLD_Q35_VCPUS} need a q35 '
                "machine of QEMU 8.1 or later (9.0 past 1024); with --connect, the host's limit "
                "is known"
            )
            yield Notice("needs-new-q35", text, domain.name)


def _about_memory(domains: Sequence[Domain]) -> Iterator[Notice]:
    if names := [d.name for d in domains if prefers_several_nodes(d.placement)]:
        text = (
            f"the memory of {name_list(names)} prefers several nodes, which needs libvirt 9.0, "
            "Linux 5.15 and libnuma 2.0.15; QEMU 7.2 prefers only the first of them"
        )
        yield Notice("prefers-several-nodes", text, *names)


def _about_devices(
    plan: Plan, domains: Sequence[Domain], holders: Sequence[Domain], state: HostState
) -> Iterator[Notice]:
    in_turn = {d.name for d in state.domains if d.stored.constraints.share_devices}
    in_turn.update(vm.name for vm in plan.vms if vm.request.constraints.share_devices)
    for vm, domain in zip(plan.vms, domains, strict=True):
        had = state.by_name[vm.name].stored.hostdevs if vm.name in state.by_name else ()
        if gained := [
            a for a in vm.request.devices.hostdevs if a not in had and not vm.request.domain
        ]:
            rivals = [] if vm.name in in_turn else [h for h in holders if h.name not in in_turn]
            if error := next(split_groups(plan.host, domain, rivals), None):
                raise error
        for device in filter(None, map(plan.host.device, gained)):
            if device.host_use:
                use = HOST_USES[device.host_use]
                until = "; apply refuses that until the host has released it"
                until = "" if device.host_use == "console" else until
                text = f'"{vm.name}" takes {device.address} as it starts, though that {use}{until}'
                yield Notice("takes-host-device", text, vm.name, device.address)
    named = (address for vm in plan.vms for address in vm.request.devices.chosen)
    if ports := [d for d in map(plan.host.device, named) if d and d.interfaces and not d.driver]:
        text = (
            f"the host's description does not say whether it uses {ports[0].interfaces[0]} and the "
            "other chosen interfaces; apply refuses one that is up"
        )
        yield Notice("interface-use-unknown", text)


def _about_zen1(plan: Plan) -> Iterator[Notice]:
    if plan.hypervisor != "kvm" or not is_zen1(plan.host):
        return
    linux = (vm for vm in plan.vms if vm.request.os == "other")
    if names := [vm.name for vm in linux if zen1_misleads(plan.host, vm.placement)]:
        text = (
            f"Linux in {name_list(names)} will not see the true L3 groups: on Zen 1 it ignores "
            "the topology, and takes each 8 APIC ids as one group"
        )
        yield Notice("zen1-hides-l3", text, *names)


def _about_partition(plan: Plan) -> Iterator[Notice]:
    """Where the host's command line works against the plan."""
    host, services = plan.host, service_cpus(plan.host)
    if split := host.split_by_isolation:
        text = (
            f"the kernel isolates CPUs {format_ids(split)} and not their siblings, so the host's "
            "work still runs on those cores (isolation-splits-core); isolate whole cores"
        )
        yield Notice("isolation-splits-core", text)
    shared = [vm.name for vm in plan.vms if vm.placement.dedicated_cpus & services]
    if shared and not plan.isolate:
        text = (
            f"{name_list(shared)} will share cores with the host's services, which "
            f"systemd.cpu_affinity keeps on {format_ids(services)}; reserve those, or change it"
        )
        yield Notice("shares-with-services", text, *shared)
