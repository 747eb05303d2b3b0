"""What it takes to move an existing domain: the policy that it keeps, and how much it hurts."""

from vmplace.host.model import Host
from vmplace.model.diff import memory_obstacle
from vmplace.model.placement import Placement
from vmplace.model.request import CpuPolicy
from vmplace.model.state import ExistingDomain
from vmplace.planner.request.resolve import natural


def needs_restart(domain: ExistingDomain) -> bool:
    """Whether it runs, and its memory can follow it to another node only at a restart."""
    return domain.live is not None and memory_obstacle(domain.live) is not None


def move_cost(domain: ExistingDomain) -> tuple[object, ...]:
    """A sort key, cheapest first: stopped domains, those that move live, copies, shared, small."""
    size = domain.placement.memory_kib, len(domain.pins)
    kind = domain.running, needs_restart(domain), not domain.stored.copied, bool(domain.dedicated)
    return *kind, *size, natural(domain.name)


def present_policy(host: Host, placement: Placement) -> CpuPolicy:
    """The way in which a domain that vmplace did not place holds its CPUs. A move keeps it."""
    placement = placement.on(host)
    pins = [placement.pins[v] for v in placement.plugged if v not in placement.shared_vcpus]
    if any(not pin or (len(pin) > 1 and len(host.cores_of(pin)) != 1) for pin in set(pins)):
        own = any(len(pin) == 1 for pin in pins) or placement.realtime_vcpus
        return "dedicated" if own else "shared"
    cores = host.cores_of(cpu for pin in pins for cpu in pin)
    flat = placement.topology is None or placement.topology.threads == 1
    spare_siblings = any(len(core.cpus) > 1 for core in cores)
    return "one-per-core" if flat and spare_siblings and len(cores) == len(pins) else "dedicated"
