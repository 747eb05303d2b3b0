"""A public cloud's request lists on fleets: python benchmarks/fleet.py [NOVA_PYTHON]

fleet_lists.jsonl has rows of "Dataset for Topology-Aware VM Placement"
(github.com/mdl1104/Dataset-for-topology-aware-VM-placement, commit 28c0112, CC0), which its authors
derived from Huawei Cloud's production data. A line has `hosts`, each with the free cores and GiB of
two nodes, and `vms`, each with vCPUs, GiB, the nodes that it may span, and its group (0 is none).
The VMs of a group, which is cut to five, go on different hosts. CP-SAT placed every list.

NOVA_PYTHON is as for versus_nova.py. Without it, only vmplace runs.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from lxml import etree
from timing import VMPLACE, measure

from tests.fleet.fleets import NO_RESERVE, capabilities, vm

LISTS = Path(__file__).with_name("fleet_lists.jsonl")
PLAN = (*VMPLACE, "plan", "spec.json", "--fleet", "fleet.json", "--out-dir", "out")


def write_case(folder, hosts, vms):
    groups = {}
    for number, (*_, group) in enumerate(vms):
        groups.setdefault(group, []).append(f"vm{number}")
    spec = {
        "reserve": NO_RESERVE,
        "vms": [vm(f"vm{i}", vcpus, gib, max_nodes=n) for i, (vcpus, gib, n, _) in enumerate(vms)],
        "apart": [{"vms": names, "by": "host"} for group, names in groups.items() if group],
    }
    for number, nodes in enumerate(hosts):
        (folder / f"h{number}.xml").write_text(capabilities(nodes))
    fleet = {"hosts": [{"name": f"h{i}", "host": f"h{i}.xml"} for i in range(len(hosts))]}
    (folder / "spec.json").write_text(json.dumps(spec))
    (folder / "fleet.json").write_text(json.dumps(fleet))


def check(folder, hosts, vms):
    """From the XML alone: each VM is there once, with its size, and no CPU or GiB is used twice."""
    seen = Counter()
    for number, nodes in enumerate(hosts):
        cpus, kib, groups = Counter(), Counter(), Counter()
        for path in folder.glob(f"out/h{number}/*.xml"):
            root, (vcpus, gib, most, group) = etree.parse(path), vms[int(path.stem[2:])]
            pins = root.xpath("cputune/vcpupin/@cpuset")
            cells = root.xpath("cpu/numa/cell/@memory") or [root.findtext("memory")]
            bound = root.xpath("numatune/memnode/@nodeset") or root.xpath("numatune/*/@nodeset")
            unit = root.xpath("cpu/numa/cell/@unit | memory/@unit")[-1]
            sizes = [int(size) << {"KiB": 0, "MiB": 10, "GiB": 20}[unit] for size in cells]
            assert (len(pins), sum(sizes), len(set(bound)) <= most) == (vcpus, gib << 20, True), (
                path
            )
            for node, size in zip(bound, sizes, strict=True):
                kib[int(node)] += size
            cpus.update(pins)
            groups[group] += bool(group)
            seen[path.stem] += 1
        assert max([1, *cpus.values(), *groups.values()]) == 1, number
        assert all(kib[node] <= gib << 20 for node, (_, gib) in enumerate(nodes)), number
    assert seen == Counter(f"vm{number}" for number in range(len(vms)))


def run(hosts, vms, runs):
    with tempfile.TemporaryDirectory() as name:
        write_case(Path(name), hosts, vms)
        cost = measure(PLAN, runs, cwd=Path(name))
        check(Path(name), hosts, vms)
    return cost


def main(nova_python=None):
    cases = [json.loads(line) for line in LISTS.read_text().splitlines()]
    for case in cases:
        cost = run(case["hosts"], case["vms"], 3 if len(case["hosts"]) == 100 else 1)
        print(f"{case['name']:12} {len(case['vms']):4} VMs, all placed: {cost}", flush=True)
    largest = max(cases, key=lambda case: len(case["vms"]))
    hosts, vms = largest["hosts"], largest["vms"]
    copies = [(*size, g and (copy, g)) for copy in range(10) for *size, g in vms]
    one, ten = run(hosts, vms, 3), run(hosts * 10, copies, 1)
    print(f"ten copies of {largest['name']}: {ten}; {ten.seconds / one.seconds:.1f}x one copy")
    if nova_python:
        subprocess.run([nova_python, Path(__file__).with_name("nova_fleet.py"), LISTS], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
