"""What `vmplace enforce` has changed since the boot, so that a later run can put it back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from vmplace.errors import InputError
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import LEDGER
from vmplace.host.tree import Dump
from vmplace.idset import EMPTY, IdSet

PATH = "run/vmplace/enforce.json"
VERSION = 1


@dataclass(frozen=True)
class Altered:
    """A list of CPUs that belongs to the host, such as an interrupt's affinity."""

    before: IdSet  # what it was before vmplace first changed it
    # What vmplace last found in it, and what it then wrote. Any other value is someone else's.
    values: tuple[IdSet, ...]


@dataclass(frozen=True)
class Ledger:
    """The file /run/vmplace/enforce.json. It is written before the changes that it lists."""

    fenced: Mapping[str, IdSet] = field(default_factory=dict)  # CPUs, by their guest's cgroup
    altered: Mapping[str, Altered] = field(default_factory=dict)  # by file
    # The affinities and the sizes of pools that the kernel did not grant, by file.
    refused: Mapping[str, str] = field(default_factory=dict)

    def original(self, path: str, present: IdSet) -> IdSet:
        """What a list would hold without vmplace, given what it holds now."""
        entry = self.altered.get(path)
        return entry.before if entry and present in entry.values else present

    def added(self, path: str) -> IdSet:
        """The CPUs that vmplace has added to a list."""
        entry = self.altered.get(path)
        return EMPTY.union(*entry.values) - entry.before if entry else EMPTY


def read_ledger(dump: Dump) -> Ledger:
    """The ledger, which is empty if the file is missing or damaged."""
    if text := dump.text(PATH):
        with suppress(InputError):
            document = load_document(text.encode(), "ledger", VERSION, PATH)
            return from_json(Ledger, document, PATH, LEDGER)
    return Ledger()


def ledger_text(ledger: Ledger) -> str:
    """The content of the ledger's file."""
    return dump_document("ledger", VERSION, ledger, LEDGER)
