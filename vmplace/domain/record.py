"""vmplace's own entry in a domain's `<metadata>`: what the placement elements cannot say."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from lxml import etree

from vmplace.domain.edit import assign, ensure, insert
from vmplace.domain.fields import choice, ids, malformed, number
from vmplace.domain.identity import former_name, own_entry
from vmplace.domain.intent import NAMESPACE, read_constraints, read_policy_record, set_intent
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.constraints import Constraints
from vmplace.model.plan import PlannedVm
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import CpuPolicy, EmulatorPolicy
from vmplace.xmlparse import Element

VERSION = 1
_TAG = f"{{{NAMESPACE}}}placement"


@dataclass(frozen=True)
class Record:
    """What was asked for when vmplace last placed a domain."""

    policy: CpuPolicy | None = None  # None: vmplace has never placed it
    created: bool = False
    realtime: bool = False
    migratable: bool = False  # `migratable: true` was asked for
    emulator: EmulatorPolicy | None = None
    weight: float = 1.0
    iothreads: Literal["dedicated"] | None = None  # each I/O thread has a core of its own
    iothread_near: tuple[str, ...] = ()
    own_memfd: bool = False  # the user chose its memfd source, so vmplace leaves that alone
    # vmplace took `migratable='off'` out of its CPU, so `migratable: false` puts that back.
    savable_cpu: bool = field(default=False, compare=False)
    host_cpus: IdSet = field(default=EMPTY, compare=False)  # `Plan.chosen_cpus`

    @property
    def dedicated(self) -> bool:
        """Whether the domain owns its cores."""
        return self.policy in ("dedicated", "one-per-core")


def record_of(vm: PlannedVm, *, created: bool) -> Record:
    """The record for a planned VM."""
    asked = vm.request
    return Record(
        vm.policy,
        created,
        asked.realtime,
        bool(asked.migratable),
        asked.emulator,
        asked.weight,
        iothreads="dedicated" if asked.dedicated_iothreads else None,
        iothread_near=asked.iothread_near if asked.dedicated_iothreads else (),
    )


def read_record(root: Element) -> Record:
    """The domain's record, which is blank if it has none or is a copy of another domain."""
    entry = own_entry(root)
    if entry is None:
        return Record()
    if (version := number(entry, "version", least=1)) > VERSION:
        problem = f"has format version {version}; this vmplace reads up to {VERSION}"
        raise malformed(entry, problem, "upgrade vmplace")
    return Record(
        policy=choice(entry, "policy", get_args(CpuPolicy)),
        created=entry.get("created") == "yes",
        realtime=entry.get("realtime") == "yes",
        migratable=entry.get("migratable") == "yes",
        emulator=choice(entry, "emulator", get_args(EmulatorPolicy)),
        weight=_weight(entry),
        iothreads=choice(entry, "iothreads", ("dedicated",)),
        iothread_near=tuple(entry.get("iothreads_near", "").split()),
        own_memfd=entry.get("memfd") == "yes",
        savable_cpu=entry.get("cpu") == "savable",
        host_cpus=ids(entry, "host_cpus"),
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
        iothreads=record.iothreads,
        iothreads_near=" ".join(record.iothread_near) or None,
        memfd="yes" if record.own_memfd else None,
        cpu="savable" if record.savable_cpu else None,
        host_cpus=format_ids(record.host_cpus) or None,
    )


def read_intent(root: Element) -> tuple[Constraints, PolicyRecord | None]:
    """The domain's constraints, and what it records of its host's policy.

    Rules of `apart` and `together` list names, so they do not follow a domain that is renamed.
    """
    entry = own_entry(root)
    if entry is None:
        return Constraints(), None
    ended = ("apart", "together") if former_name(root) else ()
    return read_constraints(entry).without(ended), read_policy_record(entry)


def write_intent(root: Element, constraints: Constraints, host: PolicyRecord | None) -> None:
    """Store these in a domain that has a record. One that holds them already is left as it is."""
    if read_intent(root) != (constraints, host):
        set_intent(ensure(root, "metadata").findall(_TAG)[0], constraints, host)


def _weight(entry: Element) -> float:
    text = entry.get("weight", "1")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?(e-[0-9]+)?", text) or float(text) == 0:
        raise malformed(entry, f'has weight="{text[:40]}"', "write a number above 0")
    return float(text)
