"""The `vmplace` command: finds a subcommand, and turns errors into messages and exit statuses."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from vmplace import __version__
from vmplace.cli.output import drop_unwritten, say
from vmplace.cli.progress import counting_seconds
from vmplace.errors import (
    DoesNotFitError,
    FileSystemError,
    NotFoundError,
    VmplaceError,
    suggest,
)
from vmplace.phrases import whole_lists

# Each is `command` in its own module, imported only when it runs, to keep start-up short.
COMMANDS = (
    "probe",
    "plan",
    "capacity",
    "profiles",
    "apply",
    "rollback",
    "export",
    "host-config",
    "enforce",
    "audit",
    "validate",
    "bench",
    "stat",
    "rebalance",
    "migrate",
    "drain",
    "undrain",
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's own 700 would add a tenth to a small plan
_LONGEST_HINT = 1000  # characters; one that names hundreds of VMs would fill the screen

_FULL = click.Option(
    ["--full"],
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, wanted: wanted and context.with_resource(whole_lists()),
    help="Print every detail, and write every list in full.",
)


class _Commands(click.Group):
    def __call__(self, *args: Any, **options: Any) -> Any:
        """The process's entry. Its objects mostly last, so looking for garbage seldom pays."""
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        return super().__call__(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            raise NotFoundError(f'there is no command "{cmd_name}"', suggest(cmd_name, COMMANDS))
        module = importlib.import_module(f"vmplace.cli.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        if _FULL not in command.params and not isinstance(command, click.Group):
            command.params.append(_FULL)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_on_failure():  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        if isinstance(sys.stdout, io.TextIOWrapper):  # box drawing must not fail in an ASCII locale
            sys.stdout.reconfigure(errors="replace")
        with _exit_on_failure(), counting_seconds():
            return super().invoke(ctx)


@contextmanager
def _exit_on_failure() -> Iterator[None]:
    """Left to click, Ctrl-C and a closed pipe would give status 1, which stands for findings."""
    try:
        yield
    except VmplaceError as error:
        _fail(error)
    except (KeyboardInterrupt, click.Abort):
        say("\ninterrupted")
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        drop_unwritten()
        sys.exit(_PIPE_CLOSED)
    except OSError as error:
        drop_unwritten()
        if error.filename is None:
            cause, hint = "read or write", "check the free space where the output goes"
        else:
            cause, hint = f"use {error.filename}", "check the path and its permissions"
        _fail(FileSystemError(f"cannot {cause}: {error.strerror or error}", hint))


def _fail(error: VmplaceError) -> NoReturn:
    hint = error.hint
    if isinstance(error, DoesNotFitError) and len(hint) > _LONGEST_HINT:
        start = hint[:_LONGEST_HINT].rpartition(" ")[0]
        hint = f"{start} ... (`vmplace plan --format json` prints the whole hint)"
    say(f"{click.style('error:', fg='red', bold=True)} {error.message}\nhint: {hint}")
    sys.exit(error.exit_status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="vmplace")
def main() -> None:
    """Place libvirt VMs well on NUMA hosts.

    \b
    Examples:
      vmplace audit                          check the VMs that this host has now
      vmplace plan --vms 4                   print XML for four equal VMs
      vmplace plan spec.yaml --format table  see where each VM goes, and why
      vmplace apply spec.yaml                show the changes, ask, then define them

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_VMPLACE_COMPLETE=bash_source vmplace)"
    """
