"""How long the planner searches. Effort is counted in steps, so the same input gives one plan."""

from typing import NamedTuple


class Budget(NamedTuple):
    """The fractions of the usual effort for the two aims of a search.

    `to_place` decides whether VMs are found to fit, and `to_improve` how good their places are.
    """

    to_place: float = 1  # to find any place for every VM
    to_improve: float = 1  # to find better places
    partial: bool = True  # if not all the VMs fit, place those that do


USUAL = Budget()
TRIAL = Budget(1, 0, partial=False)  # tells exactly whether a plan would place the VMs
GLANCE = Budget(0.05, 0, partial=False)  # may miss a placement that is hard to find
