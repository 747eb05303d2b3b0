"""vmplace's own entry in a domain's `<metadata>`: what the placement elements cannot say."""

from dataclasses import field
from typing import Literal

from lxml import etree

from vmplace.domain.attributes import ENTRY, IDS, NS, Attribute, Attributes, flag, fraction, one_of
from vmplace.domain.edit import assign, ensure, insert
from vmplace.domain.fields import malformed, number
from vmplace.domain.identity import former_name, own_entry
from vmplace.domain.intent import read_constraints, read_policy_record, set_intent
from vmplace.frozen import frozen
from vmplace.idset import EMPTY, IdSet
from vmplace.model.constraints import Constraints
from vmplace.model.plan import PlannedVm
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import CpuPolicy, EmulatorPolicy
from vmplace.xmlparse import Element

VERSION = 1
_ABOVE_ZERO = r"(?=[0.]*[1-9])[0-9]{1,9}(\.[0-9]+)?(e-[0-9]{1,2})?"


@frozen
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
    grows_vcpus: bool = False  # it has `max_vcpus`, so its unplugged vCPUs hold nothing
    grows_memory: bool = False  # it has `max_memory`, so its virtio-mem devices are vmplace's
    # vmplace took `migratable='off'` out of its CPU, so `migratable: false` puts that back.
    savable_cpu: bool = field(default=False, compare=False)
    host_cpus: IdSet = field(default=EMPTY, compare=False)  # `Plan.chosen_cpus`

    @property
    def dedicated(self) -> bool:
        """Whether the domain owns its cores."""
        return self.policy in ("dedicated", "one-per-core")


_RECORD = Attributes(
    Record,
    policy=one_of(CpuPolicy),
    created=flag(),
    realtime=flag(),
    migratable=flag(),
    emulator=one_of(EmulatorPolicy),
    weight=fraction(_ABOVE_ZERO, "write a number above 0"),
    iothreads=one_of(Literal["dedicated"]),
    iothreads_near=Attribute(lambda e, n: tuple(e.get(n, "").split()), " ".join, "iothread_near"),
    memfd=flag("own_memfd"),
    cpu=flag("savable_cpu", "savable"),
    host_cpus=IDS,
    grows_vcpus=flag(),
    grows_memory=flag(),
)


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
        grows_vcpus=bool(asked.max_vcpus),
        grows_memory=bool(asked.max_memory_kib),
    )


def read_record(root: Element) -> Record:
    """The domain's record, which is blank if it has none or is a copy of another domain."""
    entry = own_entry(root)
    if entry is None:
        return Record()
    if (version := number(entry, "version", least=1)) > VERSION:
        problem = f"has format version {version}; this vmplace reads up to {VERSION}"
        raise malformed(entry, problem, "upgrade vmplace")
    return _RECORD.read(entry)


def write_record(root: Element, record: Record) -> None:
    """Store the record, beside any other program's metadata."""
    entry = root.find(ENTRY)
    if entry is None:
        entry = etree.Element(f"{NS}placement", nsmap={"vmplace": NS.strip("{}")})
        insert(ensure(root, "metadata"), entry)
    assign(entry, version=VERSION)
    _RECORD.write(entry, record)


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
        set_intent(root.findall(ENTRY)[0], constraints, host)
