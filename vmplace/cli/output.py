"""What commands say beside their results: notices and questions, on standard error."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from vmplace.cli.progress import note_answer, working
from vmplace.errors import NotConfirmedError
from vmplace.report.notices import merged
from vmplace.report.wrapping import fitted, terminal_width
from vmplace.workflow.operator import Operator


def say(*lines: str) -> None:
    """Write lines to standard error. That nobody reads them is no reason to stop a change."""
    text = "".join(f"{line}\n" for line in lines)
    try:
        click.echo(fitted(text, terminal_width(sys.stderr)), nl=False, err=True)
    except OSError:
        drop_unwritten()


def print_result(text: str, output_format: str = "table") -> None:
    """Write a result to standard output, with a newline at its end.

    Only the format for people, `table`, is wrapped, and never to less than the map of a host needs.
    """
    width = terminal_width(sys.stdout) if output_format == "table" else None
    click.echo(fitted(text, width and max(width, 80)), nl=bool(text) and not text.endswith("\n"))


def drop_unwritten() -> None:
    """Give up on output that is stuck, or Python would try it again at exit and end with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def notice(*texts: str) -> None:
    """Tell the user things that are not part of the result, on a line each."""
    say(*(f"{click.style('notice:', fg='yellow')} {text}" for text in merged(texts)))


def confirm(question: str, yes: bool) -> None:
    """Return only if the user agrees, at the terminal or beforehand with `--yes`."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise NotConfirmedError(
            f'there is no terminal on which to ask "{question}"', "pass --yes to go ahead"
        )
    room = terminal_width(sys.stderr)
    if not click.confirm(fitted(question, room and room - len(" [y/N]: yes")), err=True):
        raise NotConfirmedError("stopped, as you answered no", "nothing was changed")
    note_answer()


def terminal(show: Callable[[Any], None] = lambda _: None, *, yes: bool) -> Operator:
    """The user at the terminal. `show` prints each value that the command's workflow shows."""
    return Operator(show, partial(confirm, yes=yes), say, notice, working, unattended=yes)
