"""Keeping libvirt's ssh process alive when vmplace is interrupted.

libvirt starts ssh in the caller's process group, so Ctrl-C would end the connection just when
vmplace needs it to undo its changes. ssh keeps ignoring a signal that was ignored at its start, so
libvirt is given a small script to run in its place, which ignores the signals and becomes ssh.
"""

import os
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import parse_qs, urlsplit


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
    # Files in memory need no clean-up, and work where /tmp is mounted noexec.
    script, pid_file = os.memfd_create("vmplace-ssh"), os.memfd_create("vmplace-ssh-pid")
    folder = f"/proc/{os.getpid()}/fd"
    lines = [
        "#!/bin/sh",
        f"echo $$ >{folder}/{pid_file}",
        "trap '' INT TERM HUP",
        f'exec {shlex.quote(program)} "$@"\n',
    ]
    others = [part for part in query.split("&") if part and not part.startswith("command=")]
    try:
        os.write(script, os.fsencode("\n".join(lines)))
        yield f"{address}?{'&'.join([*others, f'command={folder}/{script}'])}"
    except BaseException:
        # On SIGALRM, a password prompt gives the terminal its echo back before ssh ends.
        with suppress(ValueError, ProcessLookupError):
            os.kill(int(os.read(pid_file, 32)), signal.SIGALRM)
        raise
    finally:
        os.close(script)
        os.close(pid_file)
