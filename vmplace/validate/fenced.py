"""Validating on a host with fences.

A fence leaves a guest's CPUs to that guest's cgroups alone. So each thread of the host's baseline
joins the cgroup of the vCPU that it stands for, and the fence stays as it is.
"""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from vmplace.bench.machine import CONFINED_HINT
from vmplace.capacity.cpus import refused_pins
from vmplace.capacity.fences import wanted_fences
from vmplace.errors import InUseError, NotOnHostError
from vmplace.host.cgroups import ROOT
from vmplace.host.fences import read_enforced, read_fences
from vmplace.host.model import Fence
from vmplace.host.tree import Dump, Folder
from vmplace.hypervisor.connection import Connection
from vmplace.idset import EMPTY, IdSet
from vmplace.inventory.source import Source, read_inventory
from vmplace.model.placement import Placement
from vmplace.phrases import named
from vmplace.runtime.process import read_threads

_FENCE_SECONDS = 60  # that the units of `enforce` may take to fence a twin


@dataclass(frozen=True)
class VcpuCgroups:
    """The cgroups of a guest's vCPUs."""

    folders: Mapping[int, str] = field(default_factory=dict)  # by vCPU
    room_kib: int | None = None  # what their memory limit leaves; None if they have no limit


def local_fences() -> tuple[Fence, ...]:
    """This machine's fences."""
    return read_fences(Dump(Folder(Path("/")))) or ()


def require_unfenced(twin: Placement, online: IdSet, fences: Iterable[Fence]) -> None:
    """Refuse a twin that could not start, as a running guest's fence has isolated its CPUs."""
    if refused := refused_pins(twin, online, fences):
        owner = min(refused)
        raise InUseError(
            f'a twin of "{twin.name}" cannot start on {named("CPU", refused[owner])}, '
            f'in the fence of the running VM "{owner}"',
            f'shut "{owner}" down first, or validate it from inside, with --guest {owner}',
        ).about(twin.name, owner)


def wait_for_fence(connection: Connection, name: str) -> None:
    """Give the units of `enforce` time to fence a guest that has just started, if they will."""
    if not (connection.is_system and read_enforced(Dump(Folder(Path("/"))))):
        return
    state = read_inventory(Source(connection)).parsed().state
    wanted = wanted_fences(state).get(name) if state.host.fences is not None else None
    deadline = time.monotonic() + _FENCE_SECONDS
    while wanted and time.monotonic() < deadline:
        if wanted.cpus <= next((f.cpus for f in local_fences() if f.domain == name), EMPTY):
            return
        time.sleep(0.2)


def can_join(root: Path = Path("/")) -> bool:
    """Whether this process may move threads between cgroups: as root, under cgroup v2."""
    return os.geteuid() == 0 and (root / ROOT / "cgroup.controllers").exists()


def out_of_reach(cpus: IdSet) -> NotOnHostError:
    """The error for a baseline that cannot get onto these CPUs."""
    return NotOnHostError(
        f"the baseline needs {named('CPU', cpus)}, which this cgroup may not use",
        f"run it as root; under cgroup v1, {CONFINED_HINT}",
    )


def vcpu_cgroups(pid: int, root: Path = Path("/")) -> VcpuCgroups:
    """The threaded cgroups in which libvirt has put the vCPUs of this QEMU process."""
    dump, folders = Dump(Folder(root)), {}
    for thread in read_threads(pid, root):
        if thread.role == "vcpu" and thread.index is not None:
            lines = (dump.text(f"proc/{pid}/task/{thread.tid}/cgroup") or "").splitlines()
            folder = ROOT + next((line[3:] for line in lines if line.startswith("0::")), "")
            if dump.text(f"{folder}/cgroup.type") == "threaded":
                folders[thread.index] = PurePosixPath(folder)
    rooms = [
        max(0, limit - (dump.number(f"{parent}/memory.current") or 0)) // 1024
        for parent in {parent for folder in folders.values() for parent in folder.parents}
        for name in ("memory.max", "memory.high")
        if (limit := dump.number(f"{parent}/{name}")) is not None
    ]
    absolute = {vcpu: str(root / folder) for vcpu, folder in folders.items()}
    return VcpuCgroups(absolute, min(rooms, default=None))
