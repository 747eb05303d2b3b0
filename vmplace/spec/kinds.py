"""Kinds of value in a spec. Each knows how to read itself, and its own JSON Schema."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vmplace.errors import InputError, NewerVersionError, suggest
from vmplace.phrases import listed
from vmplace.spec.scalars import CPUS_ARE_CHOSEN, parse_choice, parse_whole, quoted
from vmplace.spec.tree import Node

Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}
WORD: Schema = {"type": ["string", "number"]}  # editors read some names and addresses as numbers

# What other tools call some of our keys, where the spelling gives no clue.
_OTHER_WORDS = {"ram": "memory", "mem": "memory", "cores": "vcpus", "nodeset": "nodes"}


class Kind(NamedTuple):
    """`read` takes a node, its key (for messages) and the folder of its file."""

    read: Callable[[Node, str, Path], Any]
    schema: Schema


class Setting(NamedTuple):
    """A key of a mapping, and the field that it sets if that has another name."""

    key: str
    kind: Kind
    help: str
    field: str = ""


def path_scalar(parse: Callable[[str, Path], object], schema: Schema) -> Kind:
    """One value whose meaning depends on the folder of its file."""

    def read(node: Node, key: str, folder: Path) -> object:
        if not isinstance(node.value, str):
            raise _misshapen(node, key, "one value")
        try:
            return parse(node.value, folder)
        except InputError as error:
            raise error.reworded(f"{node.where}: {key}: {error.message}") from error

    return Kind(read, schema)


def scalar(parse: Callable[[str], object], schema: Schema) -> Kind:
    """One value."""
    return path_scalar(lambda text, _: parse(text), schema)


def whole(least: int, most: int) -> Kind:
    """A whole number within bounds."""
    schema = {"type": "integer", "minimum": least, "maximum": most}
    return scalar(lambda text: parse_whole(text, least, most), schema)


def choice(choices: Sequence[str]) -> Kind:
    """One of a few words."""
    return scalar(lambda text: parse_choice(text, choices), {"enum": list(choices)})


def version_of(files: str, latest: int) -> Setting:
    """The key `version`, in a format whose newest version is `latest`."""

    def parse(text: str) -> int:
        if parse_whole(text, 1, 999) > latest:
            message = f"this vmplace reads {files} up to version {latest}"
            raise NewerVersionError(message, "upgrade vmplace")
        return latest

    return Setting("version", scalar(parse, {"const": latest}), "The version of this format.")


def ids(parse: Callable[[str], object], schema: Schema | None = None) -> Kind:
    """Ids or words with commas between them, as in `0-3,8`, or a YAML list of such parts."""
    text = scalar(parse, schema or {"type": ["string", "integer"]})
    parts = many(scalar(str, text.schema), 16384)

    def read(node: Node, key: str, folder: Path) -> object:
        return text.read(node._replace(value=",".join(parts.read(node, key, folder))), key, folder)

    return Kind(read, parts.schema)


def many(kind: Kind, most: int) -> Kind:
    """A list, as a tuple. A single item needs no list around it."""

    def read(node: Node, key: str, folder: Path) -> tuple[Any, ...]:
        items = node.value if isinstance(node.value, list) else [node]
        if len(items) > most:
            raise node.error(f"{key} has {len(items)} entries", f"the limit is {most}")
        return tuple(kind.read(item, key, folder) for item in items)

    array = {"type": "array", "items": kind.schema, "maxItems": most}
    return Kind(read, {"anyOf": [array, kind.schema]})


def record(
    settings: Sequence[Setting],
    build: Callable[[dict[str, Any], Node], object] = lambda values, _: values,
    required: Sequence[str] = (),
) -> Kind:
    """A mapping with known keys. `build` makes the result from its values, by field."""
    known = {setting.key: setting for setting in settings}

    def read(node: Node, key: str, folder: Path) -> object:
        if not isinstance(node.value, dict):
            raise _misshapen(node, key, f"keys with values, such as {settings[0].key}: ...")
        values = {}
        for name, item in node.value.items():
            if name not in known:
                others = [quoted(other) for other in node.value if other not in (name, *known)]
                raise _unknown(item, name, key, list(known), others)
            setting = known[name]
            values[setting.field or name] = setting.kind.read(item, name, folder)
        for name in required:
            if name not in node.value:
                raise node.error(f"this entry of {key} has no {name}", f"add {name}: to it")
        return build(values, node)

    properties = {s.key: {"description": s.help, **s.kind.schema} for s in settings}
    schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Kind(read, schema | ({"required": list(required)} if required else {}))


def short_or_long(
    settings: Sequence[Setting], build: Callable[[dict[str, Any], Node], object]
) -> Kind:
    """A mapping that needs only its first key, or that key's value alone."""
    first = settings[0]

    def short(node: Node, key: str, folder: Path) -> object:
        return build({first.field or first.key: first.kind.read(node, key, folder)}, node)

    return either(Kind(short, first.kind.schema), record(settings, build, [first.key]))


def either(value: Kind, mapping: Kind) -> Kind:
    """One value, or else a mapping."""

    def read(node: Node, key: str, folder: Path) -> object:
        return (mapping if isinstance(node.value, dict) else value).read(node, key, folder)

    return Kind(read, {"anyOf": [value.schema, mapping.schema]})


def _misshapen(node: Node, key: str, wanted: str) -> InputError:
    if node.value is None:
        return node.error(f"{key} has no value", "give it one or remove it; is the file complete?")
    kinds = {list: "a list", dict: "a mapping"}
    found = quoted(node.value) if isinstance(node.value, str) else kinds[type(node.value)]
    return node.error(f"{key} takes {wanted}, not {found}", "check its colons and indentation")


def _unknown(
    node: Node, name: str, key: str, known: Sequence[str], others: Sequence[str]
) -> InputError:
    """The error for the first unknown key of a mapping. It also names the `others`."""
    if node.value is None and re.match(r"[0-9^]", name):
        hint = 'a comma ends a value inside { }: put a list of ids in quotes, as in "0-3,8"'
    elif node.value is None and ":" in name:
        hint = "put a space after the colon"
    elif name in _OTHER_WORDS and _OTHER_WORDS[name] in known:
        hint = f'did you mean "{_OTHER_WORDS[name]}"?'
    elif name in ("cpuset", "vcpupin", "cputune", "affinity") and "vcpus" in known:
        hint = CPUS_ARE_CHOSEN
    elif name == "hosts" and "vms" in known:
        hint = "if this is a fleet file, pass it with --fleet"
    else:
        hint = suggest(name, known)
    also = f" (also unknown there: {listed(others, most=10)})" if others else ""
    return node.error(f"unknown key {quoted(name)} in {key}{also}", hint)
