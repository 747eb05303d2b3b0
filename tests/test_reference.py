"""docs/reference is what the code says. With --regenerate, these tests write it."""

from pathlib import Path

import pytest

from tests.support import reference, reference_formats

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "bundled.md": reference.bundled,
    "codes.md": reference.codes,
    "commands.md": reference.commands,
    "formats.md": reference_formats.formats,
    "keys.md": reference.keys,
    "python.md": reference.functions,
    "rules.md": reference.rules,
}


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name, golden):
    golden(DOCS / "reference" / name, PAGES[name]())


def test_the_schema_is_current(vmplace, golden):
    golden(DOCS / "spec.schema.json", vmplace("profiles", "--schema").stdout)


def test_no_page_there_is_written_by_hand():
    assert {page.name for page in (DOCS / "reference").iterdir()} == set(PAGES)
