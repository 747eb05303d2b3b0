"""Auditing many domain files on a host of 2,048 CPUs: python benchmarks/audit.py

Exits with 1 if 1,000 domains take over 20 times as long as importing the dependencies, or if each
domain of 4,000 costs over 1.5 times as much as each of 1,000.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import VMPLACE, measure

NODES, NODE_CORES, L3_CORES = 32, 32, 8
CORES = NODES * NODE_CORES
COUNTS = (250, 1000, 4000)
MOST_RATIO, MOST_GROWTH = 20, 1.5


def capabilities(nodes: int = NODES, node_cores: int = NODE_CORES, huge_pages: int = 32768) -> str:
    """Sockets of four nodes, with two threads in each core."""
    total = nodes * node_cores
    cells = "".join(
        f"<cell id='{node}'><memory unit='GiB'>256</memory>"
        "<pages unit='KiB' size='4'>0</pages>"
        f"<pages unit='KiB' size='2048'>{huge_pages}</pages><cpus>"
        + "".join(
            f"<cpu id='{cpu}' socket_id='{node // 4}' core_id='{core}' "
            f"siblings='{core},{core + total}'/>"
            for core in range(node * node_cores, (node + 1) * node_cores)
            for cpu in (core, core + total)
        )
        + "</cpus></cell>"
        for node in range(nodes)
    )
    banks = "".join(
        f"<bank id='{first}' level='3' size='32' unit='MiB' cpus='{cpus(first, L3_CORES, total)}'/>"
        for first in range(0, total, L3_CORES)
    )
    return (
        "<capabilities><host><cpu><arch>x86_64</arch><vendor>AMD</vendor></cpu>"
        f"<topology><cells>{cells}</cells></topology><cache>{banks}</cache></host></capabilities>"
    )


def cpus(first: int, cores: int, total: int = CORES) -> str:
    """Both threads of a run of cores, on a host of `total` cores."""
    return f"{first}-{first + cores - 1},{first + total}-{first + total + cores - 1}"


def domain(name: str, vcpus: int, placement: str, cpuset: str = "") -> str:
    """A domain with the devices of an ordinary server."""
    return f"""<domain type='kvm'>
  <name>{name}</name>
  <memory unit='GiB'>2</memory>
  <vcpu {cpuset}>{vcpus}</vcpu>
  {placement}
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <cpu mode='host-passthrough'>
    <topology sockets='1' cores='{vcpus // 2}' threads='2'/>
    <feature policy='require' name='topoext'/>
  </cpu>
  <devices>
    <disk type='file'><source file='/images/{name}.qcow2'/><target dev='vda' bus='virtio'/></disk>
    <interface type='network'><source network='default'/><model type='virtio'/></interface>
    <console type='pty'/><memballoon model='none'/>
  </devices>
</domain>"""


def pinned(name: str, first: int, cores: int, node: int) -> str:
    """A VM on whole cores, with huge pages on `node`."""
    threads = [cpu for core in range(first, first + cores) for cpu in (core, core + CORES)]
    pins = "".join(f"<vcpupin vcpu='{v}' cpuset='{cpu}'/>" for v, cpu in enumerate(threads))
    return domain(
        name,
        len(threads),
        f"<cputune>{pins}<emulatorpin cpuset='{cpus(node * NODE_CORES, 1)}'/></cputune>"
        f"<numatune><memory mode='strict' nodeset='{node}'/></numatune>"
        "<memoryBacking><hugepages/></memoryBacking>",
    )


def packed(count: int) -> Iterator[str]:
    """A core for each VM, until the cores run out and they begin to overlap."""
    for i in range(count):
        node = i % NODES
        yield pinned(f"vm{i}", node * NODE_CORES + 1 + i // NODES % (NODE_CORES - 1), 1, node)


def tangled(count: int) -> Iterator[str]:
    """Pins at random, pools of a socket or of the whole host, and VMs with no pins."""
    rng = random.Random(0)
    for i in range(count):
        if i % 2:
            yield pinned(f"vm{i}", rng.randrange(CORES - 4), 4, rng.randrange(NODES))
        else:
            pool = rng.choice([cpus(rng.randrange(8) * 128, 128), cpus(1, CORES - 1), None])
            yield domain(f"vm{i}", 8, "", f"cpuset='{pool}'" if pool else "")


def main(folder: Path) -> bool:
    """Print each measure, and say whether all are within their limits."""
    (folder / "host.xml").write_text(capabilities())
    within = True
    for shape in (packed, tangled):
        ratios = {}
        for count in COUNTS:
            domains = folder / f"{shape.__name__}{count}"
            domains.mkdir()
            for i, text in enumerate(shape(count)):
                (domains / f"vm{i}.xml").write_text(text)
            command = (*VMPLACE, "audit", domains, "--host", folder / "host.xml")
            cost = measure(command, runs=5, status=int(shape is tangled or count > 992))
            print(f"{count} {shape.__name__} domains: {cost}", flush=True)
            ratios[count] = cost.ratio
        within &= ratios[1000] <= MOST_RATIO and ratios[4000] <= 4 * MOST_GROWTH * ratios[1000]
    return within


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
