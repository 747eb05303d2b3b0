"""Telling the formats of host descriptions apart by their content."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from vmplace.errors import MalformedError, UnreadableError, WrongFormatError
from vmplace.files import decode, read_bytes
from vmplace.host.archive import Archive, is_archive
from vmplace.host.capabilities import capabilities_host
from vmplace.host.hwloc import hwloc_host
from vmplace.host.lscpu import RUN_LSCPU, find_header, read_lscpu
from vmplace.host.model import Host
from vmplace.host.snapshot import read_snapshot
from vmplace.host.sysfs import read_sysfs
from vmplace.host.tree import Dump, Folder, find_dump
from vmplace.host.xen import with_hole_guessed
from vmplace.xmlparse import Element, parse_xml

_FORMATS = (
    "--host takes a snapshot from `vmplace probe -o`, a sysfs folder or tar archive, "
    "the output of `virsh capabilities`, `lscpu -e` or `lscpu -p`, or hwloc XML"
)
_XML_READERS: dict[str, Callable[[Element, str], Host]] = {
    "capabilities": lambda root, source: with_hole_guessed(capabilities_host(root, source)),
    "topology": hwloc_host,
}
_XML_ROOT = re.compile(r"^[ \t]*<(capabilities|topology)(?: version=\S{5})?>", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")  # in text captured from a terminal
_HEAD = 2**14  # characters that tell formats apart
_UNREAD = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"PK\x03\x04": "zip"}
_LSTOPO = r"^[ \t]*Machine( \(|.*\+ Package|$)"
# Output that looks like a host's description, but does not say which CPUs share a core.
_NO_SIBLINGS = {
    "the output of `numactl -H`": r"^ *(available: \d+ nodes|node \d+ cpus:)",
    "the output of `virsh nodeinfo`": r"^ *NUMA cell\(s\):",
    "the output of plain `lscpu`": r"^ *(Architecture|CPU\(s\)|Thread\(s\) per core) ?:"
    r"|^\S.{0,40}\s(x86_64|aarch64)$",  # in another language
    "a table with no header": r"\A(\d+,\d*,.*\n){2}",
}


def read_path(path: Path) -> Host:
    """The host in a folder, a file or a pipe."""
    if dump := open_dump(path):
        return read_sysfs(dump, str(path))
    return read_data(read_bytes(path), str(path))


def open_dump(path: Path, also: Sequence[str] = ()) -> Dump | None:
    """The copied machine in a folder or tar file; None for any other file.

    An archive yields the files that describe the host, and those whose paths, from a folder
    boundary on, match a regular expression in `also`.
    """
    try:
        if path.is_dir():
            folder = path.resolve()
            is_sys = folder.name == "sys" and (folder / "devices/system/cpu").is_dir()
            return find_dump(Folder(folder.parent if is_sys else folder), str(path))
        if path.is_file():
            with path.open("rb") as stream:
                if is_archive(head := stream.peek(512)):
                    return find_dump(Archive(stream, head, str(path), also), str(path))
    except OSError as error:
        raise UnreadableError(
            f"cannot read {path}: {error.strerror}", "check the path and its permissions"
        ) from error
    return None


def read_data(data: bytes, source: str) -> Host:
    """The host in the content of a file."""
    if is_archive(data):
        return read_sysfs(find_dump(Archive(io.BytesIO(data), data, source), source), source)
    if tool := _UNREAD.get(data[:4]):
        raise WrongFormatError(
            f"{source} is compressed with {tool}, which vmplace does not read",
            "decompress it, and name the result",
        )
    if b"\0\0" in data[:512]:
        raise WrongFormatError(f"{source} is binary data, not a description of a host", _FORMATS)
    text = _COLOUR.sub("", io.StringIO(decode(data, source), newline=None).read())
    start = text.lstrip()[:1]
    if not start:
        raise MalformedError(f"{source} is empty", _FORMATS)
    if start == "{" or '"vmplace-host"' in text[:_HEAD]:
        return read_snapshot(data, source)
    if _XML_ROOT.search(text, 0, _HEAD):
        return _read_xml(text, source)
    if (header := find_header(text)) is not None:
        return read_lscpu(text, header, source)
    if start == "<":
        return _read_xml(text, source)
    if re.search(_LSTOPO, text[:_HEAD], re.MULTILINE):
        raise WrongFormatError(
            f"{source} is the text that lstopo prints, which vmplace does not read",
            "run `lstopo FILE.xml` on the host, and use that file",
        )
    for what, pattern in _NO_SIBLINGS.items():
        if re.search(pattern, text[:_HEAD], re.MULTILINE):
            raise WrongFormatError(f"{source} is {what}, which does not list siblings", RUN_LSCPU)
    raise WrongFormatError(f"{source} is not a description of a host", _FORMATS)


def _read_xml(text: str, source: str) -> Host:
    """Text copied from a terminal may have a prompt above the XML, and another below."""
    if opening := _XML_ROOT.search(text, 0, _HEAD):
        document, closing, rest = text.rpartition(f"</{opening[1]}>")
        text = document + closing if closing and "<" not in rest else text
        text = text if text.lstrip().startswith("<") else text[opening.start() :]
    root = parse_xml(text.encode(), source)
    if root.tag not in _XML_READERS:
        raise WrongFormatError(f"{source} holds <{root.tag}>, which is not a host", _FORMATS)
    return _XML_READERS[root.tag](root, source)
