"""`vmplace probe`."""

from pathlib import Path

import click

from vmplace.cli.options import connect_option, format_option, host_option, node_memory_option
from vmplace.cli.output import notice, print_result
from vmplace.cli.saving import file_option, spare_inputs
from vmplace.files import write_files
from vmplace.host.bundled import NAMES
from vmplace.host.snapshot import dump_snapshot
from vmplace.inventory.source import Source, find_host
from vmplace.report.hosttable import host_table

_BUNDLED = "\b\nBundled hosts:\n  " + ", ".join(NAMES)


@click.command(epilog=_BUNDLED)
@host_option
@connect_option
@node_memory_option
@format_option("table", "json")
@file_option("-o", "--output", help="Also save a snapshot, which --host reads on any machine.")
def command(
    host_source: str | None,
    uri: str | None,
    node_memory_kib: int | None,
    output_format: str,
    output: Path | None,
) -> None:
    """Show a host's nodes, caches, cores, memory and devices.

    \b
    Examples:
      vmplace probe                               this machine
      vmplace probe -o host.json                  save it, to plan elsewhere
      vmplace probe -c qemu+ssh://kvm1/system     the host behind a connection
      vmplace probe --host epyc-7601              a bundled host
      ssh kvm1 'export LC_ALL=C; lscpu; lscpu -e; numactl -H' | vmplace probe --host -
    """
    if output is not None:
        spare_inputs(output, [host_source])
    host = find_host(Source(uri, host_source, node_memory_kib))
    if output is not None:
        write_files({output: dump_snapshot(host)})
    print_result(
        dump_snapshot(host) if output_format == "json" else host_table(host), output_format
    )
    if (host_source or "").lower() in NAMES:
        notice("a bundled host's memory sizes and devices are illustrative")
    notice(*host.unknown)
    if output is not None:
        notice(f"saved {output}; use it with --host {output}")
