"""Running the harness somewhere, and reading its answer."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from vmplace.errors import InputError, MeasuringError, UnreadableError
from vmplace.formats.codec import from_json, load_document

T = TypeVar("T")

REBUILD_HINT = "if you gave --harness, build it again with this version's `vmplace bench build`"

_ANSWER = b'{"format":"vmplace-harness"'
_LAST_LINES = 15


class Runner(Protocol):
    """A place where the harness can run: this host, a twin or a running guest."""

    @property
    def name(self) -> str:
        """The place, as an error message names it."""

    def run(self, arguments: Sequence[str]) -> tuple[int, bytes]:
        """The harness's exit status and all of its output."""


@dataclass(frozen=True)
class LocalRunner:
    """The harness on this host."""

    harness: Path
    name: str = "this host"

    def run(self, arguments: Sequence[str]) -> tuple[int, bytes]:
        """The harness's exit status and all of its output."""
        try:
            done = subprocess.run([self.harness, *arguments], capture_output=True)
        except OSError as error:
            raise UnreadableError(
                f"cannot run {self.harness}: {error.strerror}",
                "the harness must be executable, and built for this machine's architecture",
            ) from error
        return done.returncode, done.stdout + done.stderr


def ask(runner: Runner, kind: type[T], *arguments: object) -> T:
    """Run one command of the harness, and check its answer: a guest can print anything."""
    status, output = runner.run([str(argument) for argument in arguments])
    if status:
        raise MeasuringError(
            f"the harness failed on {runner.name} with status {status}{last_lines(output)}",
            "see that the CPUs are online, that memory is free, and that the harness is built "
            "for that machine",
        )
    try:
        line = output[output.index(_ANSWER) :].splitlines()[0]
        return from_json(kind, load_document(line, "harness", 1, "its answer"), "its answer")
    except (ValueError, InputError) as error:
        cause = f": {error}" if isinstance(error, InputError) else last_lines(output)
        raise MeasuringError(
            f"the harness gave no usable answer on {runner.name}{cause}",
            REBUILD_HINT,
        ) from error


def last_lines(output: bytes, count: int = _LAST_LINES) -> str:
    """The end of some output, to follow a message, with nothing that a terminal would obey."""
    lines = [line for line in output[-16384:].decode(errors="replace").splitlines() if line.strip()]
    shown = ("".join(filter(str.isprintable, line[:200])) for line in lines[-count:])
    return ":" + "".join(f"\n  | {line}" for line in shown) if lines else ", and printed nothing"
