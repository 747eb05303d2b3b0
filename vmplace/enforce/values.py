"""What `enforce` reads of the kernel, and the actions that it decides on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vmplace.host.cgroups import MEMBER, GuestCgroups
from vmplace.host.ledger import Altered, Ledger
from vmplace.idset import EMPTY, IdSet
from vmplace.notice import Notice

DEFAULT_AFFINITY = "proc/irq/default_smp_affinity"
WORK_QUEUES = "sys/devices/virtual/workqueue/cpumask"
KTHREADD = "proc/2"  # the parent of all kernel threads
IRQBALANCE_SETTINGS = "run/vmplace/irqbalance.env"

Verb = Literal[
    "write",
    "nest",  # make a threaded cgroup, and move its parent's threads into it
    "unnest",  # undo that
    "confine",  # write a cgroup's CPUs, and keep the affinities of its threads
    "release",  # likewise, where the cgroup may have all CPUs again
    "pin",  # set the affinity of the task whose folder in /proc this is
    "steer",  # write an interrupt's affinity, which the kernel may refuse for good
    "ban",  # write irqbalance's settings, and restart it
    "grow",  # write the size of a huge page pool
    "mount",  # mount hugetlbfs with this page size
]


@dataclass(frozen=True)
class Cpuset:
    """The cpuset files of one cgroup."""

    cpus: IdSet = EMPTY  # empty if it takes those of its parent
    exclusive: IdSet = EMPTY
    partition: str = MEMBER  # as the kernel words it, such as "root" or "root invalid (reason)"
    has_threads: bool = False  # in it or below it; read only for the leaves of guests

    @property
    def is_partition(self) -> bool:
        """Whether it is a partition that holds."""
        return self.partition in ("root", "isolated")


@dataclass(frozen=True)
class Affinity:
    """Where something that no cpuset binds may run: an interrupt, a kernel thread, a work queue."""

    path: str  # the file that holds its mask, or a task's folder in /proc
    cpus: IdSet
    node: int | None = None  # of the interrupt's device
    device: str | None = None  # the PCI address, if that device is passed through
    is_task: bool = False


@dataclass(frozen=True)
class Irqbalance:
    """The CPUs that irqbalance is told to leave alone."""

    by_operator: IdSet
    by_vmplace: IdSet  # these include the operator's; empty while vmplace bans none


@dataclass(frozen=True)
class Kernel:
    """All that `enforce` needs to know of the running kernel, beside the `Host`."""

    guests: Mapping[str, GuestCgroups] = field(default_factory=dict)  # by name
    cpusets: Mapping[str, Cpuset] = field(default_factory=dict)  # by cgroup
    outermost: tuple[str, ...] = ()  # the topmost cgroups that hold no guest
    partitions: bool = True  # it is Linux 6.7 or later
    affinities: tuple[Affinity, ...] = ()
    irqbalance: Irqbalance | None = None  # None where it does not run
    pool_hook: bool = False  # a libvirt hook of the operator's sets huge page pools
    ledger: Ledger = field(default_factory=Ledger)


@dataclass(frozen=True)
class Action:
    """One change to one file or folder."""

    verb: Verb
    path: str  # relative to the root folder
    value: str
    purpose: Notice  # what the user is told; the actions of one change all have the same


@dataclass
class Decision:
    """The actions that make a host match, in order, and what the ledger must hold before them."""

    earlier: Ledger
    actions: list[Action] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    fenced: dict[str, IdSet] = field(default_factory=dict)
    altered: dict[str, Altered] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)

    @property
    def ledger(self) -> Ledger:
        """The ledger that is stored before the actions are taken."""
        return Ledger(self.fenced, self.altered, self.refused)

    def alter(self, path: str, before: IdSet, present: IdSet, wanted: IdSet) -> bool:
        """Note what one of the host's own lists of CPUs is to hold. True if it holds other CPUs."""
        if present != wanted:
            self.altered[path] = Altered(before, (present, wanted))
        elif wanted != before:
            self.altered[path] = Altered(before, (wanted,))
        return present != wanted

    def is_refused(self, path: str, value: str) -> bool:
        """Whether the kernel has refused this very value before. The ledger then keeps that."""
        if self.earlier.refused.get(path) == value:
            self.refused[path] = value
        return path in self.refused
