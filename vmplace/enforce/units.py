"""The systemd units that run `vmplace enforce`, and installing and removing them."""

import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import vmplace
from vmplace.enforce.programs import run_program
from vmplace.errors import SystemFailureError, UnsupportedError, WouldLoseDataError
from vmplace.files import write_files
from vmplace.host.fences import BOOT_UNIT, UNITS

_HEADING = "# From vmplace enforce --install"
_RUN_UNIT = "vmplace-enforce.service"
# The boot unit pulls these in, so it alone has to be enabled.
_STANDING = (
    "vmplace-watch.path",
    "vmplace-enforce.path",
    "vmplace-enforce.timer",
    "vmplace-shutdown.service",
)
_DROP_IN = "irqbalance.service.d/60-vmplace-enforce.conf"
_FILES = (BOOT_UNIT, *_STANDING, "vmplace-watch.service", _RUN_UNIT, _DROP_IN)
_LINKS = (f"sysinit.target.wants/{BOOT_UNIT}", f"tuned.service.wants/{_RUN_UNIT}")


def check_installable(root: Path) -> None:
    """Refuse where the units could not work, or would let another user run code as root."""
    if not has_systemd(root):
        raise UnsupportedError(
            "systemd does not run on this host, so there are no units to install",
            "run `vmplace enforce` at boot, and after each guest's start and stop",
        )
    if path := next(_open_to_others(), None):
        raise UnsupportedError(
            f"the units would run vmplace as root, but another user can change {path}",
            "install vmplace as root, such as from the .deb or into a virtual environment in /opt",
        )
    for path in (root / UNITS / name for name in _FILES):
        if os.path.lexists(path) and not _is_ours(path):
            raise WouldLoseDataError(
                f"{path} is masked, or is not from vmplace", "unmask it, or move it away"
            )


def has_systemd(root: Path) -> bool:
    """Whether systemd is the running host's init."""
    return (root / "run/systemd/system").is_dir()


def are_current(root: Path) -> bool:
    """Whether the units are installed, and are the ones that this vmplace would write."""
    texts = _texts(root).items()
    linked = all((root / UNITS / link).is_symlink() for link in _LINKS)
    return linked and all(_is_ours(path) and path.read_text() == text for path, text in texts)


def are_present(root: Path) -> bool:
    """Whether any of the units' files is there."""
    return any(_is_ours(root / UNITS / name) for name in _FILES)


def cannot_run(root: Path) -> bool:
    """Whether the units call a vmplace that no longer runs, as when its Python has been removed."""
    unit = root / UNITS / BOOT_UNIT
    found = _is_ours(unit) and re.search(r"(?m)^ExecStart=(.*) --unit change$", unit.read_text())
    if not found or found[1] == _command_line():
        return False
    line = re.sub(r"\\\\|%%|\$\$", lambda doubled: doubled[0][0], found[1])
    try:
        # systemd starts the units in the root folder, and with none of this process's variables.
        run_program("env", "--ignore-environment", "--chdir=/", *shlex.split(line), "--help")
    except (SystemFailureError, ValueError):
        return True
    return False


def install(root: Path) -> None:
    """Write the units, enable them, and start those that wait for changes."""
    write_files(_texts(root))
    for link in (root / UNITS / name for name in _LINKS):
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"/{UNITS}/{link.name}")
    run_program("systemctl", "daemon-reload")
    run_program("systemctl", "start", *_STANDING)


def remove(root: Path) -> None:
    """Stop the units, and take away their files and the folders that only they were in."""
    names = [name for name in _FILES if _is_ours(root / UNITS / name)]
    units = [name for name in names if name != _DROP_IN]
    if has_systemd(root):
        run_program("systemctl", "stop", *units, check=False)
        run_program("systemctl", "reset-failed", *units, check=False)
    for path in (root / UNITS / name for name in (*_LINKS, *names)):
        path.unlink(missing_ok=True)
        if path.parent != root / UNITS:
            with suppress(OSError):
                path.parent.rmdir()
    if has_systemd(root):
        run_program("systemctl", "daemon-reload")


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(_HEADING.encode())


def _texts(root: Path) -> dict[Path, str]:
    from vmplace.templating import render  # slow to import, and the units' own runs need none

    values = {"heading": _HEADING, "enforce": _command_line(), "standing": " ".join(_STANDING)}
    return {root / UNITS / name: render(f"units/{Path(name).name}.j2", **values) for name in _FILES}


def _command_line() -> str:
    """This very vmplace, as systemd reads a command: with its own meanings of %, $ and \\."""
    words = [sys.executable, "-m", "vmplace", "enforce"]
    if folders := _python_path():
        words = ["/usr/bin/env", f"PYTHONPATH={os.pathsep.join(map(str, folders))}", *words]
    line = shlex.join(words)
    return line.replace("\\", "\\\\").replace("%", "%%").replace("$", "$$").replace("\n", "\\n")


def _python_path() -> list[Path]:
    return [Path(p).resolve() for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]


def _open_to_others() -> Iterator[Path]:
    """The files and folders on the way to vmplace's code that are not for root alone to write."""
    python = Path(sys.executable)  # in a virtual environment, a link that its folder can replace
    for place in (python, python.parent, Path(sys.prefix), Path(vmplace.__file__), *_python_path()):
        for path in (place.resolve(), *place.resolve().parents):
            if path.exists() and not _only_root_writes(path.stat()):
                yield path


def _only_root_writes(status: os.stat_result) -> bool:
    others = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
    return status.st_uid == 0 and not status.st_mode & others
