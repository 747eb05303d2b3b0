"""Existing domains, read from files and from a connection."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.domain.pasted import xml_in
from vmplace.domain.read import parse_domain, read_domain
from vmplace.errors import DuplicateError, InputError, NotFoundError, UsageError, suggest
from vmplace.files import read_bytes
from vmplace.model.state import ExistingDomain
from vmplace.xmlparse import Element

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class DomainWithXml:
    """An existing domain, and the definition that it was read from."""

    existing: ExistingDomain
    root: Element


_read_pipe = functools.cache(read_bytes)


def read_domain_file(path: Path) -> bytes:
    """A file's XML. What a pipe held is remembered, as planning and writing both read it."""
    read = read_bytes if os.path.isfile(path) else _read_pipe  # noqa: PTH113 (as in xml_files)
    return xml_in(read(path), str(path))


def read_xml(path: Path) -> Element:
    """A file of one domain."""
    return parse_domain(read_domain_file(path), str(path))


def from_xml(root: Element, path: Path, source: str) -> DomainWithXml:
    """The domain in a document of a file. Errors name `source`."""
    stored = read_domain(root, source)
    existing = ExistingDomain(
        stored.name, stored, file=str(path.absolute()), on_hold=stored.on_hold
    )
    return DomainWithXml(existing, root)


def from_file(path: Path) -> DomainWithXml:
    """The domain in an XML file."""
    return from_xml(read_xml(path), path, str(path))


def sort_targets(targets: Sequence[str]) -> tuple[list[str], list[Path]]:
    """Names, and paths. libvirt allows no / in a name."""
    targets = ["/dev/stdin" if target == "-" else target for target in targets]
    is_path = {t: "/" in t or t.lower().endswith(".xml") or os.path.lexists(t) for t in targets}
    return [t for t in is_path if not is_path[t]], [Path(t) for t in is_path if is_path[t]]


def xml_files(paths: Iterable[Path]) -> Iterator[Path]:
    """These files, each once, with each folder replaced by its `.xml` files."""
    found: dict[str, Path] = {}
    for path in paths:
        folder = os.path.isdir(path)  # noqa: PTH112 (pathlib raises if it may not look)
        files = sorted(path.glob("*.[xX][mM][lL]")) if folder else [path]
        if not files:
            raise NotFoundError(f"{path} holds no .xml files", "name files from virsh dumpxml")
        found |= {os.path.realpath(file): file for file in files}
    return iter(found.values())


def from_files(
    paths: Collection[Path], left_out: list[InputError] | None = None
) -> dict[str, DomainWithXml]:
    """The domains in these files, and in the `.xml` files of these folders, by name.

    If `left_out` is given, a folder's file that cannot be read only adds its error to that list.
    """
    found: dict[str, DomainWithXml] = {}
    for file in xml_files(paths):
        try:
            read = from_file(file)
        except InputError as error:
            if left_out is None or file in paths:
                raise
            left_out.append(error)
            continue
        first = found.setdefault(read.existing.name, read).existing
        if first is not read.existing:
            raise DuplicateError(
                f'{first.file} and {read.existing.file} both define "{first.name}"',
                "pass only the one that is in use",
            ).about(first.name)
    return found


def from_guest(guest: "Guest") -> DomainWithXml:
    """A domain on the connection."""
    source = f'domain "{guest.name}"'
    root = parse_domain(guest.xml, source)
    stored = read_domain(root, source)
    existing = ExistingDomain(
        name=guest.name,
        stored=stored,
        live=read_domain(parse_domain(guest.live_xml, source), source) if guest.live_xml else None,
        persistent=guest.persistent,
        autostart=guest.autostart,
        managed_save=guest.managed_save,
        pid=guest.pid,
        on_hold=stored.on_hold,
    )
    return DomainWithXml(existing, root)


def locate(origin: str, guests: "Mapping[str, Guest] | None") -> DomainWithXml:
    """The domain that `VmRequest.domain` names. `guests` is None where there is no connection."""
    if os.path.isabs(origin):  # noqa: PTH117 (libvirt allows no / in a name)
        return from_file(Path(origin))
    if origin not in (guests or ()) and os.path.isfile(origin):  # noqa: PTH113 (never raises)
        raise NotFoundError(
            f'"{origin}" is read as the name of a domain, and none was found',
            f"for the file of that name, write ./{origin}",
        ).about(origin)
    if guests is None:
        raise UsageError(
            f'"{origin}" names a domain, but there is no connection to libvirt to find it on',
            f"pass --connect URI, or the path of its XML, as in ./{origin}.xml",
        ).about(origin)
    check_names([origin], guests)
    return from_guest(guests[origin])


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    """Refuse a name that no domain of the connection has."""
    for name in names:
        if name not in known:
            hint = suggest(name, known) if known else "it has no domains at all; check its URI"
            raise NotFoundError(f'the connection has no domain named "{name}"', hint).about(name)
