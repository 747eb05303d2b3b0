"""vmplace against OpenStack Nova: python benchmarks/versus_nova.py NOVA_PYTHON [SEEDS]

NOVA_PYTHON is the interpreter of an environment of Nova's own:

    python3 -m venv .venv-nova && .venv-nova/bin/pip install nova==34.0.0
"""

import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.planning import plan_for
from tests.support.planted import SHAPES, planted_case, spec_of, spread
from vmplace.errors import DoesNotFitError
from vmplace.report.table import table

SETTINGS = {
    "spread, in list order (its default)": (False, False),
    "packed, in list order": (True, False),
    "spread, largest first": (False, True),
    "packed, largest first": (True, True),
}


def for_nova(host, vms, pack, largest_first):
    """Nova gets the same cores, all the memory, and each VM's cell count from the witness."""
    nodes = [
        {
            "id": node,
            "socket": cores[0].socket,
            "mib": host.node[node].memory_kib // 1024,
            "cores": [core.cpus for core in cores[1:]],
        }
        for node, cores in host.node_cores.items()
    ]
    if largest_first:
        vms = sorted(vms, key=lambda vm: (-len(vm.cpus), -vm.gib))
    sizes = [
        {"vcpus": len(vm.cpus), "mib": vm.gib * 1024, "cells": len(host.nodes_of(vm.cpus))}
        for vm in vms
    ]
    return {"nodes": nodes, "vms": sizes, "pack": pack}


def with_vmplace(host, vms):
    started = time.process_time()
    try:
        placed = [vm.placement.cpus for vm in plan_for(host, spec_of(vms)).vms]
    except DoesNotFitError:
        placed = []
    return {"placed": placed, "seconds": time.process_time() - started}


def verdict(host, vms, result):
    """Whether a VM is left out, and whether the placement is as good as the witness."""
    refused = len(result["placed"]) < len(vms)
    known = spread(host, [vm.cpus for vm in vms])
    return refused, not refused and spread(host, result["placed"]) <= known


def main(nova_python, seeds=30):
    cases = [planted_case(shape, seed) for shape in SHAPES.values() for seed in range(int(seeds))]
    runs = {"vmplace": [with_vmplace(*case) for case in cases]}
    for name, setting in SETTINGS.items():
        done = subprocess.run(
            [nova_python, Path(__file__).with_name("nova_fitter.py")],
            input=json.dumps([for_nova(*case, *setting) for case in cases]),
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
        answer = json.loads(done.stdout)
        runs[f"Nova {answer['version']}, {name}"] = answer["results"]
    verdicts = {
        name: [verdict(*case, result) for case, result in zip(cases, results, strict=True)]
        for name, results in runs.items()
    }
    seconds = {name: sum(r["seconds"] for r in results) for name, results in runs.items()}
    rows = [
        (name, sum(m for _, m in found), sum(r for r, _ in found), seconds[name])
        for name, found in verdicts.items()
    ]
    novas = list(zip(*list(verdicts.values())[1:], strict=True))
    matched = sum(any(m for _, m in tries) for tries in novas)
    refused = sum(all(r for r, _ in tries) for tries in novas)
    rows.append(
        ("Nova, the best of those for each case", matched, refused, sum(r[3] for r in rows[1:]))
    )
    header = (f"{len(cases)} cases", "Matched", "A VM left out", "CPU seconds", "Against vmplace")
    print(
        table(
            header,
            [(*r[:3], f"{r[3]:.1f}", f"{r[3] / rows[0][3]:.1f}x") for r in rows],
            range(1, 5),
        )
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:3])
