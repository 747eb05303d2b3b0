"""Waiver files, read with the same limits and messages as specs."""

from pathlib import Path

from vmplace.audit.catalog import find_rule
from vmplace.audit.waivers import Waiver
from vmplace.errors import WrongFormatError
from vmplace.files import decode, read_bytes
from vmplace.limits import MAX_SPEC_BYTES, MAX_VMS
from vmplace.spec.kinds import Setting, many, record, scalar, whole
from vmplace.spec.scalars import parse_one_name
from vmplace.spec.tree import read_tree

VERSION = 1
_EXAMPLE = 'write waivers: [{rule: unpinned, domains: [web*], reason: "they are idle"}]'
_TEXT = scalar(lambda value: " ".join(value.split()), {"type": "string"})
_NAMES = many(scalar(lambda value: parse_one_name(" ".join(value.split())), _TEXT.schema), MAX_VMS)
_WAIVER = record(
    (
        Setting("rule", scalar(lambda name: find_rule(name).id, _TEXT.schema), "A rule's id."),
        Setting("reason", _TEXT, "Why its findings are accepted."),
        Setting(
            "domains", _NAMES, "The domains that the waiver covers, as names or shell patterns."
        ),
        Setting("hosts", _NAMES, "The hosts that the waiver covers."),
    ),
    lambda values, node: Waiver(**values, where=node.where),
    required=("rule", "reason"),
)
WAIVERS = record(
    (
        Setting("waivers", many(_WAIVER, MAX_VMS), "The accepted findings."),
        Setting("version", whole(1, VERSION), "The version of this format."),
    ),
    required=("waivers",),
)


def read_waivers(path: Path) -> tuple[Waiver, ...]:
    """The waivers in a YAML or JSON file."""
    source = str(path)
    root = read_tree(decode(read_bytes(path, MAX_SPEC_BYTES), source), source)
    if root is None or not isinstance(root.value, dict):
        raise WrongFormatError(f"{source} is not a waiver file: it has no waivers: key", _EXAMPLE)
    waivers: tuple[Waiver, ...] = WAIVERS.read(root, "the waiver file", Path())["waivers"]
    return waivers
