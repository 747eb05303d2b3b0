"""Keeping libvirt's ssh process alive when vmplace is interrupted.

libvirt starts ssh in the caller's process group, so Ctrl-C would end the connection just when
vmplace needs it to undo its changes. ssh keeps ignoring a signal that was ignored at its start, so
libvirt is given a small script to run in its place, which ignores the signals and becomes ssh.
An ssh that joins a ControlMaster installs its handlers regardless, so the script also blocks the
signals where `env` can do that (coreutils 8.31).
"""

import os
import shlex
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit


def runs_a_program(uri: str) -> bool:
    """Whether libvirt reaches this URI through a child process, which is usually ssh."""
    return urlsplit(uri).scheme.partition("+")[2] in ("ssh", "ext")


@contextmanager
def shielded(uri: str) -> Iterator[str]:
    """The URI to open inside this block, so that its ssh outlasts Ctrl-C, SIGTERM and a hang-up.

    If the block raises, ssh is ended, as it may still be waiting for the host or for a password.
    """
    address, _, query = uri.partition("?")
    program = parse_qs(query).get("command", ["ssh"])[-1]
    others = [part for part in query.split("&") if part and not part.startswith("command=")]
    with tempfile.TemporaryDirectory(prefix="vmplace-ssh-", dir=_place_for_a_script()) as folder:
        script, pid_file = Path(folder, "ssh"), Path(folder, "pid")
        lines = [
            "#!/bin/sh",
            f"echo $$ >{shlex.quote(str(pid_file))}",
            "trap '' INT TERM HUP",
            "block='env --block-signal=INT,TERM,HUP'",
            "$block true 2>/dev/null || block=",
            f'exec $block {shlex.quote(program)} "$@"\n',
        ]
        script.write_bytes(os.fsencode("\n".join(lines)))
        script.chmod(0o700)
        try:
            yield f"{address}?{'&'.join([*others, f'command={quote(str(script))}'])}"
        except BaseException:
            # On SIGALRM, a password prompt gives the terminal its echo back before ssh ends.
            with suppress(ValueError, OSError):
                os.kill(int(pid_file.read_text()), signal.SIGALRM)
            raise


def _place_for_a_script() -> str | None:
    """A folder whose files can be run, as hardened hosts mount /tmp with noexec.

    A file in memory will not do: libvirt's child has no capabilities, so /proc/PID/fd of a root
    process is closed to it.
    """
    for folder in (tempfile.gettempdir(), "/var/tmp", str(Path.home())):
        if os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return folder
    return None
