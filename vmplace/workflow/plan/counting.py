"""The steps of `capacity`: from a VM's size and the hosts to the number that fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from vmplace.capacity.stopped import stopped_notice
from vmplace.errors import InputError, UsageError, VmplaceError
from vmplace.fleet.choose import on_host
from vmplace.fleet.count import HostCount, Loss, count_on, loss_of
from vmplace.inventory.movable import movable_request
from vmplace.inventory.source import read_inventory
from vmplace.inventory.state import Inventory
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.request import Existing, Spec, VmRequest
from vmplace.notice import Notice
from vmplace.planner.moves.domains import present_policy
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.cpus import veto_of_bases, vetoes_of_domains
from vmplace.workflow.plan.fleet import HostPlanner, read_fleet_for, spec_data
from vmplace.workflow.plan.inputs import PlanInputs, spec_from
from vmplace.workflow.plan.neighbours import with_originals

_SIZE_HINT = "write, for example: vmplace capacity --vcpus 8 --memory 32GiB"


@dataclass(frozen=True)
class Capacity:
    """How many more VMs like `vm` fit."""

    vm: VmRequest
    hosts: tuple[HostCount, ...]
    losses: tuple[Loss, ...] | None  # for each host of a fleet
    unreachable: Mapping[str, str]
    notices: tuple[Notice, ...]

    @property
    def total(self) -> int:
        """The number on all hosts."""
        return sum(host.count for host in self.hosts)

    @property
    def absorbs_any_loss(self) -> bool | None:
        """Whether any one host could be lost. None without a fleet, or if a silent host decides."""
        if self.losses is None or self.unreachable:
            return None
        return all(loss.absorbed for loss in self.losses)


def measure_capacity(inputs: PlanInputs, fleet_file: Path | None, operator: Operator) -> Capacity:
    """Count on the host that the inputs name, or on each host of a fleet."""
    spec, notices = _one_entry(inputs)
    if fleet_file:
        found, remarks = read_fleet_for(inputs, fleet_file)
        fleet, inventories = found.fleet, found.inventories
    else:
        raw = read_inventory(inputs.source.or_default_connection())
        inventory = raw.parsed()
        if spec.ignore_stopped:
            inventory = replace(inventory, state=inventory.state.ignoring_stopped())
        host = FleetHost.of(inventory.state)
        fleet, inventories = Fleet((host,)), {host.name: inventory}
        remarks = [*raw.notices, *raw.host.unknown]
    notices += remarks
    if stopped := [d.name for host in fleet.hosts for d in host.state.stopped_strangers]:
        notices.append(stopped_notice(stopped))
    spec, originals = with_originals(spec, {})
    spec = _under_free_name(spec, fleet)
    planner = HostPlanner(inventories, originals, inputs.move_others)
    veto = veto_of_bases(found, spec, originals) if fleet_file else None
    would_place, counts = cache(planner.would_place), []
    for host in operator.each("counting on", fleet.by_name):
        try:
            counts.append(count_on(host, spec, planner.finished, would_place(host), veto))
        except VmplaceError as error:
            raise on_host(host.name, error) from error
    losses = None
    if fleet_file:
        settings, vetoes = replace(spec, vms=(), groups=()), vetoes_of_domains(found)
        losses = tuple(
            loss_of(
                fleet,
                host,
                _restarted(inventories[host.name]),
                settings,
                replace(planner, improve=False).bare,
                would_place,
                vetoes[host.name],
            )
            for host in operator.each("trying the loss of", fleet.by_name)
        )
    return Capacity(spec.vms[0], tuple(counts), losses, fleet.unreachable, tuple(notices))


def _one_entry(inputs: PlanInputs) -> tuple[Spec, list[Notice]]:
    if inputs.vms:
        raise UsageError("capacity finds the number of VMs, so it cannot take --vms", _SIZE_HINT)
    one_kind = UsageError(
        "capacity counts new VMs of one kind, host by host",
        "keep one entry of vms at most, and leave out domains, per, and rules by host or label",
    )
    try:
        spec, notices = spec_from(replace(inputs, vms=1), spec_data(inputs))
    except UsageError as error:
        if "--vms" in error.subjects:  # the user did not type it
            raise one_kind from error
        raise
    vm = spec.vms[0]
    if spec.vms[1:] or spec.held or vm.per or any(group.across_hosts for group in spec.groups):
        raise one_kind
    if vm.max_sizes:
        raise UsageError("capacity counts VMs of one size, which cannot be max", _SIZE_HINT)
    if not (vm.vcpus and vm.memory_kib):
        raise UsageError("capacity needs the VM's vCPUs and memory", _SIZE_HINT)
    return replace(spec, vms=(replace(vm, cpus=vm.cpus or "dedicated", numbered=True),)), notices


def _under_free_name(spec: Spec, fleet: Fleet) -> Spec:
    """The spec under a name that no domain has, as the counted VMs come on top of those."""
    (entry,) = spec.vms
    name = entry.name
    while any(domain.startswith(name) for domain in fleet.homes):
        name = f"new-{name}"
    groups = []
    for group in spec.groups:
        groups.append(replace(group, vms=tuple(name if n == entry.name else n for n in group.vms)))
    return replace(spec, vms=(replace(entry, name=name),), groups=tuple(groups))


def _restarted(inventory: Inventory) -> list[VmRequest]:
    """Each domain that holds resources, as a new VM of its size and with what it remembers."""
    requests = []
    for domain in (domain for domain in inventory.state.domains if domain.holds_resources):
        try:
            own = movable_request(inventory, domain.name)
        except InputError:  # vmplace may not change it, but it needs room all the same
            at = domain.placement
            policy = present_policy(inventory.state.host, at)
            own = VmRequest(domain.name, vcpus=at.vcpu_count, memory_kib=at.memory_kib, cpus=policy)
        anew = own.changed(domain=None, existing=Existing(), memberships=())
        far_nodes, demands = inventory.state.host.far_nodes, domain.stored.placement.demands
        far_kib = sum(d.memory_kib for d in demands if d.nodes and d.nodes <= far_nodes)
        if 0 < far_kib < (own.memory_kib or 0):
            anew = anew.changed(memory_kib=(own.memory_kib or 0) - far_kib, far_memory_kib=far_kib)
        hostdevs = domain.stored.hostdevs
        requests.append(anew.changed(hostdevs=hostdevs))
    return requests
