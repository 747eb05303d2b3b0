"""`audit --fix` on badly pinned domains: python benchmarks/fix.py

Exits with 1 if a fix leaves an overlap, if 70 domains on 384 CPUs take over 15 times as long as
importing the dependencies, or if 700 on 3,840 CPUs take over 12 times as long as those 70.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from audit import capabilities
from timing import VMPLACE, measure

NODES, NODE_CORES = 8, 24  # for every 70 domains, as on two EPYC 9655s
MOST_RATIO, MOST_GROWTH = 15, 12
OVERLAPS = ("vcpu-pin-overlap", "core-shared-across-vms")


def domain(name: str, cpus: list[int], node: int, tune: str = "", topology: str = "") -> str:
    """A domain with one vCPU on each of these CPUs, and 4 GiB on `node`."""
    pins = "".join(f"<vcpupin vcpu='{vcpu}' cpuset='{pin}'/>" for vcpu, pin in enumerate(cpus))
    return (
        f"<domain type='kvm'><name>{name}</name><memory unit='GiB'>4</memory>"
        f"<vcpu>{len(cpus)}</vcpu><cputune>{pins}{tune}</cputune>"
        f"<cpu mode='host-passthrough'>{topology}</cpu>"
        f"<numatune><memory mode='strict' nodeset='{node}'/></numatune>"
        "<os><type arch='x86_64' machine='q35'>hvm</type></os></domain>"
    )


def crowded(scale: int) -> Iterator[str]:
    """Runs of CPUs at random, memory on any node, and more vCPUs than the host has cores."""
    rng, nodes = random.Random(0), NODES * scale
    for i in range(70 * scale):
        vcpus = (2, 4, 8)[i % 3]
        first = rng.randrange(2 * nodes * NODE_CORES - vcpus)
        yield domain(f"vm{i}", list(range(first, first + vcpus)), rng.randrange(nodes))


def slipped(scale: int) -> Iterator[str]:
    """Two whole cores each, at random on the node of the memory."""
    rng, nodes = random.Random(0), NODES * scale
    topology = "<topology sockets='1' cores='2' threads='2'/><feature name='topoext'/>"
    for i in range(70 * scale):
        node = rng.randrange(nodes)
        first = node * NODE_CORES + rng.randrange(1, NODE_CORES - 1)
        cpus = [
            core + thread * nodes * NODE_CORES for core in (first, first + 1) for thread in (0, 1)
        ]
        emulator = f"<emulatorpin cpuset='{node * NODE_CORES}'/>"
        yield domain(f"vm{i}", cpus, node, emulator, topology)


def remote(scale: int) -> Iterator[str]:
    """One, two or four whole cores anywhere, and memory on any node. They need 89% of the cores."""
    rng, total = random.Random(0), NODES * scale * NODE_CORES
    for i in range(70 * scale):
        cores = (1, 2, 4)[i % 3]
        first = rng.randrange(total - cores)
        cpus = [core + thread * total for core in range(first, first + cores) for thread in (0, 1)]
        topology = f"<topology sockets='1' cores='{cores}' threads='2'/><feature name='topoext'/>"
        yield domain(f"vm{i}", cpus, rng.randrange(NODES * scale), topology=topology)


def overlaps_left(domains: Path, host: Path, plan: Path) -> int:
    """Write the plan's XML over the domains, and count the overlaps that a new audit finds."""
    out = domains.with_suffix(".out")
    subprocess.run([*VMPLACE, "plan", plan, "--out-dir", out], check=True, capture_output=True)
    for path in out.glob("*.xml"):
        path.replace(domains / path.name)
    command = [*VMPLACE, "audit", domains, "--host", host, "--format", "json"]
    report = json.loads(subprocess.run(command, check=False, capture_output=True).stdout)
    return sum(finding["rule"] in OVERLAPS for finding in report["findings"])


def run(folder: Path, shape: Callable[[int], Iterator[str]], scale: int) -> tuple[float, int]:
    """The time of a fix over the baseline's, and the overlaps that it leaves."""
    domains = folder / f"{shape.__name__}{scale}"
    host, plan = domains.with_suffix(".xml"), domains.with_suffix(".json")
    host.write_text(capabilities(NODES * scale, NODE_CORES, huge_pages=0))
    domains.mkdir()
    for i, text in enumerate(shape(scale)):
        (domains / f"vm{i}.xml").write_text(text)
    command = (*VMPLACE, "audit", domains, "--host", host, "--fix", "-o", plan)
    cost = measure(command, runs=5 if scale == 1 else 3)
    moved = len(json.loads(plan.read_text())["vms"])
    left = overlaps_left(domains, host, plan)
    print(
        f"{70 * scale} {shape.__name__}: {cost}; {moved} change, {left} overlaps left", flush=True
    )
    return cost.ratio, left


def main(folder: Path) -> bool:
    """Print each measure, and say whether all are within their limits."""
    within = True
    for shape in (crowded, slipped, remote):
        (small, left), (large, more_left) = (run(folder, shape, scale) for scale in (1, 10))
        print(f"ten times the job takes {large / small:.1f} times as long")
        within &= not left + more_left and small <= MOST_RATIO and large <= MOST_GROWTH * small
    return within


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
