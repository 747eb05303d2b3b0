"""The help of commands that make a plan: their own options first, then the plan's by subject."""

import click

_SUBJECTS = {
    "The VMs to place": "--vms --vcpus --memory --hugepages --cpus --profile --base",
    "Domains that exist": (
        "--domain --keep-topology --move-others --ignore-stopped --existing --forget"
    ),
    "What the host keeps for itself": "--policy --reserve-cpus --reserve-cores --reserve-memory",
    "Which host": "--host --connect --node-memory --hypervisor --legacy-cmdline",
}
_OWN = "Options"


class PlanCommand(click.Command):
    """A command that has the options of a plan, which are too many for one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, rows in sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)


def sections(ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Each option of a command with its help, under headings. The command's own come first."""
    subjects = _SUBJECTS if isinstance(ctx.command, PlanCommand) else {}
    heading_of = {name: heading for heading, names in subjects.items() for name in names.split()}
    found: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (_OWN, *subjects)}
    for param in ctx.command.get_params(ctx):
        if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
            name = max(param.opts, key=len)
            found[heading_of.get(name, _OWN)].append(row)
    return found
