"""The fourth check: does anything else run on the guest's own cores, and for how long?"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from vmplace.bench.machine import Machine, Seat
from vmplace.bench.noise import light_load, run_spin
from vmplace.bench.runner import LocalRunner, Runner
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.phrases import listed, named
from vmplace.runtime.intruders import Intruder, watching
from vmplace.validate.results import Check, Phase, PhaseName

_REALTIME_GAP_US = 40  # the limit of KubeVirt's real-time checkup
_ORDINARY_GAP_US = 1000  # a vCPU that loses a whole time slice is over this
_KERNEL_THREAD_LOAD = 0.01  # a movable kernel thread that takes less than this is only named
_MOST_NEIGHBOURS = 8  # CPUs outside the guest's cores that get some of the load
_LOAD_SLACK = 60  # seconds by which the load may outlast a spin, if the guest is slow to answer
_FENCE_HINT = "to keep them off the guest's cores, run `vmplace enforce --install`"


@dataclass(frozen=True)
class NoiseMethod:
    """How noise is measured and judged."""

    seconds: int = 5  # of each phase; 0 leaves the check out
    max_gap_us: int | None = None  # None: by whether the guest has real-time vCPUs

    def limit_us(self, placement: Placement) -> int:
        """The longest gap that passes."""
        default = _REALTIME_GAP_US if placement.realtime_vcpus else _ORDINARY_GAP_US
        return self.max_gap_us or default


@dataclass(frozen=True)
class Target:
    """A running guest or twin, as the noise check needs it."""

    placement: Placement
    runner: Runner
    machine: Machine  # what the guest sees of itself
    devices: Sequence[str]  # the PCI addresses that are passed through to it

    @property
    def seats(self) -> dict[int, Seat]:
        """A seat inside the guest for each dedicated vCPU that is online there."""
        usable = {cpu.id for cpu in self.machine.usable}
        return {
            vcpu: Seat(frozenset({inside}))
            for inside, vcpu in enumerate(self.placement.plugged)
            if vcpu in self.placement.own_cpus and inside in usable
        }


def pointless(target: Target, others: Iterable[Placement]) -> str | None:
    """Why there is nothing to measure, if so. `others` are the host's other running guests."""
    if not target.seats:
        return "it has no dedicated vCPU"
    original = next((other for other in others if other.name == target.placement.name), None)
    if original and original.cpus & target.placement.dedicated_cpus:
        return "the VM itself runs on its twin's cores; shut it down, or validate it from inside"
    return None


def measure_noise(
    target: Target,
    pid: int,
    others: Mapping[int, Placement],
    outside: LocalRunner,
    host: Machine,
    seconds: int,
) -> tuple[Phase, ...]:
    """Spin on the dedicated vCPUs twice: with the host as it is, and then beside a light load.

    `pid` is the target's QEMU process, and `others` has the other running guests by theirs.
    """
    pins = target.placement.own_cpus
    cores = host.whole_cores(pins[vcpu] for vcpu in target.seats)
    names = {other: placement.name for other, placement in others.items()}

    def phase(name: PhaseName, loaded: IdSet) -> Phase:
        seats = [Seat(frozenset({cpu})) for cpu in sorted(loaded)]
        load = light_load(outside, seats, seconds + _LOAD_SLACK) if seats else nullcontext()
        with load, watching(cores) as watch:
            spins = run_spin(target.runner, list(target.seats.values()), seconds)
        intrusion = watch.intrusion(cores, pid, names, target.devices)
        return Phase(name, loaded, dict(zip(target.seats, spins, strict=True)), intrusion)

    loaded = load_cpus(host, ordinary_cpus(host), cores, list(others.values()))
    return phase("idle", EMPTY), phase("loaded", loaded)


def ordinary_cpus(host: Machine) -> IdSet:
    """The CPUs that the host's services and logins may use, as they inherit them from init."""
    usable = frozenset(cpu.id for cpu in host.usable)
    return usable & os.sched_getaffinity(1) or usable


def load_cpus(host: Machine, ordinary: IdSet, cores: IdSet, others: Sequence[Placement]) -> IdSet:
    """Where the load runs: on a few CPUs near the guest, and on any of the guest's `cores` that an
    ordinary process may use. A busy host's own work would get to those, too.

    It keeps off the cores of other guests' dedicated vCPUs, and prefers CPUs that no guest uses.
    """
    dedicated = host.whole_cores(cpu for other in others for cpu in other.dedicated_cpus)
    pinned = EMPTY.union(*(other.thread_cpus for other in others))
    near = EMPTY.union(*(node.cpus for node in host.nodes if node.cpus & cores))
    free = sorted(ordinary - cores - dedicated, key=lambda c: (c not in near, c in pinned, c))
    return (ordinary & cores).union(free[:_MOST_NEIGHBOURS])


def check_noise(phases: Sequence[Phase], limit_us: int, *, real_hardware: bool) -> Check:
    """Foreign tasks fail the check anywhere. The gaps' length is judged only on real hardware."""
    cores = named("CPU", phases[0].intrusion.cpus)
    longest = max(phase.longest_us for phase in phases)
    limit = (
        f"the limit is {limit_us:,} us" if real_hardware else "that counts only on real hardware"
    )
    gaps = f"the longest gap was {longest:,.0f} us; {limit}"
    if intruders := [line for phase in phases for line in _intruders(phase)]:
        return Check("fail", (*intruders, _FENCE_HINT, gaps))
    if real_hardware and longest > limit_us:
        return Check("fail", (gaps, f"no task of the host and no other guest was seen on {cores}"))
    if not all(phase.intrusion.complete for phase in phases):
        why = "some of the host's tasks are hidden; run as root, and not in a container"
        return Check("not judged", (why, gaps))
    return Check("pass", (f"no task of the host and no other guest ran on {cores}", gaps))


def _intruders(phase: Phase) -> Iterator[str]:
    if foreign := list(filter(_is_foreign, phase.intrusion.tasks)):
        cpus = named("CPU", EMPTY.union(*(task.cpus for task in foreign)))
        when = "with no load" if phase.name == "idle" else "beside the load"
        yield f"{when}, others ran on the guest's {cpus}: {listed([t.label for t in foreign])}"


def _is_foreign(task: Intruder) -> bool:
    if task.kind == "kernel thread":
        return task.load >= _KERNEL_THREAD_LOAD
    return task.kind != "kernel worker"
