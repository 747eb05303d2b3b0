"""How a drain's cost grows with the number of domains: python benchmarks/drain.py

Stopped domains move between two of libvirt's session daemons on this machine. The cost is the CPU
time of vmplace. Exits with 1 if a domain of the largest drain costs over 1.5 times one of the
smallest.
"""

import json
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.daemons import daemons
from tests.support.embed import small_domain
from vmplace import drain
from vmplace.hypervisor.connection import start_event_loop

COUNTS = (10, 30, 100, 200)
MOST_RATIO = 1.5


def main() -> int:
    """Print each drain's cost for one domain, as a ratio to that of the smallest."""
    start_event_loop()
    costs = {}
    with daemons("a", "b") as hosts:
        folder = hosts[0].folder.parent
        os.environ["VMPLACE_STATE_DIR"] = str(folder / "state")
        entries = [{"name": host.name, "connect": host.uri} for host in hosts]
        (folder / "fleet.yaml").write_text(json.dumps({"hosts": entries}))
        (folder / "policy.yaml").write_text("reserve: {cores_per_node: 0, memory_per_vm: 1MiB}")
        for count in (1, *COUNTS):  # the first drain pays for the imports
            for host in hosts:
                host.clear()
            for number in range(count):
                hosts[0].raw.defineXML(small_domain(f"vm{number}", mib=8))
            began = time.process_time()
            drain("a", folder / "fleet.yaml", policy=folder / "policy.yaml")
            costs[count] = (time.process_time() - began) / count
    for count in COUNTS:
        print(f"{count} domains: {costs[count] / costs[COUNTS[0]]:.2f}")
    return int(costs[COUNTS[-1]] > MOST_RATIO * costs[COUNTS[0]])


if __name__ == "__main__":
    sys.exit(main())
