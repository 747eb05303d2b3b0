"""A host from whatever `--host` names. Formats are told apart by content."""

import os
from dataclasses import replace
from pathlib import Path

from vmplace.errors import NotFoundError, UnreadableError, suggest
from vmplace.host.bundled import NAMES, bundled_host
from vmplace.host.model import Host


def load_host(source: str) -> Host:
    """The host with this bundled name, or in this file or folder. `-` is standard input."""
    if source.lower() in NAMES:
        return bundled_host(source.lower())
    # The readers are imported on demand, as a bundled host needs none of them.
    from vmplace.host.detect import read_path

    if source != "-" and not os.path.lexists(source):
        raise NotFoundError(
            f'"{source}" is neither a file nor a bundled host',
            "check the path" if os.sep in source else suggest(source, NAMES),
        )
    return read_path(Path("/dev/stdin" if source == "-" else source))


def local_host() -> Host:
    """This machine."""
    from vmplace.host.sysfs import read_sysfs
    from vmplace.host.tree import Dump, Folder

    dump = Dump(Folder(Path("/")))
    if not dump.names("sys/devices/system/cpu"):
        raise UnreadableError(
            "this machine has no Linux /sys to read",
            f"name a host with --connect URI or --host, such as --host {NAMES[0]}",
        )
    return replace(read_sysfs(dump, "this machine"), arch=os.uname().machine)


def prefer_local(reported: Host) -> Host:
    """This machine as sysfs shows it, if that is the host that libvirt reported; else the report.

    sysfs knows more, but a local socket can lead out of a container or down a tunnel.
    """
    local = local_host()
    same = reported.arch == local.arch and reported.cpus == local.cpus
    return local if same and reported.node.keys() == local.node.keys() else reported
