"""The help of commands that make a plan: the common options first, then the rest by subject."""

from typing import Any

import click

_SUBJECTS = {
    "The VMs to place": "--vms --vcpus --memory --hugepages --cpus --profile --base",
    "Domains that exist": (
        "--domain --keep-topology --move-others --ignore-stopped --existing --forget"
    ),
    "What the host keeps for itself": "--policy --reserve-cpus --reserve-cores --reserve-memory",
    "Which host": "--host --connect --node-memory --hypervisor --legacy-cmdline",
}
_COMMON, _OWN = "Common options", "Options"


class PlanCommand(click.Command):
    """A command that has the options of a plan, which are too many for one list.

    Its help starts with the `common` options, and leaves out those that it has only to explain why
    they are `refused`.
    """

    def __init__(self, *args: Any, common: str, refused: str = "", **options: Any) -> None:
        super().__init__(*args, **options)
        self.common = common
        for param in self.params:
            if isinstance(param, click.Option) and set(param.opts) & set(refused.split()):
                param.hidden = True

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, rows in sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


def sections(ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Each option of a command with its help, under headings."""
    command = ctx.command
    subjects = {**_SUBJECTS, _COMMON: command.common} if isinstance(command, PlanCommand) else {}
    heading_of = {name: heading for heading, names in subjects.items() for name in names.split()}
    found: dict[str, list[tuple[str, str]]] = {h: [] for h in (_COMMON, _OWN, *_SUBJECTS)}
    for param in ctx.command.get_params(ctx):
        if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
            name = max(param.opts, key=len)
            found[heading_of.get(name, _OWN)].append(row)
    return {heading: rows for heading, rows in found.items() if rows}
