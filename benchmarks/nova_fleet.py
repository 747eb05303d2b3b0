"""Place each fleet's list with Nova's fitter, one VM at a time. Run by fleet.py, in Nova's Python.

Hosts are tried in the order of Nova's RAM and CPU weighers, which is worked out here.
"""

import json
import logging
import statistics
import sys
from pathlib import Path

from nova_fitter import hardware, host_cell, nova, objects

SETTINGS = {
    "freest host first, in order of arrival (its default)": (False, False),
    "fullest host first": (True, False),
    "fullest host first, largest VM first": (True, True),
}


def topology(nodes):
    cells, ids = [], iter(range(0, 10_000, 2))
    for number, (count, gib) in enumerate(nodes):
        cores = [[cpu := next(ids), cpu + 1] for _ in range(count)]
        cells.append(host_cell({"id": number, "socket": number, "mib": gib << 10, "cores": cores}))
    return objects.NUMATopology(cells=cells)


def share_placed(hosts, vms, pack):
    """The share of the list that is placed before the first refusal."""
    nova.conf.CONF.set_override("packing_host_numa_cells_allocation_strategy", pack, "compute")
    image, groups = objects.ImageMeta.from_dict({"properties": {}}), set()
    state = list(map(topology, hosts))
    room = [(2 * (a[0] + b[0]), a[1] + b[1]) for a, b in hosts]
    for placed, (vcpus, gib, nodes, group) in enumerate(vms):
        # Without a page size, Nova does not count a node's memory.
        specs = {"cpu_policy": "dedicated", "numa_nodes": str(nodes), "mem_page_size": "small"}
        specs = {f"hw:{key}": value for key, value in specs.items()}
        flavor = objects.Flavor(name="vm", vcpus=vcpus, memory_mb=gib << 10, extra_specs=specs)
        most = [max(1, *column) for column in zip(*room, strict=True)]
        weights = {
            host: cpus / most[0] + free / most[1]
            for host, (cpus, free) in enumerate(room)
            if cpus >= vcpus and free >= gib and not (group and (host, group) in groups)
        }
        for host in sorted(weights, key=weights.get, reverse=not pack):
            wanted = hardware.numa_get_constraints(flavor, image)
            if fitted := hardware.numa_fit_instance_to_host(state[host], wanted, {}):
                state[host] = hardware.numa_usage_from_instance_numa(state[host], fitted)
                room[host] = room[host][0] - vcpus, room[host][1] - gib
                groups.add((host, group))
                break
        else:
            return placed / len(vms)
    return 1


if __name__ == "__main__":
    objects.register_all()
    logging.disable(logging.WARNING)
    cases = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    for name, (pack, by_size) in SETTINGS.items():
        shares = []
        for case in cases:
            vms = sorted(case["vms"], key=lambda vm: (-vm[1], -vm[0])) if by_size else case["vms"]
            shares.append(share_placed(case["hosts"], vms, pack))
        mean = statistics.mean(shares)
        print(f"Nova, {name}: {shares.count(1)} of {len(cases)} lists, {mean:.0%}", flush=True)
