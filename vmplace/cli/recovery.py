"""The terminal of a command that changes a host, and so may first undo a run that was killed."""

from collections.abc import Callable
from typing import Any

import click

from vmplace.cli.output import terminal
from vmplace.report.changes import rollback_report
from vmplace.workflow.apply.undoing import Rollback
from vmplace.workflow.operator import Operator


def recovering_terminal(show: Callable[[Any], None] = lambda _: None, *, yes: bool) -> Operator:
    """Like `terminal`. What a recovery undoes is no result, so it goes to standard error."""

    def show_any(value: object) -> None:
        if isinstance(value, Rollback):
            click.echo(rollback_report(value), nl=False, err=True)
        else:
            show(value)

    return terminal(show_any, yes=yes)
