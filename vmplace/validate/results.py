"""What a validation finds. These dataclasses are the JSON document."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from vmplace.bench.noise import Spin
from vmplace.idset import IdSet
from vmplace.runtime.intruders import Intrusion

Verdict = Literal["pass", "fail", "not judged"]
PhaseName = Literal["idle", "loaded"]
Via = Literal["twin", "agent", "ssh"]
Variant = Literal["no topology", "topology only", "fully placed"]


@dataclass(frozen=True)
class Check:
    """A verdict, with what was found or, for a failure, each thing that is wrong."""

    verdict: Verdict
    details: tuple[str, ...]


@dataclass(frozen=True)
class Spread:
    """A figure over the repeats."""

    median: float
    low: float
    high: float


def spread(values: Sequence[float]) -> Spread:
    """The median and the range."""
    return Spread(*(round(pick(values), 4) for pick in (median, min, max)))


@dataclass(frozen=True)
class Side:
    """The repeats in the guest, or on the host."""

    kernels: str  # the instruction set and the kind of store
    checked: bool  # the arrays held the right values after every run
    mb_per_s: Mapping[str, Spread]  # each kernel's best pass
    mean_triad: float  # sustained over the passes; the median of the repeats


@dataclass(frozen=True)
class Measurement:
    """A guest beside its host, with the same threads, CPUs, nodes and arrays."""

    threads: int
    array_kib: int
    guest: Side
    host: Side
    share: Spread  # the guest's Triad over the host's, in each pair of adjacent runs
    warnings: tuple[str, ...]
    shares: tuple[float, ...] = ()  # each pair's, in the order in which they ran


@dataclass(frozen=True)
class Phase:
    """One run of the noise check: what the guest's vCPUs saw, and who else had their cores."""

    name: PhaseName
    load_cpus: IdSet  # the host's CPUs that the load ran on
    vcpus: Mapping[int, Spin]  # each dedicated vCPU
    intrusion: Intrusion

    @property
    def longest_us(self) -> float:
        """The longest gap of any vCPU."""
        return max(spin.longest_us for spin in self.vcpus.values())

    @property
    def lost(self) -> float:
        """The share of the vCPUs' time that the gaps took."""
        spins = self.vcpus.values()
        return sum(spin.lost_us for spin in spins) / sum(spin.spun_us for spin in spins)

    @property
    def counts(self) -> Counter[int]:
        """The gaps of all the vCPUs, by the lower bound of their bucket in microseconds."""
        total: Counter[int] = Counter()
        for spin in self.vcpus.values():
            total.update(spin.counts)
        return total


@dataclass(frozen=True)
class VmResult:
    """The checks of one VM."""

    name: str
    via: Via
    emulated: bool  # the guest is, or the whole host
    checks: Mapping[str, Check]  # placement, topology, bandwidth and noise
    stream: Measurement
    noise: tuple[Phase, ...] = ()  # empty if it was not measured


@dataclass(frozen=True)
class Together:
    """One VM's sustained Triad, in MB/s, on its own and while all the VMs run."""

    name: str
    alone: float
    together: Spread
    checked: bool


@dataclass(frozen=True)
class Way:
    """One of the three ways in which `--compare` runs a VM."""

    variant: Variant
    guest: Side


@dataclass(frozen=True)
class Validation:
    """Everything that one run found."""

    host: str
    threshold: float  # the least share of the host's Triad that passes
    repeats: int
    vms: tuple[VmResult, ...]
    together: tuple[Together, ...] = ()
    compare: tuple[Way, ...] = ()

    @property
    def failed(self) -> bool:
        """Whether any check failed, or any result was wrong."""
        checked = [vm.checked for vm in self.together] + [w.guest.checked for w in self.compare]
        verdicts = [check.verdict for vm in self.vms for check in vm.checks.values()]
        return "fail" in verdicts or not all(checked)
