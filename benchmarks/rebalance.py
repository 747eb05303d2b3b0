"""A seeded simulation of `vmplace rebalance` over changing loads.

    python benchmarks/rebalance.py [--seeds 10] [--rounds 96]

Guests of 2, 4 and 8 vCPUs share the pools of the bundled epyc-7601. They start balanced by vCPU
count, as the planner puts them. Each round, a guest may change to a new level of load, and every
load varies by 10% besides. A strategy sees one round's loads and is judged on the next round's,
so it gains nothing by chasing noise.
"""

import argparse
import random
from collections import Counter
from dataclasses import replace

from vmplace.capacity.pools import CpuPool
from vmplace.host.load import load_host
from vmplace.rebalance.loads import GuestLoad, LoadProblem, PoolLoads, nodes_of
from vmplace.rebalance.moves import DEFAULT_TARGET, rebalance
from vmplace.report.table import table
from vmplace.units import GIB

HOST = load_host("epyc-7601")
POOLS = {CpuPool(n): HOST.node_cpus(n) - set(cores[0].cpus) for n, cores in HOST.node_cores.items()}
CPUS = sum(map(len, POOLS.values()))
NODE_KIB = 28 * GIB
VCPUS_PER_CPU = 2
NOISE = 0.1

# Name: the host's mean use, and the chance that a guest changes its level in a round.
SCENARIOS = {
    "steady, 65% busy": (0.65, 0.0),
    "changing, 50% busy": (0.5, 0.05),
    "changing, 65% busy": (0.65, 0.05),
    "changing, 80% busy": (0.8, 0.05),
}


def first_places(rng):
    """Guests, each put on the node with the fewest vCPUs so far."""
    sizes = []
    while sum(sizes) < VCPUS_PER_CPU * CPUS:
        sizes.append(rng.choice([2, 2, 4, 4, 8]))
    carried, guests = dict.fromkeys(POOLS, 0), []
    for i, vcpus in enumerate(sorted(sizes, reverse=True)):
        node = min(carried, key=carried.get)
        carried[node] += vcpus
        guests.append(put(GuestLoad(f"vm{i}", vcpus, 0, vcpus * GIB * 2 // 3, frozenset()), {node}))
    return guests


def put(guest, pools):
    holds = dict.fromkeys(nodes_of(pools), guest.memory_kib // len(pools))
    return replace(guest, pools=frozenset(pools), holds_kib=holds)


def scene_of(guests):
    held = sum((Counter(guest.holds_kib) for guest in guests), Counter())
    return LoadProblem(
        HOST, POOLS, {node: NODE_KIB - held[node] for node in HOST.node}, tuple(guests)
    )


def load_rounds(rng, guests, mean_use, change, rounds):
    """Each guest's load, round by round. Most guests are quiet and a few are busy."""
    mean = mean_use / VCPUS_PER_CPU

    def level():
        return rng.betavariate(mean, 1 - mean)

    levels = [level() for _ in guests]
    for _ in range(rounds):
        levels = [level() if rng.random() < change else old for old in levels]
        yield [
            guest.vcpus * min(1, max(0, busy * rng.gauss(1, NOISE)))
            for guest, busy in zip(guests, levels, strict=True)
        ]


def stay(scene):
    return {}


def fewest_moves(scene):
    return rebalance(scene).moves


def repack(scene):
    """The best balance whatever it costs: busiest first, each on the least loaded node."""
    loads, moves = dict.fromkeys(POOLS, 0.0), {}
    for guest in sorted(scene.guests, key=lambda guest: -guest.load):
        node = min(loads, key=lambda n: (loads[n], n not in guest.pools))
        loads[node] += guest.load
        if node not in guest.pools:
            moves[guest.name] = {node}
    return moves


STRATEGIES = {"stay put": stay, "rebalance": fewest_moves, "repack each round": repack}


def simulate(strategy, scenario, seed, rounds):
    """Totals over one run."""
    rng = random.Random(seed)
    guests = first_places(rng)
    totals, left = Counter(), {}
    for now, loads in enumerate(load_rounds(rng, guests, *scenario, rounds)):
        guests = [replace(guest, load=load) for guest, load in zip(guests, loads, strict=True)]
        scene = scene_of(guests)
        board = PoolLoads(scene)
        uses = [board.use(node) for node in POOLS]
        totals.update(
            peak=max(uses),
            over=sum(use > DEFAULT_TARGET for use in uses) / len(uses),
            unserved=sum(max(0, board.load[n] - board.size[n]) for n in POOLS) / sum(loads),
        )
        moves = strategy(scene)
        for guest in (guest for guest in guests if guest.name in moves):
            totals.update(moves=1, returns=left.get(guest.name) == (now - 1, moves[guest.name]))
            left[guest.name] = now, guest.pools
        guests = [put(guest, moves.get(guest.name, guest.pools)) for guest in guests]
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=96, help="96 is a day of quarter hours")
    args = parser.parse_args()
    rows = []
    for label, scenario in SCENARIOS.items():
        for name, strategy in STRATEGIES.items():
            totals = Counter()
            for seed in range(args.seeds):
                totals.update(simulate(strategy, scenario, seed, args.rounds))
            counts = (f"{totals[key] / args.seeds:.1f}" for key in ("moves", "returns"))
            means = (totals[key] / args.seeds / args.rounds for key in ("peak", "over", "unserved"))
            rows.append([label, name, *counts, *(f"{mean:.1%}" for mean in means)])
    header = [
        "LOAD",
        "STRATEGY",
        "MOVES",
        "STRAIGHT BACK",
        "BUSIEST NODE",
        "NODES OVER",
        "UNSERVED",
    ]
    print(table(header, rows, right=range(2, 7)))


if __name__ == "__main__":
    main()
