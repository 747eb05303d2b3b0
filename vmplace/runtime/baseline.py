"""A run of `stat` beside an earlier one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from vmplace.arithmetic import grouped
from vmplace.runtime.locality import Baseline, Comparison, Figures, GuestStat, Stat


class Earlier:
    """The guests of an earlier run, each averaged over the measurements that it is in."""

    def __init__(self, stats: Sequence[Stat]) -> None:
        self._time, self._count = stats[-1].time, len(stats)
        guests = grouped((guest for stat in stats for guest in stat.guests), lambda g: g.name)
        self._figures = {name: figures(seen) for name, seen in guests.items()}

    def beside(self, stat: Stat, names: Iterable[str] = ()) -> Stat:
        """The stat with its `baseline`, for these guests or else for all that are in either run."""
        now = {guest.name: figures([guest]) for guest in stat.guests}
        known = self._figures.keys() | now.keys()
        guests = (
            Comparison(name, self._figures.get(name), now.get(name))
            for name in sorted(known.intersection(names or known))
        )
        return replace(stat, baseline=Baseline(self._time, self._count, tuple(guests)))


def figures(seen: Sequence[GuestStat]) -> Figures:
    """One guest's means over some measurements. A figure that none of them has is None."""
    intrusions = [guest.intrusion for guest in seen if guest.intrusion]
    tasks = grouped((task for found in intrusions for task in found.tasks), lambda t: t.name)
    loads = {name: sum(t.load for t in same) / len(intrusions) for name, same in tasks.items()}
    return Figures(
        load=round(fmean(guest.load for guest in seen), 2),
        waiting=round(fmean(guest.waiting for guest in seen), 2),
        local=_mean([guest.local for guest in seen if guest.local is not None], 3),
        intruder_load=_mean([found.load for found in intrusions], 6),
        interrupt_rate=_mean([found.interrupt_rate for found in intrusions], 1),
        intruders={name: round(loads[name], 6) for name in sorted(loads, key=lambda n: -loads[n])},
    )


def _mean(values: Sequence[float], digits: int) -> float | None:
    return round(fmean(values), digits) if values else None
