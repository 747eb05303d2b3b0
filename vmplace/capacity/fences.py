"""Which CPUs each running guest should have to itself. `enforce` and the audit both ask this."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.cpus import iothread_cpus
from vmplace.host.model import Host, cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.phrases import named

_Obstacle = tuple[IdSet, str, str, tuple[str, ...]]  # CPUs, a code, the reason, and other guests


@dataclass(frozen=True)
class WantedFence:
    """The fence that one running guest should have."""

    cpus: IdSet
    inside: frozenset[str]  # the groups of its threads that run there, as `thread_pins` names them
    isolated: Mapping[str, IdSet]  # the pins of the real-time vCPUs that share no CPU, by group
    conflicts: tuple[Notice, ...] = ()  # why some CPUs of its cores are left out


def thread_pins(domain: ExistingDomain) -> dict[str, IdSet]:
    """The pin of each group of a guest's threads, by the name that libvirt gives its cgroup."""
    return {
        **{f"vcpu{vcpu}": pin for vcpu, pin in domain.pins.items()},
        **{f"iothread{number}": pin for number, pin in domain.placement.iothreads.items()},
        "emulator": domain.placement.emulator,
    }


def wanted_fences(state: HostState) -> dict[str, WantedFence]:
    """The fence of each running guest that vmplace gave cores of its own, by the guest's name."""
    if not state.policy.enforce:
        return {}
    host, running = state.host, [domain for domain in state.domains if domain.running]
    owned = {domain.name: cpus for domain in running if (cpus := _owned_cpus(host, domain))}
    claimed = EMPTY.union(*owned.values())
    obstacles = [*_of_host(state, claimed), *_of_guests(host, running, owned, claimed)]
    by_cpu = lists_by_key((cpu, obstacle) for obstacle in obstacles for cpu in obstacle[0])
    return {
        name: _fence(
            state.by_name[name],
            cpus,
            list(dict.fromkeys(o for cpu in sorted(cpus) for o in by_cpu.get(cpu, ()))),
        )
        for name, cpus in owned.items()
    }


def _owned_cpus(host: Host, domain: ExistingDomain) -> IdSet:
    """The CPUs of the cores of its plugged vCPUs, and of helper threads that have their own."""
    if domain.xen or not domain.domain.placed_by_vmplace or not domain.dedicated:
        return EMPTY
    cpus = cpus_of(host.cores_of(domain.dedicated)) | iothread_cpus(host, domain)
    emulator = host.cores_of(domain.placement.emulator)
    if domain.domain.dedicated_emulator and len(emulator) == 1:
        cpus |= cpus_of(emulator)
    return cpus


def _of_host(state: HostState, claimed: IdSet) -> Iterator[_Obstacle]:
    host, policy = state.host, state.policy
    for entry in policy.set_aside:
        yield entry.cpus, "fence-set-aside", f'the policy sets aside for "{entry.name}"', ()
    yield policy.reserve.cpus or EMPTY, "fence-reserved", "the policy keeps for the host", ()
    usable = host.cpus.difference(host.isolated, *(entry.cpus for entry in policy.set_aside))
    if usable and usable <= claimed:
        last = cpus_of(host.cores_of([min(usable)]))
        yield last, "fence-last-core", "the host needs, as it has no other core left", ()


def _of_guests(
    host: Host, running: list[ExistingDomain], owned: Mapping[str, IdSet], claimed: IdSet
) -> Iterator[_Obstacle]:
    """The pins that a fence would break, and the cores that two guests own.

    A pin to a range gives way as long as it keeps a CPU for each vCPU that has that pin.
    """
    owners = Counter(cpu for cpus in owned.values() for cpu in cpus)
    for domain in running:
        own, vcpus = owned.get(domain.name, EMPTY), Counter(domain.pins.values())
        needed = frozenset(cpu for cpu in own if owners[cpu] > 1)
        for pin in set(thread_pins(domain).values()):
            if pin & claimed and not pin >= host.cpus:
                kept = (pin & host.cpus) - (EMPTY if pin <= own else claimed)
                if len(kept) < min(vcpus[pin] or 1, len(pin & host.cpus)):
                    needed |= pin
        if needed:
            yield needed, "fence-pinned", f'"{domain.name}" is pinned to', (domain.name,)


def _fence(domain: ExistingDomain, owned: IdSet, obstacles: list[_Obstacle]) -> WantedFence:
    cpus, conflicts = owned, []
    for blocked, code, why, others in obstacles:
        if (lost := cpus & blocked) and domain.name not in others:
            text = f'the fence of "{domain.name}" leaves out {named("CPU", lost)}, which {why}'
            conflicts.append(Notice(code, text, domain.name, *others))
            cpus -= lost
    inside = {group: pin for group, pin in thread_pins(domain).items() if pin and pin <= owned}
    users = Counter(cpu for pin in inside.values() for cpu in pin)
    realtime = (f"vcpu{vcpu}" for vcpu in sorted(domain.placement.realtime_vcpus))
    isolated = {
        group: inside[group]
        for group in realtime
        if group in inside and all(cpu in cpus and users[cpu] == 1 for cpu in inside[group])
    }
    return WantedFence(cpus, frozenset(inside), isolated, tuple(conflicts))
