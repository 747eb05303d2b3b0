"""Where a QEMU process's threads and pages really are, from /proc."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vmplace.errors import FileSystemError, SystemFailureError
from vmplace.idset import EMPTY, IdSet, parse_ids
from vmplace.runtime.backends import Backend, memory_backends

Role = Literal["vcpu", "iothread", "emulator"]

LAST_CPU = 36  # among the fields that `split_stat` gives

_VCPU = re.compile(r"(?:CPU ([0-9]+)|ALL CPUs)/\w+")
_IOTHREAD = re.compile(r"IO iothread([0-9]+)")
_POLICY = re.compile(r"([a-z]+(?: \(many\)| interleave)?)(?:=[\w|]+)?(?::([0-9,-]+))?")


class ProcessGoneError(SystemFailureError):
    """The process ended before it was read."""


@dataclass(frozen=True)
class Thread:
    """A thread. Every one that runs no vCPU and is no I/O thread has the role "emulator".

    Those include "worker" threads, which inherit the affinity of the thread that starts them,
    and "TC ..." threads, which QEMU itself moves to a node to preallocate its memory.
    """

    tid: int
    name: str
    role: Role
    index: int | None  # the vCPU's number or the I/O thread's id; None if it runs every vCPU
    affinity: IdSet
    last_cpu: int
    cpu_seconds: float  # user and system time, the guest's included
    wait_seconds: float = 0.0  # runnable, but waiting for a CPU; 0 where the kernel does not count


@dataclass(frozen=True)
class Region:
    """A memory mapping. Pages that were never touched, or are swapped out, are on no node."""

    start: int
    size_kib: int
    node_kib: Mapping[int, int]
    page_kib: int  # the base size for transparent huge pages; 0 if no page is resident
    huge: bool  # from a hugetlbfs pool
    policy: str  # default, bind, prefer, interleave and so on
    policy_nodes: IdSet
    file: str | None
    guest_ram: bool = False
    cell: int | None = None  # None where nothing tells equal cells apart, or it is not guest RAM


@dataclass(frozen=True)
class Process:
    """A QEMU process at one moment."""

    pid: int
    threads: tuple[Thread, ...]  # by thread id
    regions: tuple[Region, ...]  # by address

    @property
    def guest_ram(self) -> tuple[Region, ...]:
        """The mappings that hold the guest's memory."""
        return tuple(region for region in self.regions if region.guest_ram)


def node_kib(regions: Iterable[Region]) -> dict[int, int]:
    """The resident memory of these mappings by node. Over all of them, it is `numastat -p`."""
    total: Counter[int] = Counter()
    for region in regions:
        total.update(region.node_kib)
    return dict(sorted(total.items()))


def read_process(pid: int, root: Path = Path("/")) -> Process:
    """Threads and memory. The memory needs root, or the user that QEMU runs as."""
    folder = root / "proc" / str(pid)
    threads = read_threads(pid, root)
    with _reading(pid):
        argv = _text(folder / "cmdline").split("\0")
        regions = list(_regions(_text(folder / "maps"), _text(folder / "numa_maps")))
    return Process(pid, threads, _mark_guest_ram(regions, memory_backends(argv)))


def read_threads(pid: int, root: Path = Path("/")) -> tuple[Thread, ...]:
    """The threads alone, which is quick and open to every user."""
    threads = []
    with _reading(pid):
        for task in (root / "proc" / str(pid) / "task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # workers come and go
                threads.append(_thread(task))
    return tuple(sorted(threads, key=lambda thread: thread.tid))


@contextlib.contextmanager
def _reading(pid: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = Path(error.filename or "")
        if isinstance(error, PermissionError):
            hint = "run as root to see where a guest's memory is"
        elif path.name == "numa_maps" and path.parent.exists():
            hint = "this needs a kernel built with CONFIG_NUMA"
        else:
            raise ProcessGoneError(f"process {pid} has ended", "run the command again") from error
        raise FileSystemError(f"cannot read {path}: {error.strerror}", hint) from error


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _affinity(task: Path) -> IdSet:
    match = re.search(r"^Cpus_allowed_list:\s*(\S+)", _text(task / "status"), re.MULTILINE)
    return parse_ids(match[1]) if match else EMPTY


def split_stat(text: str) -> tuple[str, list[str]]:
    """The name in a thread's `stat` file, and the fields that follow it."""
    head, _, tail = text.rpartition(")")  # the name may hold brackets
    return head.partition("(")[2], tail.split()


def _thread(task: Path) -> Thread:
    name, fields = split_stat(_text(task / "stat"))
    vcpu, iothread = _VCPU.fullmatch(name), _IOTHREAD.fullmatch(name)
    named = vcpu or iothread
    schedstat = task / "schedstat"
    return Thread(
        tid=int(task.name),
        name=name,
        role="vcpu" if vcpu else "iothread" if iothread else "emulator",
        index=int(named[1]) if named and named[1] else None,
        affinity=_affinity(task),
        last_cpu=int(fields[LAST_CPU]),
        cpu_seconds=(int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
        wait_seconds=int(_text(schedstat).split()[1]) / 1e9 if schedstat.exists() else 0.0,
    )


def _regions(maps: str, numa_maps: str) -> Iterator[Region]:
    ends = dict(re.findall(r"^([0-9a-f]+)-([0-9a-f]+) ", maps, re.MULTILINE))
    for line in filter(None, numa_maps.split("\n")):
        start, _, rest = line.partition(" ")
        words = rest.split(" ")
        fields = dict(word.split("=", 1) for word in words if "=" in word)
        policy = _POLICY.match(rest)
        page_kib = int(fields.get("kernelpagesize_kB", 0))
        yield Region(
            start=int(start, 16),
            size_kib=(int(ends.get(start, start), 16) - int(start, 16)) // 1024,
            node_kib={int(k[1:]): int(n) * page_kib for k, n in fields.items() if k[0] == "N"},
            page_kib=page_kib,
            huge="huge" in words,
            policy=policy[1] if policy else "default",
            policy_nodes=parse_ids(policy[2] or "") if policy else EMPTY,
            file=_unescape(fields["file"]) if "file" in fields else None,
        )


def _unescape(path: str) -> str:
    path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
    return path.removesuffix(" (deleted)")


def _mark_guest_ram(regions: list[Region], backends: list[Backend]) -> tuple[Region, ...]:
    """Match mappings to backends: by file name, else by size and then by bound nodes."""
    cells: dict[int, int | None] = {}
    unnamed: dict[int, list[Backend]] = {}
    for backend in backends:
        name = re.compile(rf"[/._]{re.escape(backend.id)}(\.\w{{6}})?$")
        named = [r.start for r in regions if r.file and name.search(r.file)]
        cells.update(dict.fromkeys(named, backend.cell))
        if not named:
            unnamed.setdefault(backend.size_kib, []).append(backend)
    for size, alike in unnamed.items():
        sized = [r for r in regions if r.size_kib == size and r.start not in cells]
        # A buffer of QEMU's own can have the same size, but seldom a policy or as many pages.
        sized.sort(key=lambda r: (r.huge, r.policy != "default", sum(r.node_kib.values())))
        for region in sized[-len(alike) :]:
            same = [b for b in alike if b.nodes == region.policy_nodes] or alike
            cells[region.start] = same[0].cell if len({b.cell for b in same}) == 1 else None
    return tuple(
        replace(r, guest_ram=True, cell=cells[r.start]) if r.start in cells else r for r in regions
    )
