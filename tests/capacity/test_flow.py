import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from vmplace.arithmetic import split
from vmplace.capacity.flow import BinFlow

BINS = range(5)
draws = st.tuples(st.integers(1, 6), st.lists(st.sampled_from(BINS), min_size=1, unique=True))


def feasible(sizes, wanted):
    """Hall's condition: no set of bins is asked for more than it holds."""
    subsets = (set(s) for n in BINS for s in itertools.combinations(BINS, n + 1))
    return all(
        sum(amount for amount, bins in wanted if subset >= set(bins))
        <= sum(sizes[b] for b in subset)
        for subset in subsets
    )


@settings(max_examples=300)
@given(st.lists(st.integers(0, 6), min_size=5, max_size=5), st.lists(draws, max_size=10))
def test_a_draw_succeeds_exactly_when_any_division_would_hold_it(sizes, wanted):
    flow, granted, held = BinFlow(sizes), [], []
    for amount, bins in wanted:
        draw = flow.take(amount, bins)
        assert (draw is not None) == feasible(sizes, [*granted, (amount, bins)])
        if draw:
            granted.append((amount, bins))
            held.append(draw)
    assert [sum(map(draw.amount, bins)) for draw, (_, bins) in zip(held, granted, strict=True)] == [
        amount for amount, _ in granted
    ]
    assert all(sum(draw.amount(b) for draw in held) <= sizes[b] for b in BINS)
    for draw in held:
        flow.give_back(draw)
    assert flow.room == flow.claimable == sizes


@given(st.integers(0, 10**6), st.lists(st.integers(1, 99), min_size=1), st.sampled_from([1, 7, 64]))
def test_split_loses_nothing_and_is_fair(units, weights, unit):
    parts = split(units * unit, weights, unit)
    assert sum(parts) == units * unit
    for part, weight in zip(parts, weights, strict=True):
        assert part % unit == 0
        assert abs(part / unit - units * weight / sum(weights)) <= 1
