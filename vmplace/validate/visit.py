"""The harness in a guest that runs already: copied in through a shell, and removed afterwards."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vmplace.bench.runner import last_lines
from vmplace.errors import (
    MeasuringError,
    UnreachableError,
    VmplaceError,
    WrongHostError,
)

Shell = Callable[[str, bytes], tuple[int, bytes]]  # script and input, to status and output

_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", ".")  # the first that is not mounted noexec
_INSTALL = """
for folder in {folders}; do
  mkdir -m 700 "$folder" || continue
  file=$folder/harness
  if echo '#!/bin/sh' >"$file" && chmod 700 "$file" && "$file"; then
    : >"$file" && echo "in $folder"
    exit
  fi
done
exit 1
"""
# After Ctrl-C or a timeout the harness still runs, and a long noise check would spin on.
_REMOVE = """
for process in /proc/[0-9]*; do
  for folder in {folders}; do
    [ "$process/exe" -ef "$folder/harness" ] && kill "${{process#/proc/}}"
  done
done 2>/dev/null
rm -rf {folders}
"""
_SSH_FAILED = 255


@dataclass(frozen=True)
class Visit:
    """The harness, installed in a running guest."""

    name: str
    shell: Shell
    path: str

    def run(self, arguments: Sequence[str]) -> tuple[int, bytes]:
        """The harness's exit status and all of its output."""
        return self.shell(shlex.join([self.path, *arguments]), b"")


@contextmanager
def visit(
    name: str, shell: Shell, pieces: Iterable[bytes], say: Callable[[str], None]
) -> Iterator[Visit]:
    """Put the harness together in a private folder of the guest, for the time of the block."""

    def step(script: str, data: bytes) -> bytes:
        status, output = shell(script, data)
        if status:
            raise MeasuringError(
                f"cannot copy the harness into {name}{last_lines(output)}",
                "it must run Linux and have room in /tmp; or pass --twin",
            )
        return output

    leaf = f"vmplace-{os.urandom(8).hex()}"
    folders = [f"{folder}/{leaf}" for folder in _FOLDERS]
    try:
        said = step(_INSTALL.format(folders=" ".join(folders)), b"")
        chosen = next((f for f in folders if f"in {f}\n".encode() in said), folders[0])
        for piece in pieces:
            step(f"cat >>{chosen}/harness", piece)
        yield Visit(name, shell, f"{chosen}/harness")
    finally:
        try:
            shell(_REMOVE.format(folders=" ".join(folders)), b"")
        except VmplaceError:
            say(f"{name} is out of reach; if it has a folder /tmp/{leaf}, remove that")


def ssh_shell(
    destination: str, config: Path | None, timeout: float, script: str, data: bytes
) -> tuple[int, bytes]:
    """The exit status and output of `sh -c script` at an ssh destination. It never prompts."""
    options = ["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"]
    options += ["-F", str(config)] if config else []
    command = ["ssh", *options, "--", destination, shlex.join(["sh", "-c", script])]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=timeout)
    except OSError as error:
        raise UnreachableError(
            f"cannot run ssh: {error.strerror}", "install OpenSSH's client"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise UnreachableError(
            f"{destination} gave no answer in {timeout:g} s",
            "look at its console, or raise --timeout",
        ) from error
    if done.returncode == _SSH_FAILED:
        raise UnreachableError(
            f"ssh to {destination} failed{last_lines(done.stderr)}",
            f"`ssh {destination} true` must work without a prompt; --ssh-config can name a key",
        )
    return done.returncode, done.stdout + done.stderr


def require_identity(shell: Shell, destination: str, name: str, uuid: str) -> None:
    """Refuse an ssh destination that is another machine. Only root can read the evidence."""
    status, output = shell("cat /sys/class/dmi/id/product_uuid", b"")
    # Old firmware swaps the bytes of the first three fields, so compare the last two.
    if status == 0 and uuid[-17:].lower().encode() not in output.lower():
        raise WrongHostError(
            f'{destination} is not "{name}": its firmware has another UUID',
            f"find the guest's address with `virsh domifaddr {name}`",
        ).about(name)
