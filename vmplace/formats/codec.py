"""Versioned JSON documents, and frozen dataclasses to and from them."""

import dataclasses
import json
import types
from collections import defaultdict
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from vmplace.errors import (
    InputError,
    MalformedError,
    NewerVersionError,
    VmplaceError,
    WrongFormatError,
)
from vmplace.files import decode
from vmplace.formats.codes import CODE_KEYS, Code, code_of, notices_of, with_codes
from vmplace.idset import format_ids, parse_ids
from vmplace.notice import Notice

T = TypeVar("T")


class Converted(NamedTuple):
    """A value that is stored as another type than its field has. `read` may raise ValueError."""

    stored_type: Any
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


class Layout:
    """The keys of one stored record, and the field of a dataclass that each fills.

    `keys` are words: `key`, or `key=field` where the names differ. `part.field` is a field of the
    dataclass in `part`, whose key stands among the record's own. `inner` has the layout of each
    key that holds records. `unstored` names the fields that are left out on purpose.
    """

    def __init__(self, *keys: str, unstored: str = "", **inner: "Layout | Converted") -> None:
        words = (word.split("=") for word in " ".join(keys).split())
        self.fields = {names[0].rpartition(".")[2]: names[-1] for names in words}
        self.unstored = unstored.split()
        self.inner = inner


def _by_field_names(kind: Any) -> Layout:
    return Layout(*(field.name for field in dataclasses.fields(kind)))


def dump_document(kind: str, version: int, body: Any, layout: Layout | None = None) -> str:
    """JSON text for a dataclass or mapping, headed by `format` and `version`."""
    document = {"format": f"vmplace-{kind}", "version": version, **to_json(body, layout)}
    return json.dumps(document, indent=2) + "\n"


def load_document(data: bytes, kind: str, version: int, source: str) -> dict[str, Any]:
    """The JSON object of a document of this kind, of `version` or an earlier one."""
    again = f"save the {kind} again with vmplace"
    try:
        document = json.loads(decode(data, source))
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"{source} is not valid JSON: {error}", again) from error
    if not isinstance(document, dict) or document.get("format") != f"vmplace-{kind}":
        raise WrongFormatError(
            f"{source} is not a vmplace {kind}", "check that it is the file you meant"
        )
    found = document.get("version")
    if type(found) is not int or found < 1:
        raise MalformedError(f"{source} has no valid format version", again)
    if found > version:
        raise NewerVersionError(
            f"{source} has format version {found}; this vmplace reads up to {version}",
            "upgrade vmplace",
        )
    return document


def to_json(value: Any, layout: Layout | Converted | None = None) -> Any:
    """Plain JSON values. Sets of ids become `0-3,8`; without a layout, field names are the keys."""
    if isinstance(layout, Converted):
        return to_json(layout.write(value))
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, frozenset):
        return format_ids(value)
    if isinstance(value, (tuple, list)):
        return [to_json(item, layout) for item in value]
    if isinstance(value, Mapping):
        return with_codes((str(key), to_json(item, layout)) for key, item in value.items())
    if isinstance(value, VmplaceError):
        said = {"message": value.message, "hint": value.hint, "status": value.exit_status}
        return said | code_of(value)
    layout = layout or _by_field_names(value)
    fields = layout.fields.items()
    return with_codes((k, to_json(attrgetter(f)(value), layout.inner.get(k))) for k, f in fields)


def from_json(kind: type[T], value: Any, source: str, layout: Layout | None = None) -> T:
    """The dataclass that `to_json` wrote, with every value checked against its field's type."""
    try:
        return cast(T, _convert(kind, value, "", layout))
    except _MismatchError as error:
        raise MalformedError(
            f"{source} is damaged: {str(error).lstrip('.')}", "save it again with vmplace"
        ) from error


class _MismatchError(Exception):
    pass


def _expect(condition: bool, path: str, what: str) -> None:
    if not condition:
        raise _MismatchError(f"{path or 'the document'} should be {what}")


def _convert(kind: Any, value: Any, path: str, layout: Layout | Converted | None = None) -> Any:
    if isinstance(layout, Converted):
        return _parsed(layout.read, _convert(layout.stored_type, value, path), path)
    if kind in (int, float, str, bool):
        fits = type(value) is kind or (kind is float and type(value) is int)
        _expect(fits, path, f"of type {kind.__name__}")
        return value
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):  # only `X | None`
        return None if value is None else _convert(args[0], value, path, layout)
    if origin is Literal:
        _expect(value in args, path, f"one of {', '.join(map(str, args))}")
        return value
    if origin is frozenset:
        return _parsed(parse_ids, _convert(str, value, path), path)
    if origin is tuple:  # only `tuple[X, ...]`
        _expect(isinstance(value, list), path, "a list")
        return tuple(_convert(args[0], v, f"{path}[{i}]", layout) for i, v in enumerate(value))
    _expect(isinstance(value, dict), path, "an object")
    if origin is Mapping:
        numbered = args[0] is int
        ids = all(key.isdecimal() and len(key) < 19 for key in value)
        _expect(ids or not numbered, path, "keyed by numbers")
        return {
            int(key) if numbered else key: _convert(args[1], item, f"{path}.{key}", layout)
            for key, item in value.items()
        }
    return kind(**_fields(kind, value, path, layout or _by_field_names(kind)))


def _parsed(parse: Callable[[Any], Any], value: Any, path: str) -> Any:
    try:
        return parse(value)
    except (InputError, ValueError) as error:
        raise _MismatchError(f"{path}: {error}") from error


def _fields(kind: Any, value: dict[str, Any], path: str, layout: Layout) -> dict[str, Any]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)  # by part, where "" is the record itself
    for key, target in layout.fields.items():
        part, _, name = target.rpartition(".")
        owner = kind.__dataclass_fields__[part].type if part else kind
        field, where = owner.__dataclass_fields__[name], f"{path}.{key}"
        if key in value and field.type == tuple[Notice, ...]:
            texts = _convert(tuple[str, ...], value[key], where)
            codes = _convert(tuple[Code, ...], value.get(CODE_KEYS[key], []), f"{where}'s codes")
            found[part][name] = notices_of(texts, codes)
        elif key in value:
            found[part][name] = _convert(field.type, value[key], where, layout.inner.get(key))
        else:
            optional = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
            _expect(optional, where, "present")
    own = found.pop("", {})
    return own | {part: kind.__dataclass_fields__[part].type(**v) for part, v in found.items()}
