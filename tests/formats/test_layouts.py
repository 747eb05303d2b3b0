"""The tables that keep stored keys apart from the fields of working types."""

import dataclasses
import enum
import json
from pathlib import Path
from typing import get_args

import pytest

from tests.support.layouts import stored_fields
from vmplace.audit.findings import Report
from vmplace.bench.latency import LatencyRun
from vmplace.bench.machine import Machine
from vmplace.bench.modes import StreamRun
from vmplace.errors import InputError
from vmplace.formats import stored
from vmplace.formats.codec import Converted, Layout, from_json, to_json
from vmplace.host.ledger import Ledger
from vmplace.host.model import Host
from vmplace.hypervisor.drains import Drain
from vmplace.hypervisor.hostrecord import HostRecord
from vmplace.hypervisor.identity import Identity
from vmplace.hypervisor.journal import Journal
from vmplace.hypervisor.lock import Holder
from vmplace.hypervisor.migration.marks import Mark
from vmplace.model.plan import Plan
from vmplace.rebalance.proposal import Rebalancing
from vmplace.runtime.locality import Stat
from vmplace.validate.results import Validation


def records_in(annotation):
    """The dataclasses that an annotation such as `tuple[Core, ...] | None` holds."""
    if dataclasses.is_dataclass(annotation):
        return [annotation]
    return [kind for part in get_args(annotation) for kind in records_in(part)]


def gaps(kind, layout):
    """Each way in which a layout and its dataclass disagree."""
    fields = {name: field for name, (_, field) in stored_fields(kind, layout).items()}
    for name in sorted(fields.keys() ^ {*layout.fields.values(), *layout.unstored}):
        yield f"{kind.__name__}.{name}"
    yield from (f"{kind.__name__}: {key}=" for key in layout.inner.keys() - layout.fields.keys())
    for key, name in layout.fields.items():
        inner = layout.inner.get(key)
        if name in fields and not isinstance(inner, Converted):
            for record in records_in(fields[name].type):
                yield from gaps(record, inner or Layout())


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        (Host, stored.HOST),
        (Plan, stored.PLAN),
        (Journal, stored.JOURNAL),
        (HostRecord, stored.HOST_RECORD),
        (Drain, stored.DRAIN),
        (Mark, stored.MARK),
        (Holder, stored.LOCK),
        (Ledger, stored.LEDGER),
        (Identity, stored.IDENTITY),
    ],
)
def test_every_field_is_stored_or_declared_unstored(kind, layout):
    assert not list(gaps(kind, layout)), "add these to vmplace/formats/stored.py"


class Backing(enum.Enum):
    SMALL = 0
    HUGE = 2048


@dataclasses.dataclass(frozen=True)
class Region:
    size_kib: int
    backing: Backing = Backing.SMALL
    scratch: str = ""


@dataclasses.dataclass(frozen=True)
class Guest:
    regions: tuple[Region, ...]


REGION = Layout(
    "kib=size_kib page_kib=backing",
    unstored="scratch",
    page_kib=Converted(int, Backing, lambda backing: backing.value),
)
GUEST = Layout("cells=regions", cells=REGION)


def test_a_forgotten_field_or_record_is_found():
    assert not list(gaps(Guest, GUEST))
    short = Layout("cells=regions", cells=Layout("kib=size_kib backing"))
    assert list(gaps(Guest, short)) == ["Region.scratch"]
    assert len(list(gaps(Guest, Layout("cells=regions")))) == 3


def test_fields_can_be_renamed_and_retyped_under_the_same_keys():
    document = {"cells": [{"kib": 4096, "page_kib": 2048}]}
    assert from_json(Guest, document, "x", GUEST) == Guest((Region(4096, Backing.HUGE),))
    assert to_json(Guest((Region(4096, Backing.HUGE, "left out"),)), GUEST) == document


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ({}, r"cells\[0\].kib should be present"),
        ({"kib": 1, "page_kib": "2M"}, r"cells\[0\].page_kib should be of type int"),
        ({"kib": 1, "page_kib": 3}, r"cells\[0\].page_kib: 3 is not"),
    ],
)
def test_errors_name_the_stored_key(cell, says):
    with pytest.raises(InputError, match=says):
        from_json(Guest, {"cells": [cell]}, "x", GUEST)


PRINTED = {
    "audit": Report,
    "latency": LatencyRun,
    "machine": Machine,
    "rebalance": Rebalancing,
    "stat": Stat,
    "stream": StreamRun,
    "validation": Validation,
}


def printed_keys(annotation):
    for kind in records_in(annotation):
        for field in dataclasses.fields(kind):
            yield field.name
            yield from (f"{field.name}.{key}" for key in printed_keys(field.type))


@pytest.mark.parametrize("name", PRINTED)
def test_json_for_scripts_keeps_its_released_keys(name):
    """These are printed under their field names. To rename one, print it through a Layout."""
    released = json.loads(Path(__file__).with_name("printed-v1.json").read_text())[name]
    assert set(released) <= set(printed_keys(PRINTED[name]))
