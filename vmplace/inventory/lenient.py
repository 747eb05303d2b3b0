"""Domains as the audit reads them: one that cannot be read is noted, and the rest go on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lxml import etree

from vmplace.domain.pasted import complete, parse_fragment
from vmplace.domain.read import parse_domain
from vmplace.errors import InputError, PastLimitError
from vmplace.inventory.domains import (
    DomainWithXml,
    from_guest,
    from_xml,
    read_domain_file,
    xml_files,
)
from vmplace.limits import MAX_VMS
from vmplace.model.state import ExistingDomain

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest

_NEXT_DOCUMENT = re.compile(rb"(?<=</domain>)[^<]*(?=<domain\s|<\?xml\s)")  # prompts may part them


@dataclass
class Readings:
    """The domains that were read, and the error for each domain or file that was not."""

    domains: list[ExistingDomain] = field(default_factory=list)
    xml: dict[str, bytes] = field(default_factory=dict, repr=False)  # far smaller than trees
    unreadable: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, domain: ExistingDomain, xml: bytes) -> None:
        """Note a domain under the name that reports will give it."""
        name = _printable(name)
        self.domains.append(domain if domain.name == name else replace(domain, name=name))
        self.xml[name] = xml

    def fail(self, name: str, error: InputError) -> None:
        """Note why a domain or file could not be read."""
        self.unreadable[_printable(name)] = _printable(error.message)


def read_guests(guests: "Iterable[Guest]") -> Readings:
    """The domains of a connection."""
    found = Readings()
    for guest in guests:
        try:
            found.add(guest.name, from_guest(guest).existing, guest.xml)
        except InputError as error:
            found.fail(guest.name, error)
    return found


def read_files(paths: Sequence[Path]) -> Readings:
    """The domains in files and folders. If none can be read, the first error is raised."""
    files = list(xml_files(paths))
    _check_count(len(files))
    found, errors = Readings(), []
    by_source: dict[str, tuple[ExistingDomain, bytes]] = {}
    for path in files:
        try:
            for source, read in domains_in(path).items():
                by_source[source] = read.existing, etree.tostring(read.root.getroottree())
        except InputError as error:
            found.fail(str(path), error)
            errors.append(error)
    if errors and not by_source:
        raise errors[0]
    _check_count(len(by_source))
    uses = Counter(domain.name for domain, _ in by_source.values())
    for source, (domain, xml) in by_source.items():
        name = domain.name
        found.add(name if uses[name] == 1 else f"{name} ({source})", domain, xml)
    return found


def domains_in(path: Path) -> dict[str, DomainWithXml]:
    """One domain, or several in a row, as `vmplace plan` or a loop over `virsh dumpxml` prints."""
    documents = _NEXT_DOCUMENT.split(read_domain_file(path), MAX_VMS)
    _check_count(len(documents))
    found = {}
    for number, data in enumerate(documents, 1):
        source = f"{path}, document {number}" if len(documents) > 1 else str(path)
        found[source] = _read(data, path, source)
    return found


def _read(data: bytes, path: Path, source: str) -> DomainWithXml:
    if (root := parse_fragment(data, source)) is None:
        return from_xml(parse_domain(data, source), path, source)
    try:
        parts = complete(root, _printable(path.stem))
    except InputError as error:
        raise error.reworded(f"{source}: {error}") from error
    read = from_xml(root, path, source)
    return replace(read, existing=replace(read.existing, fragment=parts))


def _check_count(count: int) -> None:
    if count > MAX_VMS:
        raise PastLimitError(
            f"there are over {MAX_VMS} domains, the limit", "audit one host's at a time"
        )


def _printable(text: str) -> str:
    """A name or a path must not be able to write lines or escapes of its own in a report."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
