"""What a refusal or a notice says of stopped domains that are in the way."""

from collections.abc import Sequence

from vmplace.notice import Notice
from vmplace.phrases import name_list

IGNORE_STOPPED = "if the guests run in turn, pass --ignore-stopped"


def stopped_notice(names: Sequence[str]) -> Notice:
    """Why new VMs have less room than the running guests would seem to leave."""
    return Notice("stopped-count", f"{held_while_stopped(names)}; {IGNORE_STOPPED}", *names)


def held_while_stopped(names: Sequence[str]) -> str:
    """A clause that names these stopped domains."""
    domains = "domains" if names[1:] else "domain"
    return f"the cores and memory of the stopped {domains} {name_list(names)} count as taken"
