"""vmplace's own entry in a domain's `<metadata>`: what the placement elements cannot say."""

import re
from dataclasses import dataclass
from typing import Any, get_args

from lxml import etree

from vmplace.domain.edit import assign, ensure, insert
from vmplace.domain.fields import malformed, number
from vmplace.model.plan import PlannedVm
from vmplace.model.request import CpuPolicy, EmulatorPolicy
from vmplace.xmlparse import Element

NAMESPACE = "urn:vmplace:domain"
VERSION = 1
_TAG = f"{{{NAMESPACE}}}placement"


@dataclass(frozen=True)
class Record:
    """What was asked for when vmplace last placed a domain."""

    policy: CpuPolicy | None = None  # None: vmplace has never placed it
    created: bool = False
    realtime: bool = False
    migratable: bool = False
    emulator: EmulatorPolicy | None = None
    weight: float = 1.0
    own_memfd: bool = False  # the user chose its memfd source, so vmplace leaves that alone

    @property
    def dedicated(self) -> bool:
        """Whether the domain owns its cores."""
        return self.policy in ("dedicated", "one-per-core")


def record_of(vm: PlannedVm, *, created: bool) -> Record:
    """The record for a planned VM."""
    asked = vm.request
    return Record(
        vm.policy, created, asked.realtime, asked.migratable, asked.emulator, asked.weight
    )


def read_record(root: Element) -> Record:
    """The domain's record, which is blank if there is none."""
    entry = root.find(f"metadata/{_TAG}")
    if entry is None:
        return Record()
    if (version := number(entry, "version", least=1)) > VERSION:
        problem = f"has format version {version}; this vmplace reads up to {VERSION}"
        raise malformed(entry, problem, "upgrade vmplace")
    return Record(
        policy=_choice(entry, "policy", get_args(CpuPolicy)),
        created=entry.get("created") == "yes",
        realtime=entry.get("realtime") == "yes",
        migratable=entry.get("migratable") == "yes",
        emulator=_choice(entry, "emulator", get_args(EmulatorPolicy)),
        weight=_weight(entry),
        own_memfd=entry.get("memfd") == "yes",
    )


def write_record(root: Element, record: Record) -> None:
    """Store the record, beside any other program's metadata."""
    entry = root.find(f"metadata/{_TAG}")
    if entry is None:
        entry = etree.Element(_TAG, nsmap={"vmplace": NAMESPACE})
        insert(ensure(root, "metadata"), entry)
    assign(
        entry,
        version=VERSION,
        policy=record.policy,
        created="yes" if record.created else None,
        realtime="yes" if record.realtime else None,
        migratable="yes" if record.migratable else None,
        emulator=record.emulator,
        weight=None if record.weight == 1 else record.weight,
        memfd="yes" if record.own_memfd else None,
    )


def _weight(entry: Element) -> float:
    text = entry.get("weight", "1")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?(e-[0-9]+)?", text) or float(text) == 0:
        raise malformed(entry, f'has weight="{text[:40]}"', "write a number above 0")
    return float(text)


def _choice(entry: Element, name: str, choices: tuple[str, ...]) -> Any:
    value = entry.get(name)
    if value is not None and value not in choices:
        raise malformed(entry, f'has {name}="{value[:40]}"', f"use one of: {', '.join(choices)}")
    return value
