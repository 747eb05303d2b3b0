"""Finding the host that a command is about."""

from vmplace.host.load import load_host, local_host
from vmplace.host.model import Host


def find_host(source: str | None, uri: str | None, node_memory_kib: int | None = None) -> Host:
    """The host that `source` describes, else the one behind `uri`, else this machine."""
    if source is not None:
        host = load_host(source)
    else:
        host = local_host() if uri is None else _connected_host(uri)
    if node_memory_kib is None:
        return host
    from vmplace.host.survey import with_node_memory

    return with_node_memory(host, node_memory_kib)


def _connected_host(uri: str) -> Host:
    from vmplace.hypervisor.connection import connect
    from vmplace.hypervisor.inventory import read_host

    with connect(uri) as connection:
        return read_host(connection)
