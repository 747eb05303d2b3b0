"""The saved output of `vmplace stat --format json`."""

import re
from collections.abc import Iterator
from pathlib import Path

from vmplace.errors import MalformedError
from vmplace.files import read_bytes
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.runtime.locality import GuestStat, Stat

_VERSION = 1
_LARGEST = 1e12  # of any figure


def dump_stat(stat: Stat) -> str:
    """The document of `stat --format json`, which prints one for each measurement.

    `stat --baseline` reads a file with one or more of them.
    """
    return dump_document("stat", _VERSION, stat)


def load_stats(path: Path) -> list[Stat]:
    """The measurements in a file, in which each document starts on a new line."""
    source = str(path)
    documents = re.split(rb"\n(?=\{)", read_bytes(path).strip())
    stats = [from_json(Stat, load_document(d, "stat", _VERSION, source), source) for d in documents]
    for stat in stats:
        if not (stat.time.isprintable() and all(all(_checks(guest)) for guest in stat.guests)):
            raise MalformedError(
                f"{source} is damaged: it has a name or a figure that `stat` does not write",
                "save it again with `vmplace stat --format json`",
            )
    return stats


def _checks(guest: GuestStat) -> Iterator[bool]:
    """Whether each figure is in range, and each name is safe to print."""
    tasks = guest.intrusion.tasks if guest.intrusion else ()
    interrupts = guest.intrusion.interrupts if guest.intrusion else ()
    figures = [guest.load, guest.waiting, guest.local or 0, *(task.load for task in tasks)]
    figures += [irq.per_second for irq in interrupts]
    yield from (abs(figure) < _LARGEST for figure in figures)
    names = (guest.name, *(task.name for task in tasks))
    yield from (not re.search("[\0-\x08\x0a-\x1f\x7f-\x9f\ud800-\udfff]", name) for name in names)
