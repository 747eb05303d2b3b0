"""What a refusal or a notice says of stopped domains that are in the way."""

from collections.abc import Sequence

from vmplace.phrases import name_list

IGNORE_STOPPED = "if the guests run in turn, pass --ignore-stopped"


def held_while_stopped(names: Sequence[str]) -> str:
    """A clause that names these stopped domains."""
    domains = "domains" if names[1:] else "domain"
    return f"the cores and memory of the stopped {domains} {name_list(names)} count as taken"
