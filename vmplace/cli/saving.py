"""Options that name a file to write, and what such a file must not be."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import click

from vmplace.cli.options import PATH, Command
from vmplace.errors import UsageError, WouldLoseDataError

_START_BYTES = 4096


def file_option(*names: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """An option such as `-o FILE`."""
    return click.option(
        *names, type=PATH, metavar="FILE", required=required, callback=_one_file, help=help
    )


def _one_file(_: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and (str(path) == "-" or path.is_dir()):
        raise UsageError(f"{option.opts[0]} {path} is not a file", "name the file to write")
    if path is not None and _holds_data(path):
        raise WouldLoseDataError(
            f"{option.opts[0]} would overwrite {path}, which may be a disk and is not from vmplace",
            "name another file, or delete that one first",
        )
    return path


def _holds_data(path: Path) -> bool:
    """Whether it is a block device or a binary file. A program may be an earlier harness."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                start = stream.read(_START_BYTES)
            return b"\0" in start and not start.startswith(b"\x7fELF")
        return path.is_block_device()
    return False


def require_regular(output: Path, hint: str) -> None:
    """Refuse a link, a device or a pipe."""
    if output.is_symlink() or (output.exists() and not output.is_file()):
        raise UsageError(f"-o {output} is not a regular file", hint)


def spare_inputs(output: Path, inputs: Iterable[Path | str | None]) -> None:
    """Refuse to save over a file that the command reads."""
    if os.path.realpath(output) in map(os.path.realpath, filter(None, inputs)):
        raise WouldLoseDataError(
            f"-o would overwrite {output}, which this command reads", "name another file"
        )
