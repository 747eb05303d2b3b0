"""Sets of ids, sizes, and frozen values."""

import pickle
from dataclasses import FrozenInstanceError, astuple, dataclass, field, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.said import Code, raising
from vmplace.errors import InputError
from vmplace.frozen import frozen
from vmplace.host.model import Node
from vmplace.idset import format_ids, ids_of_mask, parse_ids
from vmplace.units import GIB, MIB, format_exact, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "ids"),
    [("1-4,^2", {1, 3, 4}), ("^2,1-3", {1, 2, 3}), ("1-3,^2,2", {1, 2, 3}), (" 1 , 3,", {1, 3})],
)
def test_ids_are_read_from_left_to_right(text, ids):
    assert parse_ids(text) == ids


@pytest.mark.parametrize("text", ["^2-3", "3-1", "1 2", "0-7:2", "16384", "0-16383," * 9])
def test_bad_ids(text):
    with pytest.raises(InputError):
        parse_ids(text)


@given(st.frozensets(st.integers(0, 300)))
def test_ids_survive_text_and_masks(ids):
    assert parse_ids(format_ids(ids)) == ids_of_mask(sum(1 << i for i in ids)) == ids


@pytest.mark.parametrize("text", ["1.5G", "1.5gb", "1.5 Gi", "1.5GiB", "1536m"])
def test_sizes_are_binary(text):
    assert parse_size(text) == 1536 * MIB


@pytest.mark.parametrize(
    ("text", "message"),
    [("48", Code("bad-value")), ("1,5G", "not a size"), ("5000T", Code("past-limit"))],
)
def test_bad_sizes(text, message):
    with raising(message):
        parse_size(text)


def test_sizes_as_text():
    assert [format_size(kib) for kib in (27 * GIB, 1536 * MIB, 4)] == ["27 GiB", "1.5 GiB", "4 KiB"]
    assert [format_exact(kib) for kib in (GIB, 1536 * MIB, 64)] == ["1G", "1536M", "64K"]


@pytest.mark.parametrize("decorator", [frozen, dataclass(frozen=True)])
def test_a_frozen_value_behaves_as_a_frozen_dataclass(decorator):
    @decorator
    class Disk:
        path: str
        size: int = 1
        notes: list[str] = field(default_factory=list, compare=False)

    disk = Disk("a")
    assert astuple(disk) == ("a", 1, []) and disk.notes is not Disk("a").notes
    assert disk == Disk(size=1, path="a", notes=["x"]) != replace(disk, size=2) != ("a", 2)
    assert hash(disk) == hash(("a", 1)) and repr(disk).endswith("Disk(path='a', size=1, notes=[])")
    for values, named in [("", {}), ("abcd", {}), ("a", {"path": "b"}), ("a", {"other": 1})]:
        with pytest.raises(TypeError):
            Disk(*values, **named)
    with pytest.raises(FrozenInstanceError):
        disk.size = 2


def test_a_frozen_value_can_be_pickled():
    assert pickle.loads(pickle.dumps(Node(1, GIB))) == Node(1, GIB)
