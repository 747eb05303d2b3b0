"""Hints that lead somewhere: none tells the operator to do what the next refusal would take back.

Some domains can move only while they run, such as one with NVRAM. Others can move only while they
are shut off, such as one with its host's invariant TSC. A domain that is both needs a cure first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from vmplace.capacity.pages import start_commands
from vmplace.host.model import Host
from vmplace.model.migration import Obstacle
from vmplace.model.saving import INVARIANT_TSC, MAKE_SAVABLE
from vmplace.model.state import ExistingDomain


class Situation(NamedTuple):
    """What decides whether starting or stopping a domain gets it nearer to another host."""

    domain: ExistingDomain
    host: Host  # its own
    must_run: bool  # only a live migration carries all of it
    lacking: Sequence[str] = ()  # what its own host must provide before it can start


def leading_somewhere(obstacle: Obstacle, situation: Situation) -> Obstacle:
    """The obstacle, with another hint if starting or stopping the domain would not help."""
    domain = situation.domain
    at_next_start = domain.stored.save_blockers
    if obstacle.remedy == "start":
        if at_next_start and not domain.managed_save:  # a saved guest resumes as it was saved
            return _cure(obstacle, at_next_start[0])
        first = "".join(f"provide {what} on its host, then " for what in situation.lacking)
        commands = start_commands(situation.host, domain.placement)
        return obstacle._replace(hint=f"{first}start it ({commands}), and migrate it as it runs")
    if obstacle.remedy == "shut-down" and domain.persistent and not at_next_start:
        hint = "shut it down and start it again, as its definition no longer has that"
        return obstacle._replace(hint=hint, remedy="restart")
    if obstacle.remedy == "shut-down" and situation.must_run:
        return _cure(obstacle, (at_next_start or domain.domain.save_blockers)[0])
    return obstacle


def _cure(obstacle: Obstacle, cause: str) -> Obstacle:
    hint = f"it can move only while it runs, which {cause} prevents. "
    hint += MAKE_SAVABLE if cause == INVARIANT_TSC else "Take that out of it, then restart it."
    return obstacle._replace(hint=hint, remedy="cure")
