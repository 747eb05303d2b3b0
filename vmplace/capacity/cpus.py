"""Who holds which cores, and which cores a VM may use."""

from collections.abc import Iterable
from typing import NamedTuple

from vmplace.arithmetic import grouped
from vmplace.host.model import Core, CoreKind, Fence, Host, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Constraints
from vmplace.model.placement import Placement
from vmplace.model.state import ExistingDomain


class Confinement(NamedTuple):
    """The cores that a VM may use, whoever has them now. The default allows every core."""

    kind: CoreKind | None = None
    nodes: IdSet = EMPTY
    level: str = "l3"  # what `units` counts: "socket", "node" or "l3"
    units: frozenset[int | None] = EMPTY

    @staticmethod
    def of(host: Host, constraints: Constraints, cpus: IdSet = EMPTY) -> "Confinement":
        """What its recorded constraints allow a VM that runs on these CPUs.

        A named node without CPUs is for the VM's memory, so it does not confine the vCPUs.
        """
        groups = frozenset(core.l3 for core in host.cores_of(cpus if constraints.per_l3 else ()))
        nodes = constraints.nodes.intersection(host.node_cores)
        return Confinement(constraints.core_kind, nodes, "l3", groups)

    def allows(self, core: Core) -> bool:
        """Whether the VM may run on this core."""
        return (
            self.kind in (None, core.kind)
            and (not self.nodes or core.node in self.nodes)
            and (not self.units or getattr(core, self.level) in self.units)
        )


def owned_cores(host: Host, placement: Placement) -> set[Core]:
    """The cores that a dedicated VM holds for itself.

    Those are the cores of its dedicated vCPUs, also of vCPUs that are not plugged in yet. So are
    the cores of its emulator and I/O threads, unless their pin only names whole nodes or its pool.
    """
    if not placement.dedicated_cpus:
        return set()
    helpers = EMPTY.union(*placement.helper_pins) - placement.pool_cpus
    whole = [cpus for node in host.nodes_of(helpers) if (cpus := host.node_cpus(node)) <= helpers]
    return host.cores_of(helpers.difference(*whole) | placement.dedicated_cpus)


def own_l3_cpus(host: Host, placement: Placement) -> IdSet:
    """The CPUs of the L3 groups that a VM with `own_l3` keeps every other VM out of."""
    if not (placement.own_l3 and placement.dedicated_cpus):
        return EMPTY
    groups = {core.l3_group for core in floated_cores(host, placement)}
    return cpus_of(core for group in groups for core in host.l3_cores[group])


def confined_cpus(host: Host, placement: Placement) -> IdSet:
    """The CPUs that any thread of a VM is pinned to. A pin to every CPU counts as no pin."""
    pins = {*placement.pins, *placement.helper_pins}
    return EMPTY.union(*(pin for pin in pins if not pin >= host.cpus))


def crowded_vcpus(host: Host, placement: Placement) -> dict[int, list[int]]:
    """The dedicated vCPUs of one VM that take turns on a host CPU, by that CPU.

    On POWER8, the threads of one guest core are all pinned to one CPU, and yet run at once.
    """
    own = placement.own_cpus
    threads = placement.seen_topology.threads if host.runs_guest_cores else 1
    by_cpu = grouped(own, own.__getitem__).items()
    return {cpu: vcpus for cpu, vcpus in by_cpu if vcpus[0] // threads != vcpus[-1] // threads}


def iothread_cpus(host: Host, domain: ExistingDomain) -> IdSet:
    """The CPUs of the cores that a domain's I/O threads have to themselves, by its metadata."""
    cores = map(host.cores_of, domain.own_iothreads.values())
    return cpus_of(core for pinned in cores if len(pinned) == 1 for core in pinned)


def floated_cores(host: Host, placement: Placement) -> set[Core]:
    """The cores that a VM's vCPUs are confined to. A pin to every CPU confines to none."""
    return host.cores_of(EMPTY.union(*(pin for pin in set(placement.pins) if not pin >= host.cpus)))


def share_a_core(host: Host, one: Placement, other: Placement) -> bool:
    """Whether either VM confines a vCPU to a core that the other has to itself.

    A pin to every CPU is the same as no pin: it holds no core, and so shares none.
    """
    return any(
        host.cores_of(own_l3_cpus(host, a) or a.dedicated_cpus) & floated_cores(host, b)
        for a, b in ((one, other), (other, one))
    )


def pinned_within(host: Host, placement: Placement, cpus: IdSet) -> IdSet:
    """The CPUs that any thread of a VM is pinned to on the cores of `cpus`."""
    return confined_cpus(host, placement) & host.whole_cores(cpus)


def refused_pins(placement: Placement, online: IdSet, fences: Iterable[Fence]) -> dict[str, IdSet]:
    """The pinned CPUs that a start would fail on, by the guest whose fence has closed them.

    The kernel refuses a pin that has only closed CPUs. It narrows a pin that has others, too.
    """
    closed = {fence.domain: fence.closed for fence in fences}
    left = online.difference(*closed.values())
    pins = {*(placement.pins[vcpu] for vcpu in placement.plugged), *placement.helper_pins}
    refused = EMPTY.union(*(pin for pin in pins if pin.isdisjoint(left)))
    return {name: cpus & refused for name, cpus in closed.items() if cpus & refused}
