"""Sets of ids, and sizes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.said import Code, raising
from vmplace.errors import InputError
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
