"""Who else runs on a guest's own cores: the host's tasks, other guests and interrupts.

The kernel tells how long each thread has run, and on which CPU it ran last. So the threads are
looked at several times a second, and the time that a thread has gained since the previous look is
put down to its last CPU. Whoever is named did run there, but the shares are estimates, and a
process that starts and ends between two looks is missed.
"""

import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from vmplace.arithmetic import grouped
from vmplace.host.tree import Dump, Folder
from vmplace.idset import IdSet
from vmplace.runtime.process import LAST_CPU, split_stat
from vmplace.runtime.system import Interrupt, interrupts_between, read_interrupts

# A "kernel thread", such as kswapd0, is one that a fence moves. A "kernel worker", such as
# ksoftirqd/3 or a kworker, runs where the kernel decides, whatever the operator sets.
Kind = Literal["process", "guest", "kernel thread", "kernel worker"]

_PAUSE = 0.2  # seconds between looks
_LEAST_REST = 4  # times as long as a look took, so that a host with many threads is not slowed
_FLAGS = 6  # among the fields of a thread's `stat` that follow its name
_PF_KTHREAD, _PF_NO_SETAFFINITY = 0x00200000, 0x04000000
_SERVES_A_GUEST = re.compile(r"(?:vhost-|kvm-pit/|kvm-nx-lpage-recovery-)([0-9]+)")


@dataclass(frozen=True)
class Intruder:
    """The tasks of one name, or one other guest, on a guest's cores."""

    kind: Kind
    name: str  # of the guest, or else of the program or kernel thread
    pid: int  # of the busiest process of that name
    cpus: IdSet
    load: float  # in CPUs: 0.25 is a quarter of one CPU's time

    @property
    def label(self) -> str:
        """How a message names it, such as `process rsync (12.5% of a CPU)`."""
        return f"{self.kind} {self.name} ({cpu_share(self.load)} of a CPU)"


def cpu_share(load: float) -> str:
    """A load as a percentage, in which a small one does not look like none."""
    return "<0.1%" if 0 < load < 0.001 else f"{load:.1%}"


@dataclass(frozen=True)
class InterruptRate:
    """A device's interrupt on a guest's cores."""

    number: int
    name: str
    cpus: IdSet
    per_second: float


@dataclass(frozen=True)
class Intrusion:
    """Everything but the guest itself that ran on its cores, the busiest first."""

    cpus: IdSet  # of the cores that were watched
    tasks: tuple[Intruder, ...]
    interrupts: tuple[InterruptRate, ...]
    complete: bool = True  # false if /proc hides some tasks, as it does in a container

    @property
    def load(self) -> float:
        """The CPU time that all the tasks took, in CPUs."""
        return sum(task.load for task in self.tasks)

    @property
    def interrupt_rate(self) -> float:
        """All the interrupts in a second."""
        return sum(irq.per_second for irq in self.interrupts)


class _Who(NamedTuple):
    kind: Kind
    name: str
    pid: int  # for a kernel thread that serves a guest, that of the guest's QEMU


