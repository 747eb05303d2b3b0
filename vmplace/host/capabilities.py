"""A host from libvirt's capabilities XML.

`host/cpu/topology` is never read: it counts sockets per node, and flattens uneven hosts.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache

from vmplace.errors import InputError, MalformedError
from vmplace.host import gaps
from vmplace.host.cpumodels import TELLING_FEATURES
from vmplace.host.model import Host, Hypervisor, Node, Pool, SecurityDriver, Tsc
from vmplace.host.snapshot import check_counts
from vmplace.host.survey import AGAIN, Cpu, Survey, build_host, huge_sizes, whole_number
from vmplace.idset import IdSet, parse_ids
from vmplace.limits import MAX_CPUS
from vmplace.notice import Notice
from vmplace.xmlparse import Element, parse_xml

_UNIT_BYTES = {"b": 1, "bytes": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_HYPERVISORS: tuple[Hypervisor, ...] = ("kvm", "xen", "qemu")
_SECURITY_DRIVERS: tuple[SecurityDriver, ...] = ("apparmor", "selinux")


def read_capabilities(data: bytes, source: str) -> Host:
    """The host that `virsh capabilities` describes."""
    return capabilities_host(parse_xml(data, source), source)


def capabilities_host(root: Element, source: str) -> Host:
    """The host in a parsed `<capabilities>` document."""
    cells = root.findall("host/topology/cells/cell")
    if not cells:
        raise MalformedError(
            f"{source} lists no NUMA cells, and so no CPUs",
            "describe the host with --host and the output of `LC_ALL=C lscpu -e`",
        )
    banks = root.findall("host/cache/bank[@level='3']")
    check_counts(max(len(banks), len(root.findall(".//cpus/cpu"))), len(cells), source)
    reader = _Reader(source)
    arch = root.findtext("host/cpu/arch", "").strip() or None
    pages = [*root.findall("host/cpu/pages"), *root.findall("host/topology/cells/cell/pages")]
    native = [guest for guest in root.iterfind("guest/arch") if guest.get("name") == arch]
    offered = {domain.get("type") for guest in native for domain in guest.iterfind("domain")}
    cpus, notes = reader.cpus(cells, banks)
    features = (feature.get("name", "") for feature in root.iterfind("host/cpu/feature"))
    survey = Survey(
        cpus=cpus,
        nodes=[reader.node(cell) for cell in cells],
        arch=arch,
        vendor=root.findtext("host/cpu/vendor", "").strip(),
        model=root.findtext("host/cpu/model", ""),
        huge_page_kib=huge_sizes(map(reader.size_kib, pages)) if pages else None,
        usual_pages="xen" not in offered,
        hypervisor=next((kind for kind in _HYPERVISORS if kind in offered), None),
        notes=notes,
    )
    return replace(
        build_host(survey, source),
        cpu_features=tuple(sorted(TELLING_FEATURES.intersection(features))),
        l3_way_kib=reader.way_kib(root.find("host/cache/bank[@level='3']/control[@granularity]")),
        security_driver=_security_driver(root),
        max_vcpus=reader.max_vcpus(native, survey.hypervisor),
        tsc=reader.tsc(root.find("host/cpu/counter[@name='tsc']")),
    )


def _security_driver(root: Element) -> SecurityDriver | None:
    """`dac`, which is listed beside the others, only sets the owner of files."""
    models = {(model.text or "").strip() for model in root.iterfind("host/secmodel/model")}
    return next((name for name in _SECURITY_DRIVERS if name in models), "none") if models else None


class _Reader:
    """Reads elements, and names the file and line of any that is damaged."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._first_sibling: dict[str | None, int] = {}

    def cpus(self, cells: list[Element], banks: list[Element]) -> tuple[list[Cpu], list[Notice]]:
        l3_of = {cpu: bank for bank in banks for cpu in self._ids(bank, "cpus")}
        described = cache(self._size_and_id)
        found: dict[int, Cpu] = {}
        notes: set[Notice] = set()
        for node, element in self._cpu_elements(cells):
            number = self._number(element, "id")
            if number in found:
                text = "some CPUs are listed in several nodes; each counts in its first"
                notes.add(Notice("cpus-in-several-nodes", text))
                continue
            if "siblings" not in element.attrib and "core_id" not in element.attrib:
                notes.add(gaps.NO_CORES_OR_SOCKETS)
            socket = self._number(element, "socket_id") if "socket_id" in element.attrib else node
            bank = l3_of.get(number)
            size, l3_id = (None, None) if bank is None else described(bank)
            core = self._core(element, node)
            found[number] = Cpu(number, core, socket, node, bank, size, l3_id=l3_id)
        return list(found.values()), sorted(notes)

    def node(self, cell: Element) -> Node:
        memory = cell.find("memory")
        counts = {self.size_kib(pages): self._number(pages) for pages in cell.iterfind("pages")}
        distances = {
            self._number(sibling, "id"): self._number(sibling, "value")
            for sibling in cell.iterfind("distances/sibling")
        }
        return Node(
            id=self._number(cell, "id"),
            memory_kib=None if memory is None else self._kib(memory, self._number(memory)),
            pools=tuple(Pool(kib, counts[kib]) for kib in huge_sizes(counts)),
            distances={node: distance for node, distance in distances.items() if distance},
        )

    def max_vcpus(self, guests: list[Element], hypervisor: Hypervisor | None) -> dict[str, int]:
        """A domain type lists machine types of its own if it has an emulator of its own."""
        paths = ("machine[@maxCpus]", f"domain[@type='{hypervisor}']/machine[@maxCpus]")
        machines = (m for guest in guests for path in paths for m in guest.iterfind(path))
        limits = {(m.text or "").strip(): self._number(m, "maxCpus") for m in machines}
        return {name: most for name, most in sorted(limits.items()) if most and name.isprintable()}

    def tsc(self, counter: Element | None) -> Tsc | None:
        if counter is None or not (hertz := self._number(counter, "frequency")):
            return None
        return Tsc(hertz, {"yes": True, "no": False}.get(counter.get("scaling", "")))

    def way_kib(self, control: Element | None) -> int | None:
        return None if control is None else self._kib(control, self._number(control, "granularity"))

    def size_kib(self, element: Element) -> int:
        return self._kib(element, self._number(element, "size"))

    def _size_and_id(self, bank: Element) -> tuple[int, int | None]:
        return self.size_kib(bank), self._number(bank, "id") if bank.get("id") else None

    def _cpu_elements(self, cells: list[Element]) -> Iterator[tuple[int, Element]]:
        for cell in cells:
            node = self._number(cell, "id")
            yield from ((node, element) for element in cell.iterfind("cpus/cpu"))

    def _core(self, cpu: Element, node: int) -> Hashable:
        """Core ids repeat within a socket, so they serve only where siblings are not listed."""
        if "siblings" in cpu.attrib:
            text = cpu.get("siblings")
            if text not in self._first_sibling:
                self._first_sibling[text] = min(self._ids(cpu, "siblings"), default=MAX_CPUS)
            return min(self._first_sibling[text], self._number(cpu, "id"))
        if "core_id" in cpu.attrib:
            return (node, *map(cpu.get, ("socket_id", "die_id", "cluster_id", "core_id")))
        return cpu

    def _kib(self, element: Element, count: int) -> int:
        unit = element.get("unit", "KiB")
        if unit.lower() not in _UNIT_BYTES:
            raise MalformedError(f"{self._at(element)} has the unknown unit {unit[:20]!r}", AGAIN)
        return count * _UNIT_BYTES[unit.lower()] // 1024

    def _number(self, element: Element, attribute: str | None = None) -> int:
        text = element.get(attribute) if attribute else element.text
        if text and len(text) < 10 and text.isascii() and text.isdecimal():
            return int(text)  # without first wording an error, as a fleet has a million numbers
        return whole_number(text, f"<{element.tag}> {attribute or 'text'}", self._at(element))

    def _ids(self, element: Element, attribute: str) -> IdSet:
        try:
            return parse_ids(element.get(attribute, ""))
        except InputError as error:
            raise error.reworded(f"{self._at(element)}: {error}") from error

    def _at(self, element: Element) -> str:
        return f"{self.source}, line {element.sourceline}"
