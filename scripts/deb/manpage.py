"""Print the manual page vmplace(1), made from the commands' own help."""

import inspect
import os
import time

import click

from vmplace import __version__
from vmplace.cli.main import main
from vmplace.cli.sections import PlanCommand, sections

STATUSES = {
    "0": "Fine.",
    "1": "The audit has findings above info, a check failed, or apply --check found a change.",
    "2": "Bad usage or input, or a refusal.",
    "3": "The VMs do not fit.",
    "4": "libvirt or the system failed, or a signal made apply undo its changes.",
    "130": "Ctrl-C at any other time.",
    "141": "The reader of the output has gone.",
}
ENVIRONMENT = {
    "LIBVIRT_DEFAULT_URI": "The connection to use without --connect.",
    "NO_COLOR": "If set, nothing is coloured.",
    "VMPLACE_CONFIG_DIR": "The folder to use in place of /etc/vmplace.",
    "VMPLACE_STATE_DIR": "The folder to use in place of /var/lib/vmplace.",
}
FILES = {
    "/etc/vmplace/host.yaml": "What this host keeps for itself: the default of --policy.",
    "/var/lib/vmplace": "The journals that rollback reads. They stay when the package is removed. "
    "Users other than root have theirs in ~/.local/state/vmplace.",
    "/usr/share/doc/vmplace": "The whole manual, from README.md on, and examples.",
}


def escaped(text):
    """Lines that roff prints as they are."""
    for plain, roff in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga")):
        text = text.replace(plain, roff)
    return "\n".join(rf"\&{line}" if line.startswith(".") else line for line in text.split("\n"))


def prose(text):
    """Help text. As in click, a paragraph that starts with a backspace keeps its lines."""
    for paragraph in filter(None, inspect.cleandoc(text or "").split("\n\n")):
        if paragraph.startswith("\b\n"):
            yield from (".PP", ".EX", escaped(paragraph[2:]), ".EE")
        else:
            yield from (".PP", escaped(" ".join(paragraph.split())))


def terms(rows):
    for term, meaning in rows:
        yield from (".TP", rf"\fB{escaped(term)}\fR", escaped(meaning))


def leaves(context):
    """The context of each command that has no subcommands."""
    group = context.command
    if not isinstance(group, click.Group):
        yield context
        return
    for name in group.list_commands(context):
        yield from leaves(click.Context(group.get_command(context, name), context, name))


def described(context):
    command = context.command
    yield f".SS {escaped(' '.join([context.command_path, *command.collect_usage_pieces(context)]))}"
    yield from prose(command.help)
    yield from prose(command.epilog)
    own, *_ = sections(context).values()
    yield from terms(row for row in own if row[0] != "--help")
    if isinstance(command, PlanCommand):
        yield from prose("It also takes the OPTIONS OF A PLAN.")


def page():
    top = click.Context(main, info_name="vmplace")
    commands = {context.command_path: context for context in leaves(top)}
    day = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    summary = main.get_short_help_str(80).rstrip(".")
    yield f'.TH VMPLACE 1 {time.strftime("%Y-%m-%d", day)} "vmplace {__version__}"'
    yield from (".nh", ".ad l")  # a hyphen must not be added to an option or a path
    yield from (".SH NAME", rf"vmplace \- {summary[0].lower()}{summary[1:]}")
    yield from (".SH SYNOPSIS", r"\fBvmplace\fR \fICOMMAND\fR [\fIOPTIONS\fR] [\fIARGS\fR]...")
    yield from (".SH DESCRIPTION", *prose(main.help), ".SH COMMANDS")
    for context in commands.values():
        yield from described(context)
    yield ".SH OPTIONS OF A PLAN"
    _, *shared = sections(commands["vmplace plan"]).items()
    for heading, rows in shared:
        yield from (f".SS {escaped(heading)}", *terms(rows))
    for heading, rows in (
        ("EXIT STATUS", STATUSES),
        ("ENVIRONMENT", ENVIRONMENT),
        ("FILES", FILES),
    ):
        yield from (f".SH {heading}", *terms(rows.items()))
    yield from (".SH SEE ALSO", r"\fBvirsh\fR(1), \fBvirt\-install\fR(1), \fBnuma\fR(7)")


if __name__ == "__main__":
    print("\n".join(page()))
