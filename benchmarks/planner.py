"""The cost of planning mixed lists, as whole processes: python benchmarks/planner.py [SEEDS]

Exits with 1 if a case is past its limit, in times the import of the dependencies, or past 200 MB,
or if the time grows much faster than the number of nodes.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from timing import VMPLACE, measure

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.planted import HUGE, SHAPES, capabilities, planted_case

MOST_RATIO, MOST_HUGE_RATIO, MOST_MB = 8, 15, 200
MOST_GROWTH = 10  # for eight times the nodes and VMs; a square would be 64
GROWING = {
    "a VM for each node": {"name": "vm", "per": "node"},
    "small VMs": {"name": "vm", "count": 4, "vcpus": 4, "memory": "4GiB"},
    "VMs on two nodes": {"name": "vm", "count": 1, "vcpus": 20, "memory": "8GiB"},
    "shared VMs": {"name": "vm", "count": 4, "vcpus": 4, "memory": "4GiB", "cpus": "shared"},
    "a mixed list on every core": None,
}


def cost(host, vms, runs, status=0, more=()):
    """Plan the VMs, and any `more`, into a folder."""
    rows = [{"name": vm.name, "vcpus": len(vm.cpus), "memory": f"{vm.gib}GiB"} for vm in vms]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "host.xml").write_text(capabilities(host))
        (folder / "spec.yaml").write_text(json.dumps({"vms": rows}))
        command = (*VMPLACE, "plan", "spec.yaml", "--host", "host.xml", "--out-dir", "out")
        if more:  # the VMs are there already, and these are to be added
            measure(command, runs=1, cwd=folder)
            (folder / "more.yaml").write_text(json.dumps({"vms": more}))
            command = (*VMPLACE, "plan", "more.yaml", "--host", "host.xml", "--existing", "out")
        return measure(command, runs=runs, status=status, cwd=folder)


def cost_on_nodes(nodes, entry, seed):
    """Plan one entry, whose count is for each socket, or else a mixed list that fills the host.

    The host has no table of distances, as that alone would grow with the square of the nodes.
    """
    host, vms = planted_case((nodes // 4, 4, 1, 8, 2, 64), seed)
    host = replace(host, nodes=tuple(replace(node, distances={}) for node in host.nodes))
    if entry is None:
        return cost(host, vms, 1)
    count = {"count": entry["count"] * nodes // 4} if "count" in entry else {}
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "host.xml").write_text(capabilities(host))
        (Path(scratch) / "spec.yaml").write_text(json.dumps({"vms": [entry | count]}))
        return measure((*VMPLACE, "plan", "spec.yaml", "--host", "host.xml"), 3, cwd=Path(scratch))


def main(seeds):
    results = []

    def report(title, costs, limit):
        worst = max(costs, key=lambda cost: cost.ratio)
        middle = sorted(cost.ratio for cost in costs)[len(costs) // 2]
        print(f"{title}: median {middle:.1f}x; worst {worst}", flush=True)
        results.append(worst.ratio <= limit and all(cost.peak_mb < MOST_MB for cost in costs))

    for name, shape in SHAPES.items():
        report(name, [cost(*planted_case(shape, seed), 3) for seed in range(seeds)], MOST_RATIO)
    cases = [planted_case(HUGE, seed) for seed in range(min(seeds, 10))]
    report("2,048 CPUs", [cost(*case, 3) for case in cases], MOST_HUGE_RATIO)
    guest = [{"name": "big", "vcpus": 480, "memory": "1TiB"}]
    report("refusing 8 cells on it, full", [cost(*cases[0], 5, 3, guest)], MOST_HUGE_RATIO)

    pair = [planted_case((sockets, *HUGE[1:]), 0) for sockets in (4, 40)]
    small, large = (cost(*case, 5) for case in pair)
    sizes = [f"{len(vms)} VMs on {len(host.cpus)} CPUs" for host, vms in pair]
    print(f"{sizes[1]} against {sizes[0]}: {large.seconds / small.seconds:.1f}x the time; {large}")
    for title, entry in GROWING.items():
        # Whether a mixed list needs the search's repairs is a matter of luck, so several add up.
        lists = range(1 if entry else 5)
        small, large = ([cost_on_nodes(n, entry, seed) for seed in lists] for n in (128, 1024))
        growth = sum(cost.seconds for cost in large) / sum(cost.seconds for cost in small)
        print(f"1,024 nodes against 128, {title}: {growth:.1f}x the time; {large[0]}", flush=True)
        results.append(growth <= MOST_GROWTH)
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 30))
