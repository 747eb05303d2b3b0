"""Harnesses with a fault compiled in, and machines as the harness would describe them."""

import shutil

from vmplace.bench.build import SOURCES, compile_harness
from vmplace.bench.machine import Cache, Cpu, Machine, MemoryNode

WRONG_TRIAD = ("kernels.c", "x[i] + SCALAR * y[i]", "x[i] + 3.000001 * y[i]")


def altered_harness(folder, file, old, new):
    """The real harness, built from sources in which one piece of text is replaced."""
    sources = shutil.copytree(SOURCES, folder / "sources")
    text = (sources / file).read_text()
    assert text.count(old) == 1
    (sources / file).write_text(text.replace(old, new))
    compile_harness(folder / "altered", sources)
    return folder / "altered"


def machine_of(host):
    """What the harness would report on a Host with all its memory free."""

    def caches(core):
        own = (Cache(1, 32, frozenset(core.cpus)), Cache(2, 512, frozenset(core.cpus)))
        if core.l3 is None:
            return own
        group = frozenset(cpu for other in host.cores if other.l3 == core.l3 for cpu in other.cpus)
        return (*own, Cache(3, host.l3_kib[core.l3], group))

    cpus = tuple(
        Cpu(cpu, True, core.socket, frozenset(core.cpus), caches(core))
        for cpu, core in sorted(host.core_of.items())
    )
    nodes = tuple(
        MemoryNode(
            node.id,
            host.node_cpus(node.id),
            node.memory_kib,
            node.memory_kib,
            tuple(host.distance(node.id, other.id) for other in host.nodes),
            node.pools,
        )
        for node in host.nodes
    )
    total = sum(node.memory_kib for node in nodes)
    return Machine(total, total, 2048, cpus, nodes, emulated=False)