class Watch:
    """What has run on some CPUs since this object was made."""

    def __init__(self, cpus: IdSet, root: Path = Path("/")) -> None:
        self._cpus, self._dump = cpus, Dump(Folder(root))
        self._ran: dict[int, Counter[_Who]] = defaultdict(Counter)  # nanoseconds, by CPU
        self._interrupts: dict[int, list[Interrupt]] = defaultdict(list)  # by CPU
        self._first_counts = read_interrupts(self._dump) or ()
        self._began = self._looked = time.monotonic_ns()
        self._seconds = 0.0  # of the whole watch, once it has finished
        self._clocks = self._read_clocks()
        # Process 2 starts the kernel's threads. Where it cannot be read, other tasks are hidden.
        second = self._stat(2, 2)
        self._complete = (2, 2) in self._clocks and bool(second and second[1] & _PF_KTHREAD)

    def look(self) -> None:
        """Add what each thread has run since the previous look."""
        began, clocks = time.monotonic_ns(), self._read_clocks()
        # A listing of /proc can skip a thread, whose whole life would then count at the next look.
        most = time.monotonic_ns() - self._looked
        for (pid, tid), clock in clocks.items():
            gained = min(clock - self._clocks.get((pid, tid), 0), most)
            if gained > 0 and (stat := self._stat(pid, tid)) and stat[2] in self._cpus:
                name, flags, cpu = stat
                self._ran[cpu][self._who(pid, name, flags)] += gained
        self._looked, self._clocks = began, clocks

    def finish(self) -> None:
        """Take the last look, and count the interrupts."""
        self.look()
        self._seconds = (time.monotonic_ns() - self._began) / 1e9
        for irq in interrupts_between(self._first_counts, read_interrupts(self._dump) or ()):
            for cpu in irq.counts:
                self._interrupts[cpu].append(irq)

    def intrusion(
        self, cpus: IdSet, owner: int, guests: Mapping[int, str], devices: Collection[str] = ()
    ) -> Intrusion:
        """What ran on the CPUs of the guest whose QEMU is process `owner`.

        `guests` has the name of each QEMU process, and `devices` the PCI addresses that are passed
        through to the owner, whose interrupts belong on its cores.
        """
        runs = [
            (_Who("guest", guests[who.pid], who.pid) if who.pid in guests else who, cpu, ns)
            for cpu in cpus
            for who, ns in self._ran[cpu].items()
            if who.pid != owner
        ]
        tasks = map(self._intruder, grouped(runs, lambda run: run[0][:2]).values())
        irqs = {irq.number: irq for cpu in cpus for irq in self._interrupts[cpu]}
        rates = (self._rate(irq, cpus) for irq in irqs.values() if not irq.belongs_to(devices))
        return Intrusion(
            cpus,
            tuple(sorted(tasks, key=lambda task: (-task.load, task.name))),
            tuple(sorted(rates, key=lambda irq: (-irq.per_second, irq.number))),
            self._complete,
        )

    def _intruder(self, runs: list[tuple[_Who, int, int]]) -> Intruder:
        busiest = max(runs, key=lambda run: run[2])[0]
        load = sum(ns for _, _, ns in runs) / 1e9 / self._seconds
        return Intruder(*busiest, frozenset(cpu for _, cpu, _ in runs), max(round(load, 6), 1e-6))

    def _rate(self, irq: Interrupt, cpus: IdSet) -> InterruptRate:
        there = cpus.intersection(irq.counts)
        count = sum(irq.counts[cpu] for cpu in there)
        return InterruptRate(irq.number, irq.name, there, round(count / self._seconds, 1))

    def _read_clocks(self) -> dict[tuple[int, int], int]:
        """The nanoseconds that each thread has run, by process and thread id."""
        dump = self._dump
        return {
            (pid, tid): int(text.split()[0])
            for pid in dump.numbered("proc", "")
            for tid in dump.numbered(f"proc/{pid}/task", "")
            if (text := dump.text(f"proc/{pid}/task/{tid}/schedstat"))
        }

    def _stat(self, pid: int, tid: int) -> tuple[str, int, int] | None:
        """A thread's name, flags and last CPU. None if it has ended."""
        name, fields = split_stat(self._dump.text(f"proc/{pid}/task/{tid}/stat") or "")
        return (name, int(fields[_FLAGS]), int(fields[LAST_CPU])) if fields else None

    def _who(self, pid: int, thread: str, flags: int) -> _Who:
        if not flags & _PF_KTHREAD:
            return _Who("process", _printable(self._dump.text(f"proc/{pid}/comm") or thread), pid)
        if served := _SERVES_A_GUEST.fullmatch(thread):
            return _Who("kernel thread", thread, int(served[1]))
        if flags & _PF_NO_SETAFFINITY:  # the rest of a kworker's name changes with its work
            return _Who(
                "kernel worker", _printable(re.sub(r"^(kworker/\w+).*", r"\1", thread)), pid
            )
        return _Who("kernel thread", _printable(thread), pid)


def _printable(name: str) -> str:
    """Any user can name a process, so its name must hold nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)


@contextmanager
def watching(cpus: IdSet) -> Iterator[Watch]:
    """Watch these CPUs from another thread. Ask for an `intrusion` after the block has ended."""
    watch, done = Watch(cpus), threading.Event()

    def keep_looking() -> None:
        took = 0.0
        while not done.wait(max(_PAUSE, _LEAST_REST * took)):
            began = time.thread_time()
            watch.look()
            took = time.thread_time() - began

    looker = threading.Thread(target=keep_looking, daemon=True)
    looker.start()
    try:
        yield watch
    finally:
        done.set()
        looker.join()
    watch.finish()
