"""YAML as a tree of text, within limits.

Scalars stay as they were typed, so that `0000:41:00.0`, `no` and `010` mean what the user meant.
The tree is built from the parser's events, as PyYAML's composer recurses without a bound.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from vmplace.errors import InputError, InvalidSpecError, MalformedError
from vmplace.limits import MAX_NESTING, MAX_SPEC_BYTES
from vmplace.spec.scalars import quoted

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # libyaml's is ten times as fast
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = {None, *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool"))}
_CULPRITS = {
    "\t": "there is a tab here: indent with spaces",
    "\xa0": "there is a no-break space here, as web pages leave: type a plain one",
    "```": "remove the Markdown fence",
    " // ": "a comment starts with #",
}


class Node(NamedTuple):
    """Text, a list or a mapping; or None where a value was left out."""

    value: "str | list[Node] | dict[str, Node] | None"
    source: str
    line: int  # for a value in a mapping, the line of its key
    size: int  # in characters, roughly, with aliases written out

    @property
    def where(self) -> str:
        """The file and line, for messages."""
        return f"{self.source}, line {self.line}"

    def error(self, message: str, hint: str) -> InputError:
        """An error that points here."""
        return InvalidSpecError(f"{self.where}: {message}", hint)


def read_tree(text: str, source: str) -> Node | None:
    """The one document in YAML or JSON text; None if there is none."""
    events = yaml.parse(text, _LOADER)
    builder = _Builder(events, source)
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = (builder.node(next(events), 1) for _ in starts)
        filled = (document for document in documents if document.value is not None)
        first, second = next(filled, None), next(filled, None)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from error
    except yaml.YAMLError as error:
        raise MalformedError(
            f"{source} is not YAML: it holds control characters",
            "check that it is the file you meant, saved as UTF-8",
        ) from error
    if second:
        raise second.error("a second YAML document starts here", "keep one document in a file")
    return first


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    line = error.problem_mark.line if error.problem_mark else 0
    problem = ", ".join(filter(None, (error.problem, error.context)))
    nearby = "".join(text.splitlines()[max(0, line - 1) : line + 1])
    usual = "check the indentation, and that the file is complete and closes each bracket and quote"
    if error.context == "while scanning a simple key" and error.context_mark:
        line = error.context_mark.line  # YAML notices only further on that a key did not end
        usual = "write key: value, with a space after the colon"
    hint = next((hint for culprit, hint in _CULPRITS.items() if culprit in nearby), usual)
    return MalformedError(f"{source}, line {line + 1}: not valid YAML: {problem}", hint)


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events = events
        self.source = source
        self.anchors: dict[str, Node] = {}

    def node(self, event: Any, depth: int) -> Node:
        """The node that starts with this event."""
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(
                    line,
                    f"the alias {quoted(str(event.anchor))} has no anchor",
                    "define it earlier",
                )
            return self.anchors[event.anchor]
        if event.tag not in _TAGS:
            raise self._error(line, f"the tag {quoted(event.tag)} is not supported", "remove it")
        if isinstance(event, yaml.ScalarEvent):
            text = event.value.strip()
            missing = not text or (not event.style and text in _NULLS)
            node = Node(None if missing else text, self.source, line, len(text) + 1)
        else:
            items, size = self._items(line, depth)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(items if is_list else _mapping(items), self.source, line, size)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _items(self, line: int, depth: int) -> tuple[list[Node], int]:
        if depth > MAX_NESTING:
            raise self._error(
                line, f"nested past the limit of {MAX_NESTING} levels", "a spec needs five at most"
            )
        items, size = [], 1
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self.node(event, depth + 1))
            size += items[-1].size
            if size > MAX_SPEC_BYTES:
                raise self._error(
                    event.start_mark.line + 1,
                    f"aliases expand the file past the limit of {MAX_SPEC_BYTES >> 20} MiB",
                    "use defaults: and count: instead",
                )
        return items, size

    def _error(self, line: int, message: str, hint: str) -> InputError:
        return Node(None, self.source, line, 0).error(message, hint)


def _mapping(items: list[Node]) -> dict[str, Node]:
    """Keys in lower case with `_` for `-`, and with `<<` merged in beneath them."""
    own: dict[str, Node] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be a word", "check the braces and colons on this line")
        name = key.value.lower().replace("-", "_")
        if name in own:
            raise key.error(
                f"the key {quoted(key.value)} is given twice, first on line {own[name].line}",
                'keep one; if a new VM starts here, put "- " before its first key',
            )
        own[name] = value if value.line == key.line else value._replace(line=key.line)
    if (merged := own.pop("<<", None)) is not None:
        for other in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(other.value, dict):
                raise merged.error("<< merges only mappings", "write <<: *anchor")
            for name, value in other.value.items():
                own.setdefault(name, value)
    return own
