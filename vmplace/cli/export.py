"""`vmplace export`."""

from pathlib import Path

import click

from vmplace.cli.options import connect_option, host_option, node_memory_option, policy_option
from vmplace.cli.output import notice, say
from vmplace.inventory.source import Source
from vmplace.phrases import count_of
from vmplace.workflow.plan.exporting import export


@click.command("export")
@click.argument("targets", metavar="[NAME|FILE]...", nargs=-1)
@host_option
@connect_option
@node_memory_option
@policy_option
def command(
    targets: tuple[str, ...],
    host_source: str | None,
    uri: str | None,
    node_memory_kib: int | None,
    policy: Path | None,
) -> None:
    """Print a spec for the domains that exist.

    It states each domain's size, pins, memory binding and autostart. Applying it changes nothing;
    later, `apply --check` reports any change to those, and `apply` puts it back.

    \b
    Examples:
      vmplace export > site.yaml                  every domain of this host
      vmplace export db web -c qemu+ssh://kvm1/system
      vmplace export domains/ --host kvm1.json    from files
    """
    found = export(Source(uri, host_source, node_memory_kib, policy=policy), targets)
    click.echo(found.text.encode(), nl=False)  # a spec is UTF-8 in any locale
    say(f"exported {count_of(len(found.entries), 'domain')}")
    notice(*found.notices)
