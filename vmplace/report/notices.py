"""Saying once what several notices have in common."""

from collections.abc import Iterable, Iterator

from vmplace.arithmetic import grouped
from vmplace.notice import Notice
from vmplace.phrases import name_list


def merged(texts: Iterable[str]) -> Iterator[str]:
    """The notices without repeats. Those that say the same of several VMs or hosts become one."""
    for (code, rest), alike in grouped(dict.fromkeys(texts), _without_subject).items():
        if len(alike) == 1:
            yield alike[0]
        else:
            names = [text.removesuffix(f": {rest}") for text in alike]
            yield Notice(code, f"{name_list(names)}: {rest}", *names)


def _without_subject(text: str) -> tuple[str, str]:
    """A notice's code, and its text after the name of the subject that heads it."""
    name, _, rest = text.partition(": ")
    return (text.code, rest) if isinstance(text, Notice) and name in text.subjects else ("", text)
