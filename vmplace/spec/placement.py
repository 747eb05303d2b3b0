"""The key `placement`, which states where an existing domain is."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from vmplace.errors import InvalidSpecError
from vmplace.idset import EMPTY, IdSet
from vmplace.limits import MAX_NODES, MAX_VCPUS
from vmplace.model.placement import DEFAULT_HUGE_PAGES, Cell, MemoryMode, Placement, Topology
from vmplace.model.stated import Stated
from vmplace.spec import scalars
from vmplace.spec.kinds import (
    TEXT,
    Setting,
    choice,
    either,
    ids,
    many,
    record,
    scalar,
    whole,
)
from vmplace.units import format_size, parse_size

KEEP = "keep"
_SIZES = ("vcpus", "memory_kib", "max_vcpus", "max_memory_kib")
_BESIDE = ("domain", "placement", *_SIZES, "autostart", "hold")


def _cpus_or_any(text: str) -> IdSet:
    return EMPTY if text.lower() == "any" else scalars.parse_cpus(text)


def _pages(text: str) -> int | None:
    if text.lower() == "default":
        return DEFAULT_HUGE_PAGES
    return scalars.parse_hugepages(text) or None


_SIZE = scalar(parse_size, TEXT)
_CPUS = scalar(_cpus_or_any, {"type": ["string", "integer"]})
_BACKING = (
    Setting("nodes", ids(scalars.parse_nodes), "The host nodes that memory is bound to."),
    Setting(
        "memory_mode",
        choice(get_args(MemoryMode)),
        "How the memory is bound. Default: strict.",
        "mode",
    ),
    Setting(
        "hugepages",
        scalar(_pages, TEXT),
        "The size of the huge pages. Write default for the host's default size, or none for "
        "ordinary pages.",
        "page_kib",
    ),
)
_CELL = (
    Setting("vcpus", ids(scalars.parse_cpus), "The vCPUs in this cell of the guest."),
    Setting("memory", _SIZE, "The cell's memory.", "memory_kib"),
    *_BACKING,
)
_TOPOLOGY = tuple(
    Setting(level, whole(1, MAX_VCPUS), f"The number of {level}. Default: 1.")
    for level in ("sockets", "dies", "clusters", "cores", "threads")
)
_IOTHREAD = (
    Setting("id", whole(1, 2**32 - 1), "The I/O thread's id."),
    Setting("cpus", _CPUS, "The host CPUs that it is pinned to. Default: any."),
)
_KEYS = (
    Setting("pins", many(_CPUS, MAX_VCPUS), "The host CPUs of each vCPU in order, or any."),
    Setting("pool", ids(scalars.parse_cpus), "Instead of pins: the host CPUs of all vCPUs."),
    Setting("emulator", ids(scalars.parse_cpus), "The host CPUs of the emulator."),
    Setting(
        "iothreads",
        many(record(_IOTHREAD, required=["id"]), MAX_VCPUS),
        "Each I/O thread, and where it runs.",
    ),
    *_BACKING,
    Setting(
        "cells",
        many(record(_CELL, required=["memory"]), MAX_NODES),
        "The NUMA cells that the guest is told of. A cell takes nodes, memory_mode and "
        "hugepages from the placement, unless it sets its own.",
    ),
    Setting("topology", record(_TOPOLOGY, lambda v, _: Topology(**v)), "The guest's CPU topology."),
    Setting("unplugged", ids(scalars.parse_cpus), "The vCPUs that are not plugged in at a start."),
    Setting(
        "current_memory", _SIZE, "The memory that the balloon leaves the guest when it starts."
    ),
    Setting(
        "numad",
        scalar(scalars.parse_switch, {"type": "boolean"}),
        "numad places it at each start.",
    ),
)
PLACEMENT = either(choice([KEEP]), record(_KEYS))


def stated_by(values: Mapping[str, Any], where: str) -> Stated:
    """What an entry with `placement` states. `values` are the entry's own, without defaults."""
    if first := next(_misuses(values), None):
        problem, hint = first
        raise InvalidSpecError(f"{where}: {problem}", hint)
    keys, domain, autostart = values["placement"], values["domain"], values.get("autostart")
    most_kib = values.get("max_memory_kib")
    if keys == KEEP:
        return Stated(domain, autostart=autostart)
    placement = _placement(keys, values.get("max_vcpus", values["vcpus"]), values["memory_kib"])
    if problem := next(_contradictions(keys, placement, values), ""):
        raise InvalidSpecError(
            f'{where}: the placement of "{domain}" {problem}',
            "make the two agree, or remove placement to have vmplace place the domain",
        ).about(domain)
    return Stated(domain, placement, keys.get("current_memory"), autostart, most_kib)


