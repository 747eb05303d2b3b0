"""A Xen host of two 4 GiB nodes, with the figures that Xen 4.20 and libvirt 11.3 gave for one."""

from dataclasses import replace

from vmplace.host.capabilities import read_capabilities
from vmplace.host.model import XenCpupool, XenState
from vmplace.host.xen import dma_zone_kib, without_holes
from vmplace.idset import parse_ids
from vmplace.units import GIB

TOTAL_KIB = 8191 * 1024
FREE_KIB = {0: 2771640, 1: 3433056}  # beside a Dom0 of 2 GiB


def capabilities(*spans_gib):
    """Node n has CPUs 6n to 6n+5."""

    def cell(node, gib):
        cpus = "".join(
            f"<cpu id='{cpu}' socket_id='{node}' core_id='{cpu % 6}' siblings='{cpu}'/>"
            for cpu in range(6 * node, 6 * node + 6)
        )
        return f"<cell id='{node}'><memory>{gib * GIB}</memory><cpus>{cpus}</cpus></cell>"

    cells = "".join(cell(*item) for item in enumerate(spans_gib))
    return (
        f"<capabilities><host><cpu><arch>x86_64</arch></cpu><topology><cells>{cells}</cells>"
        "</topology></host><guest><arch name='x86_64'><domain type='xen'/></arch></guest>"
        "</capabilities>"
    )


def reported(*spans_gib):
    return read_capabilities(capabilities(*spans_gib).encode(), "test")


def pool(name, cpus, **fields):
    return XenCpupool(name, parse_ids(cpus), **fields)


def xen_host(*cpupools, **state):
    host = without_holes(reported(6, 4), TOTAL_KIB)
    xen = XenState(FREE_KIB, dma_zone_kib(reported(6, 4), host), 2 * GIB, cpupools=cpupools)
    return replace(host, xen=replace(xen, **state))
