"""Fleet files: the hosts that are planned together, each a connection or files, with labels."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vmplace.errors import DuplicateError, InvalidSpecError, NotFoundError, suggest
from vmplace.files import read_bytes
from vmplace.host.bundled import NAMES
from vmplace.limits import MAX_HOSTS, MAX_VMS
from vmplace.spec import scalars
from vmplace.spec.kinds import (
    TEXT,
    Kind,
    Setting,
    many,
    path_scalar,
    record,
    scalar,
    version_of,
    whole,
)
from vmplace.spec.load import folder_of, top_level
from vmplace.spec.tree import Node

VERSION = 1


@dataclass(frozen=True)
class HostEntry:
    """One entry of `hosts`. Paths are absolute."""

    name: str
    uri: str | None = None
    source: str | None = None  # as for --host
    existing: tuple[Path, ...] = ()
    policy: Path | None = None
    node_memory_kib: int | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    closed: bool = False
    where: str = field(default="", compare=False)  # its file and line


@dataclass(frozen=True)
class FleetFile:
    """What a fleet file says."""

    hosts: tuple[HostEntry, ...]
    timeout: int = 30  # seconds for reading one host
    description: str = ""

    def entry(self, name: str) -> HostEntry:
        """The host of this name. Raises InputError."""
        for entry in self.hosts:
            if entry.name == name:
                return entry
        known = [entry.name for entry in self.hosts]
        message = f'the fleet has no host named "{name}"'
        raise NotFoundError(message, suggest(name, known)).about(name)


def read_fleet_file(path: Path) -> FleetFile:
    """The fleet in a YAML or JSON file, whose relative paths start beside it."""
    root = top_level(read_bytes(path), str(path), "fleet")
    values = FLEET.read(root, "the fleet", folder_of(path))
    values.pop("version", None)
    if not values.get("hosts"):
        raise InvalidSpecError(f"{path} lists no hosts", "add hosts: [{name: kvm1, connect: URI}]")
    fleet = FleetFile(**values)
    first: dict[tuple[str, str], HostEntry] = {}
    for entry in fleet.hosts:
        # Names become folders, and some file systems ignore letter case.
        for key, value in (("name", _folded(entry.name)), ("connection", entry.uri)):
            if value and (other := first.setdefault((key, value), entry)) is not entry:
                raise DuplicateError(
                    f'{entry.where}: the {key} "{value}" is used twice; see {other.where}',
                    "list each host once, under a name of its own",
                )
    _refuse_lookalikes(fleet.hosts)
    return fleet


def _refuse_lookalikes(hosts: Sequence[HostEntry]) -> None:
    """Refuse two spellings of one label, which would count as two racks, for example."""
    first: dict[object, tuple[str, HostEntry]] = {}
    for entry in hosts:
        for key, value in entry.labels.items():
            names = (re.sub(r"[_./]", "", key), key, "label"), ((key, _words(value)), value, key)
            for meaning, text, what in names:
                spelled, other = first.setdefault(meaning, (text, entry))
                if spelled != text:
                    raise DuplicateError(
                        f"{entry.where}: the {what} {scalars.quoted(text)} is ambiguous, as "
                        f'"{other.name}" has {scalars.quoted(spelled)}; see {other.where}',
                        "spell them alike if they are the same, or else give them unlike names",
                    ).about(other.name)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words(text: str) -> tuple[str, ...]:
    """Without letter case, spacing and leading zeros, so that `R-01` has the words of `r1`."""
    words = re.findall(r"[0-9]+|[^\W\d_]+|[^\s_\-\u2010-\u2015]", _folded(text))
    return tuple(word.lstrip("0") for word in words)


def _source(text: str, folder: Path) -> str:
    return text if text.lower() in NAMES else scalars.parse_path(text, folder)


def _labels(node: Node, key: str, folder: Path) -> dict[str, str]:
    if not isinstance(node.value, dict):
        raise node.error(f"{key} takes keys with values", "write labels: {rack: r1}")
    for name, value in node.value.items():
        if name in ("node", "socket", "host") or not scalars.is_label(name):
            raise value.error(
                f"{scalars.quoted(name)} cannot be the name of a label",
                "use a word such as rack; node, socket and host have their own meanings",
            )
    return {name: _LINE.read(value, name, folder) for name, value in node.value.items()}


def _host(values: dict[str, Any], node: Node) -> HostEntry:
    entry = HostEntry(**values, where=node.where)
    if not (entry.uri or entry.source):
        raise node.error(
            f'"{entry.name}" has neither connect nor host',
            "add connect: URI, or for work on paper host: FILE",
        )
    return entry


_LINE = scalar(scalars.parse_line, TEXT)
_PATH = path_scalar(lambda text, folder: Path(scalars.parse_path(text, folder)), TEXT)
_HOST = (
    Setting("name", scalar(scalars.parse_name, TEXT), "What commands call the host."),
    Setting("connect", _LINE, "Its libvirt URI.", "uri"),
    Setting("host", path_scalar(_source, TEXT), "Its description, as for --host.", "source"),
    Setting("existing", many(_PATH, MAX_VMS), "Its domains' XML, as for --existing."),
    Setting("policy", _PATH, "Its reserve and set_aside, as for --policy."),
    Setting(
        "node_memory",
        scalar(scalars.parse_memory, TEXT),
        "As for --node-memory.",
        "node_memory_kib",
    ),
    Setting("labels", Kind(_labels, {"type": "object"}), "For apart and together, such as rack."),
    Setting(
        "closed", scalar(scalars.parse_switch, {"type": "boolean"}), "The host takes no more VMs."
    ),
)
FLEET = record(
    (
        Setting("hosts", many(record(_HOST, _host, ("name",)), MAX_HOSTS), "The hosts."),
        Setting("timeout", whole(1, 3600), "Seconds to wait for each host to answer. Default: 30."),
        Setting("description", scalar(str, TEXT), "For people."),
        version_of("fleets", VERSION),
    )
)
