"""The codes and subjects of notices in JSON.

A list of notices is a list of texts, as it has been in every release. Beside it is a list of the
same length and order, with the `code` and `subjects` of each.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from vmplace.errors import VmplaceError
from vmplace.notice import Notice

CODE_KEYS = {
    "notices": "notice_codes",
    "unmade": "unmade_codes",
    "reasons": "reason_codes",
    "unknown": "unknown_codes",
}

# Earlier releases stored only texts. These are the first words, as those releases wrote them, of
# each text whose code is decided by. They are stored values, so they never change.
_RELEASED = {
    "cores are not listed; assuming no SMT": "no-cores",
    "cores and sockets are not listed;": "no-cores-or-sockets",
    "isolated CPUs are not listed;": "no-isolation",
    "core kinds and isolated CPUs are not listed;": "no-kinds-or-isolation",
    "the memory size of ": "no-node-memory",
}


@dataclass(frozen=True)
class Code:
    """What is stored beside a notice's text."""

    code: str
    subjects: tuple[str, ...]


def code_of(said: Notice | VmplaceError) -> dict[str, Any]:
    """The code and subjects of a notice or an error."""
    return {"code": said.code, "subjects": list(said.subjects)}


def with_codes(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object of these items, in which each list of notices is followed by its codes."""
    found = {}
    for key, item in items:
        found[key] = item
        if key in CODE_KEYS and isinstance(item, list) and all(isinstance(n, Notice) for n in item):
            found[CODE_KEYS[key]] = [code_of(notice) for notice in item]
    return found


def notices_of(texts: Sequence[str], codes: Sequence[Code]) -> tuple[Notice, ...]:
    """The notices that were stored. The codes are ignored unless there is one for each text."""
    if len(codes) != len(texts):
        return tuple(Notice(_released_code(text), text) for text in texts)
    return tuple(Notice(c.code, text, *c.subjects) for text, c in zip(texts, codes, strict=True))


def _released_code(text: str) -> str:
    return next((code for start, code in _RELEASED.items() if text.startswith(start)), "uncoded")
