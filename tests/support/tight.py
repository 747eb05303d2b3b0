"""VM lists that are known to fit a host, and that fill the memory of every node.

A case is made backwards: each node's memory is cut into VMs, and the list is shuffled.
"""

import random
from itertools import pairwise

from tests.support.hosts import make_host
from vmplace.capacity.taken import free_resources
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.units import GIB

KINDS = ("shared", "dedicated", "mixed")
# sockets, nodes in each, L3 groups in each, cores in each, threads, GiB in a node
_SHAPES = (
    (2, 4, 2, 4, 2, 32),
    (2, 1, 8, 3, 2, 256),
    (2, 4, 2, 8, 2, 128),
    (2, 4, 3, 8, 2, 192),
    (2, 2, 6, 8, 2, 384),
    (4, 1, 1, 16, 2, 192),
    (2, 2, 1, 32, 1, 128),
)


def tight_case(kind, seed):
    """A host, and up to 48 VMs that leave less than 1 GiB on each node. None may span nodes.

    In every third case, the dedicated VMs also need all the cores that the pools can spare.
    """
    rng = random.Random(f"{kind} {seed}")
    host = make_host(*rng.choice(_SHAPES))
    free, most = free_resources(HostState(host)), rng.randint(3, 6)
    vms = []
    for node, cores in host.node_cores.items():
        count = rng.randint(2, most)
        policies = [rng.choice(KINDS[:2]) if kind == "mixed" else kind for _ in range(count)]
        spare = (
            len(free.cores.intersection(cores)) - ("shared" in policies) * 2 // host.most_threads
        )
        owners = policies.count("dedicated")
        owned = _cut(rng, rng.randint(owners, spare) if seed % 3 else spare, owners)
        sizes = _cut(rng, (free.room(node) - count * free.per_vm_kib) // GIB, count)
        for policy, gib in zip(policies, sizes, strict=True):
            shared = policy == "shared"
            vcpus = rng.choice((1, 2, 4, 8)) if shared else owned.pop() * host.most_threads
            vms.append({"cpus": policy, "vcpus": vcpus, "memory_kib": gib * GIB})
    rng.shuffle(vms)
    return host, Spec(tuple(VmRequest.of(f"vm{i}", max_nodes=1, **vm) for i, vm in enumerate(vms)))


def _cut(rng, amount, count):
    """`count` whole numbers, each 1 or more, that add up to the amount."""
    if not count:
        return []
    return [
        b - a for a, b in pairwise([0, *sorted(rng.sample(range(1, amount), count - 1)), amount])
    ]


def overdrawn(plan):
    """The nodes on which a plan's one-node VMs take more memory than there is, or share a core."""
    free, owned = free_resources(HostState(plan.host)), set()
    room = {node: free.room(node) for node in plan.host.node}
    faulty = set()
    for at in sorted((vm.placement for vm in plan.vms), key=lambda at: not at.dedicated_cpus):
        (node,) = plan.host.nodes_of(at.cpus) | at.memory_nodes
        room[node] -= at.memory_kib + free.per_vm_kib
        if room[node] < 0 or owned & at.cpus:
            faulty.add(node)
        owned |= plan.host.whole_cores(at.dedicated_cpus)
    return faulty
