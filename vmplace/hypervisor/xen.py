"""What a Xen host's capabilities leave out: its real memory, what is free, and its cpupools."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from vmplace.errors import InputError
from vmplace.host.hook import LIBXL_HOOK, read_cpupool_guests
from vmplace.host.model import Host, XenCpupool, XenState
from vmplace.host.shutdown import read_on_shutdown
from vmplace.host.tree import Dump, Folder
from vmplace.host.xen import dma_zone_kib, without_holes
from vmplace.hypervisor.connection import Connection
from vmplace.idset import parse_ids
from vmplace.notice import Notice
from vmplace.units import MIB

_HOOKS = "etc/libvirt/hooks"
_NAME_WIDTH = 19  # of the first column of `xl cpupool-list`; a longer name runs into the second
_XL_SECONDS = 30
_FULL = 0.9  # of the host's memory; a Dom0 without a size starts with all but a sixteenth or less
_NO_CPUPOOLS = Notice(
    "no-cpupools",
    "Xen's cpupools can be read only with `xl`, as root on the host; assuming that it has none. "
    "A snapshot from `vmplace probe -o` there has them",
)


def ask_xen(connection: Connection, reported: Host) -> Host:
    """The host that Xen's capabilities describe, as it really is now."""
    raw = connection.raw
    total_kib = raw.getInfo()[1] * MIB
    host = without_holes(reported, total_kib)
    free = raw.getCellsFreeMemory(0, max(host.node) + 1)
    sizes = {d.name(): (d.ID(), *d.info()[1:3]) for d in raw.listAllDomains() if d.ID() >= 0}
    limit_kib, dom0_kib = next((size[1:] for size in sizes.values() if size[0] == 0), (0, 0))
    held_kib = sum(kib for _, _, kib in sizes.values())
    state = XenState(
        free_kib={node: free[node] // 1024 for node in host.node if node < len(free)},
        dma_zone_kib=dma_zone_kib(reported, host),
        dom0_kib=dom0_kib,
        # libvirt gives the host's memory as Dom0's limit if Xen's command line sets none.
        dom0_balloons=min(limit_kib, held_kib) >= _FULL * total_kib,
        running=tuple(sorted(name for name, size in sizes.items() if size[0])),
    )
    if connection.local:
        files = Dump(Folder(Path("/")))
        host = replace(host, on_shutdown=read_on_shutdown(files))
        state = with_cpupools(state, files)
    unknown = host.unknown if state.cpupools else (*host.unknown, _NO_CPUPOOLS)
    return replace(host, xen=state, unknown=unknown)


def with_cpupools(state: XenState, files: Dump) -> XenState:
    """The state with this machine's cpupools, and with the hooks that move guests into them."""
    try:
        pools = _cpupools(_xl("cpupool-list", "-c"), _xl("cpupool-list"), _xl("list", "-c"))
    except (OSError, subprocess.SubprocessError, InputError, ValueError):
        return state
    takes = read_cpupool_guests(files)
    hooks = [f"{_HOOKS}/libxl.d/{name}" for name in files.names(f"{_HOOKS}/libxl.d")]
    others = (path for path in (f"{_HOOKS}/libxl", *hooks) if path != LIBXL_HOOK or not takes)
    return replace(
        state,
        cpupools=tuple(
            replace(pool, takes=takes.get(pool.name, ()), takes_by_pins=pool.name in takes)
            for pool in pools
        ),
        other_hook=any("cpupool" in (files.text(path) or "") for path in others),
    )


def _xl(*arguments: str) -> list[str]:
    """The rows that an `xl` command prints, without its heading. libvirt has no such call."""
    done = subprocess.run(
        [shutil.which("xl") or "/usr/sbin/xl", *arguments],
        capture_output=True,
        check=True,
        text=True,
        errors="replace",
        timeout=_XL_SECONDS,
    )
    return done.stdout.splitlines()[1:]


def _cpupools(with_cpus: list[str], with_counts: list[str], domains: list[str]) -> list[XenCpupool]:
    """xl lists the pools in order of id, so the one in which libvirt builds guests comes first."""
    row = re.compile(r"(.+?) +[1-9][0-9]* +[0-9]+ +[0-9]+ +[-a-z]{6} +[0-9.]+ +(.+)")
    members = [match.groups() for line in domains if (match := row.fullmatch(line))]
    pools = []
    for line, other in zip(with_cpus, with_counts, strict=True):
        padded = line[_NAME_WIDTH - 1 : _NAME_WIDTH] == " "
        # A long name ends where the two listings begin to differ.
        differ = (i for i, (a, b) in enumerate(zip(line, other, strict=False)) if a != b)
        width = _NAME_WIDTH if padded else next(differ, len(line))
        name, cpus = line[:width].rstrip(), line[width:].strip()
        inside = tuple(sorted(domain for domain, pool in members if pool == name))
        pools.append(XenCpupool(name, parse_ids(cpus) if cpus else frozenset(), inside))
    return pools
