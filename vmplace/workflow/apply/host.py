"""Whether the host behind a connection is the one that a plan is for, and can run its guests."""

from collections.abc import Iterator, Sequence

from vmplace.arithmetic import grouped
from vmplace.capacity.hostdevs import HOST_USES
from vmplace.errors import InUseError, WrongHostError
from vmplace.host.load import local_host
from vmplace.host.model import Host, cpus_of
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import reported_host
from vmplace.hypervisor.pinning import online_cpus
from vmplace.hypervisor.presence import guest_types
from vmplace.idset import IdSet, format_ids
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.units import format_size
from vmplace.workflow.apply.targets import Target

_MEMORY_SLACK = 0.99  # the kernel keeps a little more or less of a node at each boot


def check_topology(connection: Connection) -> None:
    """Refuse a host whose online CPUs are not the ones that libvirt knows.

    libvirt reads the host's CPUs once, when its daemon starts, and pins guests by that list.
    """
    if not connection.qemu:
        return
    known, online = reported_host(connection).cpus, online_cpus(connection)
    unlisted = online - known
    if unlisted and connection.local:  # libvirt never lists a CPU that is on no node
        unlisted -= cpus_of(core for core in local_host().cores if core.node is None)
    if unlisted or known - online:
        raise WrongHostError(
            f"libvirt and sysfs differ: libvirt knows CPUs {format_ids(known)}, but "
            f"{format_ids(online)} are online, as after SMT or a CPU was switched on or off",
            "restart libvirt's daemon on that host (systemctl restart libvirtd, or virtqemud); "
            "guests keep running",
        )


def check_emulators(connection: Connection, targets: Sequence[Target]) -> None:
    """Refuse a domain of a type and architecture that libvirt has no emulator for."""
    offered = guest_types(connection) if targets else None
    for target in targets:
        kind = target.domain.type, target.domain.arch
        if offered is None or kind in offered or not kind[1]:
            continue
        if target.root.find("devices/emulator") is None:  # libvirt would try that one
            raise WrongHostError(
                f'"{target.name}" is a {kind[0]} guest for {kind[1]}, which {connection.uri} '
                "cannot run",
                "`virt-host-validate qemu` on that host says why; --hypervisor qemu needs no KVM",
            ).about(target.name)


def check_host(plan: Plan, host: Host, uri: str) -> None:
    """The plan's host must be the connection's, as it is now."""
    if difference := next(_host_differences(plan.host, host), None):
        raise WrongHostError(
            f'the plan is for a host ("{plan.host.name}") that is not the one behind {uri} as it '
            f"is now: {difference}",
            "plan for this host: leave out --host, and make a saved plan again",
        )
    if host.hypervisor and (plan.hypervisor == "xen") != (host.hypervisor == "xen"):
        raise WrongHostError(
            f"the plan is for {plan.hypervisor}, but {uri} runs {host.hypervisor} guests",
            "leave out --hypervisor, or connect to the right driver",
        )


def check_chosen_devices(state: HostState, plan: Plan) -> None:
    """Refuse to give a VM a device that the host uses, which the VM's start would take away.

    A plan that was made from a file may have chosen one. A console may be given by its address.
    """
    for vm in plan.vms:
        had = state.by_name[vm.name].stored.hostdevs if vm.name in state.by_name else ()
        for device in filter(None, map(state.host.device, vm.request.devices.chosen)):
            if device.host_use and device.address not in had:
                raise InUseError(
                    f'the plan chose {device.address} for "{vm.name}", and that '
                    f"{HOST_USES[device.host_use]}",
                    "plan for this host: leave out --host, and make a saved plan again",
                ).about(vm.name)
        listed = () if vm.request.domain else vm.request.devices.hostdevs
        for device in filter(None, map(state.host.device, listed)):
            if device.host_use in ("disk", "network") and device.address not in had:
                node = "pci_" + device.address.replace(":", "_").replace(".", "_")
                raise InUseError(
                    f'"{vm.name}" would take {device.address} from the host as it starts, and that '
                    f"{HOST_USES[device.host_use or '']}",
                    f"if the host can do without it, run `virsh nodedev-detach {node}` first",
                ).about(vm.name)


def _host_differences(planned: Host, real: Host) -> Iterator[str]:
    if planned.arch != real.arch:
        yield f"it is {planned.arch}, not {real.arch}"
    if planned.cpus != real.cpus:
        yield f"it has CPUs {format_ids(planned.cpus)}, not {format_ids(real.cpus)}"
    for ours, theirs in zip(planned.cores, real.cores, strict=False):
        if ours.cpus != theirs.cpus:
            yield f"CPU {ours.cpus[0]} has other siblings"
        if ours.node != theirs.node:
            yield f"CPU {ours.cpus[0]} is on node {ours.node}, not {theirs.node}"
    for level, name in (("socket", "sockets"), ("l3", "L3 groups")):
        groups = [_groups(host, level) for host in (planned, real)]
        if all(groups) and groups[0] != groups[1]:
            yield f"its CPUs form other {name}"
    for node in planned.nodes:
        kib = real.node[node.id].memory_kib if node.id in real.node else 0
        if kib is not None and kib < (node.memory_kib or 0) * _MEMORY_SLACK:
            had = format_size(node.memory_kib or 0)
            yield f"its node {node.id} has {had}, not {format_size(kib)}"
    for device in planned.devices:
        now = real.device(device.address)
        if now and None not in (now.node, device.node) and now.node != device.node:
            yield f"its device {device.address} is on node {device.node}, not {now.node}"


def _groups(host: Host, level: str) -> set[IdSet]:
    """The CPUs of each socket or L3 group, as sources number those differently."""
    groups = grouped(host.cores, lambda core: getattr(core, level))
    return set() if None in groups else {cpus_of(cores) for cores in groups.values()}
