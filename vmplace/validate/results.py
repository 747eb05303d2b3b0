"""What a validation finds. These dataclasses are the JSON document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

Verdict = Literal["pass", "fail", "not judged"]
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
class VmResult:
    """The three checks of one VM."""

    name: str
    via: Via
    emulated: bool  # the guest is, or the whole host
    checks: Mapping[str, Check]  # placement, topology and bandwidth
    stream: Measurement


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
