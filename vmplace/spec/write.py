"""The text of a spec for domains that exist. What `spec.load` reads back is what was written."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vmplace.idset import IdSet, format_ids
from vmplace.model.domain import Domain
from vmplace.model.placement import Cell
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside
from vmplace.spec.scalars import names_a_file
from vmplace.units import format_decimal, format_exact

_NOT_TEXT = ("true", "false", "yes", "no", "on", "off", "null", "y", "n")  # to other YAML readers


@dataclass(frozen=True)
class DomainEntry:
    """An entry of `vms` for one existing domain."""

    name: str
    file: str | None = None  # the absolute path of its XML, if it is not on the connection
    keys: Mapping[str, object] = field(default_factory=dict)


def is_writable(text: str) -> bool:
    """Whether a spec can hold this name or path. Its reader trims spaces and takes one line."""
    return text.isprintable() and text == text.strip() and len(text) <= 1000


def spec_text(
    entries: Sequence[DomainEntry], policy: HostPolicy, *, record: bool, about: Sequence[str] = ()
) -> str:
    """The spec, headed by the comments in `about`. `record` is its `record_policy`."""
    lines = [line for text in about for line in _comment(text)]
    lines += ["version: 1", f"reserve: {_flow(_reserve(policy.reserve))}"]
    if policy.set_aside:
        lines += ["set_aside:", *(f"  - {_flow(_set_aside(item))}" for item in policy.set_aside)]
    if not policy.enforce:
        lines.append("enforce: false")
    if not record:
        lines += _comment("Remove this line to have the next apply record the above in each VM.")
        lines.append("record_policy: false")
    lines.append("vms:")
    for entry in entries:
        keys = {"domain": entry.file or entry.name, **entry.keys}
        if not entry.file and names_a_file(entry.name):
            keys["domain"] = {"name": entry.name}
        lines += _block(keys)
    return "".join(f"{line}\n" for line in lines)


def stated_keys(domain: Domain) -> dict[str, object]:
    """The keys that state a domain's size and placement. `spec.placement` reads them."""
    at, current = domain.placement, domain.current_memory_kib
    pool = at.pins[0] if len(set(at.counted_pins)) == 1 and len(at.pins[0]) != 1 else None
    alike = len({(cell.nodes, cell.mode, cell.page_kib) for cell in at.cells}) == 1
    cells = [
        {
            "vcpus": _ids(c.vcpus),
            "memory": size_text(c.memory_kib if at.grows_memory else c.most_kib),
            **({} if alike else _backing(c)),
        }
        for c in at.cells
    ]
    placement = {
        "pins": [_ids(pin) if pin else "any" for pin in at.pins] if pool is None else None,
        "pool": _ids(pool) if pool else None,
        "emulator": _ids(at.emulator),
        "iothreads": [{"id": i, "cpus": _ids(pin)} for i, pin in at.iothreads.items()] or None,
        **(_backing(at.cells[0]) if alike else {}),
        "cells": cells if at.guest_numa else None,
        "topology": at.topology and at.topology.levels,
        "unplugged": _ids(at.disabled),
        "current_memory": size_text(current) if current and current != at.memory_kib else None,
        "numad": at.automatic or None,
    }
    return {
        "vcpus": at.vcpu_count,
        **({"max_vcpus": len(at.pins)} if at.grows_vcpus else {}),
        "memory": size_text(at.memory_kib if at.grows_memory else at.most_kib),
        **({"max_memory": size_text(at.most_kib)} if at.grows_memory else {}),
        "placement": placement,
    }


def _backing(cell: Cell) -> dict[str, object]:
    pages = size_text(cell.page_kib) if cell.page_kib else "default"
    return {
        "nodes": _ids(cell.nodes),
        "memory_mode": None if cell.mode == "strict" else cell.mode,
        "hugepages": pages if cell.huge else None,
    }


def _ids(ids: IdSet) -> int | str | None:
    return min(ids) if len(ids) == 1 else format_ids(ids) or None


def _block(entry: Mapping[str, object]) -> Iterator[str]:
    """An entry of `vms` with a line for each key, so that a diff shows what has changed."""
    keys = ((key, value) for key, value in entry.items() if value is not None)
    for i, (key, value) in enumerate(keys):
        start = f"  {' ' if i else '-'} {key}:"
        parts = value.items() if key == "placement" and isinstance(value, Mapping) else ()
        lines = [f"      {name}: {_flow(part)}" for name, part in parts if part is not None]
        yield from [start, *lines] if lines else [f"{start} {_flow(value)}"]


def size_text(kib: int) -> str:
    """A size without rounding, such as `16GiB`."""
    return f"{format_exact(kib)}iB"


def _comment(text: str) -> Iterator[str]:
    """The text as comment lines, without the unprintable characters that would end one."""
    shown = "".join(c if c.isprintable() else "?" for c in text)
    lines = textwrap.wrap(shown, 98, break_on_hyphens=False, break_long_words=False)
    return (f"# {line}" for line in lines)


def _flow(value: object) -> str:
    """A value on one line, without the keys that are None."""
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_flow(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/][\w./+-]*|[0-9]+[KMG]iB", value)
    if plain and plain[0].lower() not in _NOT_TEXT:
        return plain[0]
    return json.dumps(value, ensure_ascii=False)


def _reserve(reserve: Reserve) -> dict[str, object]:
    sizes = {"total_memory_kib": "memory", "memory_kib": "memory_per_node"}
    sizes["per_vm_kib"] = "memory_per_vm"
    keys: dict[str, object] = {}
    if reserve.cpus is not None:
        keys = {"cpus": format_ids(reserve.cpus)} if reserve.cpus else {"cores_per_node": 0}
    for name, value in reserve.stated().items():
        if name in sizes:
            keys[sizes[name]] = size_text(value)
        elif name not in ("cpus", "memory_percent"):
            keys[name] = value
    if reserve.memory_percent is not None:
        keys["memory"] = f"{format_decimal(reserve.memory_percent)}%"
    return keys


def _set_aside(item: SetAside) -> dict[str, object]:
    pages = [{"node": p.node, "size": size_text(p.page_kib), "count": p.count} for p in item.pages]
    keys = {"cpus": format_ids(item.cpus), "hugepages": pages, "isolate": item.isolate}
    return {"name": item.name, **{key: value for key, value in keys.items() if value}}
