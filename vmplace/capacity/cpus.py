"""Who holds which cores, and which cores a VM may use."""

from typing import NamedTuple

from vmplace.host.model import Core, CoreKind, Host, cpus_of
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

    Those are the cores of its one-to-one pins, also of vCPUs that are not plugged in yet, and the
    cores of its emulator and I/O threads, unless their pin only names whole nodes.
    """
    if not placement.dedicated_cpus:
        return set()
    helpers = EMPTY.union(*placement.helper_pins)
    whole = [cpus for node in host.nodes_of(helpers) if (cpus := host.node_cpus(node)) <= helpers]
    return host.cores_of(helpers.difference(*whole) | placement.dedicated_cpus)


def iothread_cpus(host: Host, domain: ExistingDomain) -> IdSet:
    """The CPUs of the cores that a domain's I/O threads have to themselves, by its metadata."""
    cores = map(host.cores_of, domain.own_iothreads.values())
    return cpus_of(core for pinned in cores if len(pinned) == 1 for core in pinned)


def floated_cores(host: Host, placement: Placement) -> set[Core]:
    """The cores that a VM's vCPUs are confined to. A pin to every CPU confines to none."""
    return host.cores_of(EMPTY.union(*(pin for pin in set(placement.pins) if not pin >= host.cpus)))


def share_a_core(host: Host, one: Placement, other: Placement) -> bool:
    """Whether either VM confines a vCPU to a core where the other has a dedicated one.

    A pin to every CPU is the same as no pin: it holds no core, and so shares none.
    """
    return any(
        not host.cores_of(a.dedicated_cpus).isdisjoint(floated_cores(host, b))
        for a, b in ((one, other), (other, one))
    )


def pinned_within(host: Host, placement: Placement, cpus: IdSet) -> IdSet:
    """The CPUs that any thread of a VM is pinned to on the cores of `cpus`."""
    pins = {*placement.pins, *placement.helper_pins}
    pinned = EMPTY.union(*(pin for pin in pins if not pin >= host.cpus))
    return pinned & host.whole_cores(cpus)
