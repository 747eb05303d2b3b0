import random
from itertools import combinations

from vmplace.planner.moves.cover import Conflict, cover


def ends(conflicts, moving):
    return all(sum(c.weights.get(name, 0) for name in moving) >= c.excess for c in conflicts)


def ranks(names):
    return {name: number for number, name in enumerate(names)}


def test_the_cheaper_of_two_moves():
    overlap = [Conflict.over_one("ab")]
    assert cover(overlap, ranks("ab")) == {"a"}
    assert cover(overlap, ranks("ba")) == {"b"}


def test_one_costly_move_is_better_than_two_cheap_ones():
    assert cover([Conflict.over_one("ab"), Conflict.over_one("bc")], ranks("acb")) == {"b"}


def test_an_overfull_node_loses_the_cheapest_vm_that_is_enough():
    assert cover([Conflict({"a": 2, "b": 8, "c": 64}, 5)], ranks("abc")) == {"b"}


def test_all_move_where_even_that_is_not_enough():
    assert cover([Conflict({"a": 1, "b": 1}, 3)], ranks("ab")) == {"a", "b"}


def test_it_is_as_small_as_trying_every_set_finds():
    for seed in range(300):
        rng = random.Random(seed)
        names = [f"vm{i}" for i in range(rng.randint(3, 9))]
        conflicts = [
            Conflict.over_one(rng.sample(names, rng.randint(2, 3)))
            for _ in range(rng.randint(1, 9))
        ]
        weights = {name: rng.randint(1, 16) for name in rng.sample(names, 3)}
        conflicts.append(Conflict(weights, rng.randint(0, sum(weights.values()))))
        found = cover(conflicts, ranks(names))
        assert ends(conflicts, found), seed
        assert not any(ends(conflicts, s) for s in combinations(names, len(found) - 1)), seed


def test_a_long_chain_loses_every_second_vm():
    names = [f"vm{i}" for i in range(4001)]
    chain = [Conflict.over_one(names[i : i + 2]) for i in range(4000)]
    assert cover(chain, ranks(names)) == set(names[1::2])


def test_of_thousands_on_one_core_the_costliest_stays():
    names = [f"vm{i}" for i in range(4000)]
    assert cover([Conflict.over_one(names)], ranks(names)) == set(names[:-1])
