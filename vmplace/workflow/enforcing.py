"""The steps of `enforce`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from vmplace.enforce import units
from vmplace.enforce.converge import Enforced, converge, nothing_wanted, survey
from vmplace.enforce.programs import run_program
from vmplace.errors import SystemFailureError, WrongHostError
from vmplace.host.cgroups import RUNNING
from vmplace.host.sysfs import read_sysfs
from vmplace.host.tree import Dump, Folder
from vmplace.hypervisor import enforcement, notes
from vmplace.hypervisor.connection import connect, default_uri
from vmplace.inventory.ondisk import state_on_disk
from vmplace.model.state import HostState
from vmplace.notice import Notice

Units = Literal["install", "remove"]

_SYSTEM = "qemu:///system"
_CONNECT_SECONDS = 30
_SHUTDOWN_SECONDS = 300  # as long as libvirt-guests waits by default


def enforce(uri: str | None, *, check: bool, wanted: Units | None, by_unit: bool) -> Enforced:
    """The command, on this machine."""
    if limit := _beyond_reach(uri or default_uri()):
        return Enforced(notices=(limit,))
    if os.geteuid() != 0:
        raise WrongHostError("only root can read libvirt's files and set cpusets", "run it as root")
    return enforce_at(enforcement.THIS_MACHINE, check=check, wanted=wanted, by_unit=by_unit)


def _beyond_reach(uri: str) -> Notice | None:
    parts = urlsplit(uri)
    if parts.netloc or "socket=" in parts.query:
        raise WrongHostError(
            f"enforce changes the machine that it runs on, and {uri} may be another",
            "run `vmplace enforce` as root on that host",
        )
    if parts.scheme.startswith("xen"):
        text = (
            "under Xen, Dom0's cgroups and pools do not reach the guests; `vmplace host-config` "
            "keeps Dom0 off their cores"
        )
        return Notice("enforce-xen", text)
    if parts.scheme.startswith("qemu") and parts.path == "/system":
        return None
    text = (
        f"{uri} gives guests no cgroups and starts none at boot, so they get no fences and no "
        f"lasting pools; those need {_SYSTEM}"
    )
    return Notice("enforce-not-system", text)


def enforce_at(
    root: Path, *, check: bool = False, wanted: Units | None = None, by_unit: bool = False
) -> Enforced:
    """Make the host under `root` match its domains, and install or remove the units first.

    A run `by_unit` does not ask the kernel again for pages that it could not find.
    """
    changes = _change_units(root, wanted, check=check)
    read_state = nothing_wanted if wanted == "remove" else state_on_disk
    found = survey(root, read_state) if check else converge(root, read_state, retry=not by_unit)
    unrecorded = () if check else _record(root, installed=found.installed, wake=bool(wanted))
    return replace(found, changes=(*changes, *found.changes), notices=(*found.notices, *unrecorded))


def _change_units(root: Path, wanted: Units | None, *, check: bool) -> list[Notice]:
    if wanted == "install" and not units.are_current(root):
        units.check_installable(root)
        if not check:
            units.install(root)
        return [Notice("units-install", "install the units that run vmplace enforce")]
    if wanted == "remove" and units.are_present(root):
        if not check:
            units.remove(root)
        return [Notice("units-remove", "remove the units that run vmplace enforce")]
    return []


def _record(root: Path, *, installed: bool, wake: bool) -> list[Notice]:
    """Bring the host's note of the units up to date. Without `wake`, libvirt must run already."""
    dump = Dump(Folder(root))
    if (notes.note_on_disk(dump, notes.ENFORCED) is not None) == installed:
        return []
    if wake or dump.number(f"{RUNNING}/driver.pid"):
        try:
            with connect(_SYSTEM, readonly=False, timeout=_CONNECT_SECONDS) as connection:
                enforcement.record_units(connection, installed=installed)
        except SystemFailureError as error:
            text = f"remote connections cannot yet tell whether the units are there: {error}"
            return [error.as_notice(text)]
    return []


def before_shutdown() -> Enforced:
    """If the host is going down, shut down the guests that libvirt-guests could not save.

    The unit that calls this also stops when it is removed, and then no guest may be touched.
    """
    if run_program("systemctl", "is-system-running", check=False) != "stopping":
        return Enforced()
    dump = Dump(Folder(enforcement.THIS_MACHINE))
    state, unread = state_on_disk(dump, read_sysfs(dump, "this machine"))
    if not (doomed := unsavable(state)):
        return Enforced(failures=tuple(unread))
    from vmplace.hypervisor.running import Start, shut_down

    with connect(_SYSTEM, readonly=False, timeout=_CONNECT_SECONDS) as connection:
        starts = [Start(name, uuid) for name, uuid in doomed.items()]
        late = [start.name for start in shut_down(connection, starts, _SHUTDOWN_SECONDS)]
    changes = (Notice("shut-down", f'shut down "{n}"', n) for n in doomed if n not in late)
    failures = (Notice("still-runs", f'"{name}" did not shut down in time', name) for name in late)
    return Enforced(tuple(changes), (*unread, *failures))


def unsavable(state: HostState) -> dict[str, str]:
    """The UUID of each running guest that a shutdown of the host would kill, by its name."""
    if not state.policy.enforce or state.host.on_shutdown == "shutdown":
        return {}
    doomed = (d for d in state.domains if d.live and (d.live.save_blockers or not d.persistent))
    return {domain.name: domain.domain.uuid or "" for domain in doomed}
