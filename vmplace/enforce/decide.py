"""From a host's state and its kernel's settings to the actions that make them match. It is pure."""

from vmplace.capacity.fences import WantedFence, thread_pins, wanted_fences
from vmplace.enforce.confinement import decide_confinement
from vmplace.enforce.interrupts import decide_interrupts
from vmplace.enforce.partitions import decide_partitions
from vmplace.enforce.pools import decide_pools
from vmplace.enforce.values import Cpuset, Decision, Kernel
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.phrases import some_names


def decide(state: HostState, kernel: Kernel, *, retry: bool = True) -> Decision:
    """What to do. Under `enforce: false`, that is only to put back what earlier runs changed.

    `retry` is as for `decide_pools`.
    """
    decision = Decision(kernel.ledger)
    wanted = wanted_fences(state)
    decision.notices += (notice for fence in wanted.values() for notice in fence.conflicts)
    wanted = {name: fence for name, fence in wanted.items() if fence.cpus}
    ready = _with_cgroups(decision, state, kernel, wanted)
    decide_partitions(decision, kernel, ready)
    decide_confinement(decision, state, kernel, ready)
    decide_interrupts(decision, state, kernel, wanted)
    if state.policy.enforce:
        decide_pools(decision, state, pool_hook=kernel.pool_hook, retry=retry)
    return decision


def _with_cgroups(
    decision: Decision, state: HostState, kernel: Kernel, wanted: dict[str, WantedFence]
) -> dict[str, WantedFence]:
    """The fences of the guests whose threads libvirt has put in cgroups of their own."""
    ready = {name: f for name, f in wanted.items() if _is_ready(state.by_name[name], kernel)}
    if names := [name for name in wanted if name not in ready]:
        if state.host.cgroup_version == 1:
            code = "fence-cgroup-v1"
            why = "the host uses cgroup v1; boot it with systemd.unified_cgroup_hierarchy=1"
        else:
            code = "fence-no-cgroups"
            why = "libvirt has not put each thread in a cpuset, as is normal while a guest starts"
        text = f"{some_names(names)} cannot be fenced, because {why}"
        decision.notices.append(Notice(code, text, *names))
    return ready


def _is_ready(domain: ExistingDomain, kernel: Kernel) -> bool:
    """Whether libvirt is done with the guest's cgroups. It moves the threads in last."""
    guest = kernel.guests.get(domain.name)
    return guest is not None and all(
        kernel.cpusets.get(f"{guest.parent}/{name}", Cpuset()).has_threads
        for name in thread_pins(domain)
    )