def _misuses(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "domain" not in values:
        yield (
            "placement is for a domain that exists, and vmplace places each new VM",
            "remove placement, or write domain: instead of name:",
        )
    if any(key not in _BESIDE for key in values):
        yield (
            "an entry with placement is not planned, so it takes no other keys than vcpus, memory, "
            "max_vcpus, max_memory, autostart and hold",
            "remove the others, or remove placement to have vmplace place the domain",
        )
    sizes = values.keys() & {"vcpus", "memory_kib"}
    if values["placement"] == KEEP and values.keys() & _SIZES:
        yield "placement: keep also keeps the size", "remove vcpus and memory"
    if values["placement"] != KEEP and len(sizes) < 2:
        yield "placement needs the domain's size", "add vcpus and memory, as `vmplace export` does"


def _placement(keys: Mapping[str, Any], vcpus: int, memory_kib: int) -> Placement:
    backing = {key: keys[key] for key in ("nodes", "mode", "page_kib") if key in keys}
    cells = keys.get("cells") or [{"vcpus": frozenset(range(vcpus)), "memory_kib": memory_kib}]
    return Placement(
        name="",
        pins=keys.get("pins", (keys.get("pool", EMPTY),) * vcpus),
        cells=tuple(Cell(**{"vcpus": EMPTY, **backing, **cell}) for cell in cells),
        guest_numa=bool(keys.get("cells")),
        topology=keys.get("topology"),
        disabled=keys.get("unplugged", EMPTY),
        emulator=keys.get("emulator", EMPTY),
        iothreads={t["id"]: t.get("cpus", EMPTY) for t in keys.get("iothreads", ())},
        automatic=keys.get("numad", False),
    )


def _contradictions(
    keys: Mapping[str, Any], at: Placement, values: Mapping[str, Any]
) -> Iterator[str]:
    key, memory_kib = "max_vcpus" if "max_vcpus" in values else "vcpus", values["memory_kib"]
    vcpus = values[key]
    size = f"the entry has {key}: {vcpus}"
    if key == "max_vcpus" and len(at.plugged) != values["vcpus"]:
        yield f"leaves {len(at.plugged)} vCPUs plugged in, and the entry has {values['vcpus']}"
    if {"pins", "pool"} <= keys.keys():
        yield "has both pins and pool"
    if len(at.pins) != vcpus:
        yield f"has pins for {len(at.pins)} vCPUs, and {size}"
    if sorted(vcpu for cell in at.cells for vcpu in cell.vcpus) != list(range(vcpus)):
        yield f"has cells that do not hold each vCPU once, and {size}"
    if at.topology and (count := at.topology.sockets * at.topology.socket_vcpus) != vcpus:
        yield f"has a topology of {count} vCPUs, and {size}"
    if not at.disabled < frozenset(range(vcpus)):
        yield f"unplugs every vCPU or one that does not exist, and {size}"
    if len(at.iothreads) != len(keys.get("iothreads", ())):
        yield "has two I/O threads with one id"
    memory = f"the entry has {format_size(memory_kib)}"
    if at.memory_kib != memory_kib:
        yield f"has {format_size(at.memory_kib)} in its cells, and {memory}"
    if (current := keys.get("current_memory", 0)) > memory_kib:
        yield f"has a current_memory of {format_size(current)}, and {memory}"
