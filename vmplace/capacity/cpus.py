"""Who holds which cores."""

from vmplace.host.model import Core, Host, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.model.state import ExistingDomain


def owned_cores(host: Host, placement: Placement) -> set[Core]:
    """The cores that a dedicated VM holds for itself.

    Those are the cores of its one-to-one pins, also of vCPUs that are not plugged in yet, and the
    cores of its emulator and I/O threads, unless their pin only names whole nodes.
    """
    if not placement.dedicated_cpus:
        return set()
    helpers = placement.emulator.union(*placement.iothreads.values())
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
    """Whether either VM has a vCPU on a core where the other has a dedicated one."""
    return any(
        not host.cores_of(a.dedicated_cpus).isdisjoint(host.cores_of(b.cpus))
        for a, b in ((one, other), (other, one))
    )


def pinned_within(host: Host, placement: Placement, cpus: IdSet) -> IdSet:
    """The CPUs that any thread of a VM is pinned to on the cores of `cpus`."""
    pins = {*placement.pins, placement.emulator, *placement.iothreads.values()}
    pinned = EMPTY.union(*(pin for pin in pins if not pin >= host.cpus))
    return pinned.intersection(cpu for core in host.cores_of(cpus) for cpu in core.cpus)
