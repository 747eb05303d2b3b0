"""Seeded random hosts and specs, irregular ones too, as functions and as hypothesis strategies."""

import itertools
import random
from dataclasses import replace

from hypothesis import strategies as st

from vmplace.host.model import Core, Device, Host, Node
from vmplace.model.placement import Cell, Placement
from vmplace.model.request import Spec, VmRequest
from vmplace.units import GIB, MIB


def random_host(rng, most_nodes=6, most_cores=6):
    """A host with sparse ids and shuffled CPU numbers.

    Some have unequal nodes, nodes across sockets, L3 groups across nodes, nodes without memory or
    CPUs, slow cores, offline siblings or isolated CPUs.
    """
    node_ids = sorted(rng.sample(range(40), rng.randint(1, most_nodes)))
    socket_ids = rng.sample(range(90), rng.randint(1, min(3, len(node_ids))))
    socket_of = {node: socket_ids[i % len(socket_ids)] for i, node in enumerate(node_ids)}
    threads, regular = rng.choice([1, 2, 2, 2, 4]), rng.random() < 0.4
    sub_numa, hybrid = rng.random() < 0.15, rng.random() < 0.15
    groups, cores = rng.randint(1, 3), rng.randint(2, most_cores)
    l3_ids, layout = itertools.count(100), []
    for node in node_ids:
        for _ in range(1 if sub_numa else groups if regular else rng.randint(1, 3)):
            straddles = not regular and rng.random() < 0.05
            socket = rng.choice(socket_ids) if straddles else socket_of[node]
            l3 = socket if sub_numa else next(l3_ids)
            for _ in range(cores if regular else rng.randint(1, most_cores)):
                slow = hybrid and layout and rng.random() < 0.4
                lone = slow or (not regular and rng.random() < 0.03)
                layout.append(
                    (1 if lone else threads, socket, node, l3, "slow" if slow else "fast")
                )
    numbers = rng.sample(range(2 * threads * len(layout)), threads * len(layout))
    found = [Core(tuple(sorted(numbers.pop() for _ in range(n))), *rest) for n, *rest in layout]
    isolated = [core for core in found[1:] if rng.random() < 0.3] if rng.random() < 0.15 else []
    return Host(
        name="random",
        vendor=rng.choice(["AMD", "Intel"]),
        cores=tuple(sorted(found, key=lambda core: core.cpus)),
        nodes=_random_nodes(rng, socket_of, regular),
        l3_kib={core.l3: rng.choice([32, 32, 96]) * MIB for core in found},
        huge_page_kib=rng.choice([(2 * MIB, GIB), (2 * MIB, GIB), (2 * MIB,), ()]),
        isolated=frozenset(cpu for core in isolated for cpu in core.cpus),
        devices=(Device("0000:41:00.0", rng.choice(node_ids), "0200", ("eth0",)),),
    )


def _random_nodes(rng, socket_of, regular):
    gib = {node: 32 if regular else rng.choice([12, 16, 32, 64]) for node in socket_of}
    if not regular and len(gib) > 1 and rng.random() < 0.15:
        gib[rng.choice(list(gib))] = 0
    if not regular and rng.random() < 0.15:
        gib[250] = 64
    distance = {(node, node): 10 for node in gib}
    for a, b in itertools.combinations(gib, 2):
        near = socket_of.get(a) == socket_of.get(b)
        extra = 0 if regular else rng.choice([0, 0, 6])
        distance[a, b] = distance[b, a] = (16 if near else 32) + extra
    return tuple(Node(a, gib[a] * GIB, distances={b: distance[a, b] for b in gib}) for a in gib)


def random_request(rng, name, host):
    """A VM of any policy, now and then with a constraint."""

    def maybe(chance, *values, otherwise=None):
        return rng.choice(values) if rng.random() < chance else otherwise

    cpus = maybe(0.4, "dedicated", "one-per-core", "shared", "shared")
    owns = cpus != "shared"
    return VmRequest.of(
        name,
        count=maybe(0.2, 2, 3, otherwise=1),
        vcpus=maybe(0.9, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16),
        memory_kib=maybe(0.9, 512 * MIB, GIB, 2 * GIB, 3 * GIB, 8 * GIB, 20 * GIB, 1500 * MIB),
        cpus=cpus,
        page_kib=maybe(0.15, 0),
        iothreads=maybe(0.2, 1, 2, otherwise=0),
        emulator=maybe(0.15 * owns, "host", "sibling", "core"),
        realtime=maybe(0.08 * owns, True, otherwise=False),
        max_nodes=maybe(0.1, 1, 2),
        near=maybe(0.08, ("eth0",), otherwise=()),
        hostdevs=maybe(0.05, ("0000:41:00.0",), otherwise=()),
        share_devices=True,  # several VMs may draw the one device, which `plan` refuses otherwise
        nodes=maybe(0.05, frozenset(list(host.node)[-2:]), otherwise=frozenset()),
        memory_mode=maybe(0.05, "interleave"),
        largest_l3=maybe(0.05 * owns, True, otherwise=False),
        os=maybe(0.1, "windows", "windows-server", otherwise="other"),
    )


def random_spec(rng, host):
    """A few VMs that often fit the host."""
    count = rng.randint(1, max(1, min(6, len(host.cores) // 5)))
    return Spec(tuple(random_request(rng, f"vm-{'abcdef'[i]}", host) for i in range(count)))


def random_taken(rng, host):
    """Pinned domains of one core each, on some of the host's cores."""
    return [
        Placement(
            f"old{core.cpus[0]}",
            tuple(frozenset([cpu]) for cpu in core.cpus),
            (
                Cell(
                    frozenset(range(len(core.cpus))), GIB, frozenset([host.memory_node(core.node)])
                ),
            ),
        )
        for core in rng.sample(host.cores, len(host.cores) // rng.randint(3, 8))
    ]


def random_case(seed):
    """A host and a spec."""
    rng = random.Random(seed)
    host = random_host(rng)
    return host, random_spec(rng, host)


def with_open_counts(rng, spec):
    """The spec's first entries, most with `count: max` or `per`."""

    def opened(request):
        if (draw := rng.random()) < 0.35:
            return replace(request, count=None, vcpus=request.vcpus or 2)
        if draw < 0.65:
            per = rng.choice(["socket", "node", "l3"])
            return replace(request, count=None, per=per, each=rng.choice([1, 1, 2]))
        return request

    return replace(spec, vms=tuple(map(opened, spec.vms[:3])))


seeds = st.integers(0, 2**32)
hosts = seeds.map(lambda seed: random_host(random.Random(seed)))
cases = seeds.map(random_case)  # (host, spec); the planner may refuse some
