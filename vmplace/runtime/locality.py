"""How near a running guest's memory is to where its vCPUs run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from vmplace.host.model import Host
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.runtime.counters import Rates
from vmplace.runtime.intruders import Intrusion
from vmplace.runtime.process import node_kib
from vmplace.runtime.sampling import Activity


@dataclass(frozen=True)
class GuestStat:
    """One running guest. Loads are in CPUs, and shares run from 0 to 1."""

    name: str
    pid: int
    vcpus: int
    load: float
    waiting: float
    cpus: IdSet  # where its vCPUs were seen
    ran_on: Mapping[int, float]  # the share of its vCPUs' time, by node
    memory_kib: Mapping[int, int]  # the whole process, by node, as `numastat -p` counts
    local: float | None  # the share of guest RAM that is local; None if none of it is resident
    intrusion: Intrusion | None = None  # on the cores of its dedicated vCPUs; None if it has none


@dataclass(frozen=True)
class Figures:
    """What `--baseline` compares of one guest. A figure that was not measured is None."""

    load: float
    waiting: float
    local: float | None
    intruder_load: float | None  # the CPU time that others took on its cores, in CPUs
    interrupt_rate: float | None  # the devices' interrupts on its cores in a second
    intruders: Mapping[str, float]  # the load of each, by name, the busiest first


@dataclass(frozen=True)
class Comparison:
    """One guest in an earlier run and now."""

    name: str
    before: Figures | None  # None if it did not run then
    after: Figures | None  # None if it does not run now


@dataclass(frozen=True)
class Baseline:
    """The guests beside those of the file that `--baseline` names."""

    time: str  # of the file's last measurement
    measurements: int  # in the file; `before` has their means
    guests: tuple[Comparison, ...]


@dataclass(frozen=True)
class Stat:
    """The guests and the host over one interval."""

    time: str  # of its end, in ISO 8601
    elapsed: float  # seconds from the start of the first interval to the end of this one
    nodes: tuple[int, ...]
    guests: tuple[GuestStat, ...]
    rates: Rates
    baseline: Baseline | None = None  # only with --baseline


def guest_stat(
    host: Host, placement: Placement, activity: Activity, intrusion: Intrusion | None = None
) -> GuestStat:
    """Sum up a guest's activity by node."""
    local = _local_share(host, placement, activity)
    return GuestStat(
        name=placement.name,
        pid=activity.process.pid,
        vcpus=len(placement.plugged),
        load=round(activity.load, 2),
        waiting=round(activity.waiting, 2),
        cpus=EMPTY.union(*activity.ran_on.values()),
        ran_on={node: round(share, 3) for node, share in _time_shares(host, activity).items()},
        memory_kib=node_kib(activity.process.regions),
        local=None if local is None else round(local, 3),
        intrusion=intrusion,
    )


def _time_shares(host: Host, activity: Activity, vcpus: IdSet = EMPTY) -> dict[int, float]:
    """Where these vCPUs (or all) spent their time. Idle ones count where they last ran."""
    chosen = [cpus for vcpu, cpus in activity.ran_on.items() if vcpu in vcpus]
    seen = [pair for cpus in chosen or activity.ran_on.values() for pair in cpus.items()]
    idle = not any(load for _, load in seen)
    totals: dict[int, float] = defaultdict(float)
    for cpu, load in seen:
        for node in host.nodes_of([cpu]):
            totals[node] += 1 if idle else load
    return {node: load / sum(totals.values()) for node, load in sorted(totals.items()) if load}


def _local_share(host: Host, placement: Placement, activity: Activity) -> float | None:
    """Each resident page counts as local for the share of time that its vCPUs ran on its node.

    A page's vCPUs are those of its guest cell where that is known, else all of them.
    """
    process = activity.process
    regions = process.guest_ram or process.regions
    cells = dict(enumerate(placement.cells))
    local = 0.0
    for cell in {region.cell for region in regions}:
        memory = node_kib(region for region in regions if region.cell == cell)
        vcpus = cells[cell].vcpus if cell is not None and cell in cells else EMPTY
        for node, share in _time_shares(host, activity, vcpus).items():
            local += share * memory.get(host.memory_node(node), 0)
    total = sum(node_kib(regions).values())
    return local / total if total and activity.ran_on else None
