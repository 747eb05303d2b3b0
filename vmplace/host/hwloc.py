"""A host from hwloc's XML (`lstopo host.xml`), versions 1 to 3."""

import re
from collections.abc import Iterator, Mapping

from vmplace.errors import MalformedError
from vmplace.host import gaps
from vmplace.host.kinds import Traits
from vmplace.host.model import Host, Node, Pool
from vmplace.host.pci import Device
from vmplace.host.snapshot import check_counts
from vmplace.host.survey import (
    AGAIN,
    NO_NODES,
    NO_SOCKETS,
    Cpu,
    Survey,
    build_host,
    huge_sizes,
    whole_number,
)
from vmplace.idset import EMPTY, IdSet, format_ids, ids_of_mask
from vmplace.limits import MAX_CPUS
from vmplace.notice import Notice
from vmplace.xmlparse import Element

_LATENCY = 4  # a bit in a distance matrix's `kind`
_MASK = re.compile(r"(0x)?[0-9a-f]{0,8}(,(0x)?[0-9a-f]{0,8})*", re.IGNORECASE)


def hwloc_host(root: Element, source: str) -> Host:
    """The host in a parsed `<topology>` document."""
    machine = root.find("object")
    if machine is None:
        raise MalformedError(f"{source} lists no CPUs", "save it again with `lstopo host.xml`")
    return build_host(_Reader(root, machine, source).survey(), source)


def _objects(element: Element, kind: str) -> list[Element]:
    return [found for found in element.iter("object") if found.get("type") == kind]


def _info(element: Element, name: str) -> str:
    found = (info.get("value", "") for info in element.iter("info") if info.get("name") == name)
    return next(found, "").strip()


def _holders(pu: Element) -> dict[str, Element]:
    """The objects around a CPU, by type, with version 1's types under their later names."""
    found = {}
    for holder in pu.iterancestors("object"):
        kind = holder.get("type", "")
        renamed = {"Cache": f"L{holder.get('depth')}Cache", "Socket": "Package"}
        found[renamed.get(kind, kind)] = holder
    return found


class _Reader:
    def __init__(self, root: Element, machine: Element, source: str) -> None:
        self.root = root
        self.machine = machine
        self.source = source
        self.numa = _objects(machine, "NUMANode")
        check_counts(len(_objects(machine, "PU")), len(self.numa), source)
        self.node_of = self._node_of()
        self.notes: list[Notice] = []

    def survey(self) -> Survey:
        cpus = self._cpus()
        absent = self._cpuset(self.machine, "complete_cpuset") - {cpu.id for cpu in cpus}
        if absent:
            text = (
                f"CPUs {format_ids(absent)} are not described; assuming that they are offline "
                "(if a cpuset hid them, run `lstopo --disallowed`)"
            )
            self.notes.append(Notice("cpus-not-described", text))
        sizes = [self._number(page, "size") for page in self.machine.iter("page_type")]
        sizes += map(int, re.findall(r"\d{1,15}", _info(self.root, "PageSizes")))
        return Survey(
            cpus=cpus,
            nodes=self._nodes(),
            name=_info(self.root, "HostName"),
            arch=_info(self.root, "Architecture") or None,
            vendor=_info(self.root, "CPUVendor"),
            model=_info(self.root, "CPUModel"),
            kernel=_info(self.root, "OSRelease") or None,
            huge_page_kib=huge_sizes(size // 1024 for size in sizes) or None,
            offline=absent,
            devices=list(self._devices()),
            notes=self.notes,
        )

    def _node_of(self) -> dict[int, int]:
        """Each CPU's own node.

        From version 2, a node without CPUs carries those of its neighbours. The true owner holds
        plain DRAM, has the smallest set, and has the lower id, as Linux numbers CPU nodes first.
        """
        claims = sorted(
            (node.get("subtype", "DRAM") != "DRAM", len(cpus), self._number(node), cpus)
            for node in self.numa
            for cpus in [self._cpuset(node)]
        )
        return {cpu: node for _, _, node, cpus in reversed(claims) for cpu in cpus}

    def _cpus(self) -> list[Cpu]:
        online = self._cpuset(self.machine, "online_cpuset")  # version 1 may keep offline CPUs
        kinds = {
            cpu: traits
            for kind in self.root.iterfind("cpukind")
            for traits in [self._traits(kind)]
            for cpu in self._cpuset(kind)
        }
        sockets = self._socket_ids()
        cpus = []
        for pu in _objects(self.machine, "PU"):
            number, holders = self._number(pu), _holders(pu)
            if online and number not in online:
                continue
            node = self.node_of.get(number) if self.numa else 0
            l3 = holders.get("L3Cache")
            kind = kinds.get(number, Traits())
            cpus.append(
                Cpu(
                    id=number,
                    core=holders.get("Core", pu),
                    socket=sockets[holders["Package"]] if "Package" in holders else node or 0,
                    node=node,
                    l3=l3,
                    l3_kib=None if l3 is None else self._number(l3, "cache_size", "0") // 1024,
                    traits=Traits(kind.kind, kind.capacity, kind.max_mhz, holders.get("L2Cache")),
                    l3_id=self._number(l3) if l3 is not None and l3.get("os_index") else None,
                )
            )
        if not sockets:
            self.notes.append(NO_SOCKETS)
        if not _objects(self.machine, "Core"):
            self.notes.append(gaps.NO_CORES)
        return cpus

    def _socket_ids(self) -> Mapping[Element, int]:
        packages = _objects(self.machine, "Package") or _objects(self.machine, "Socket")
        ids = {package.get("os_index") for package in packages} - {None}
        if len(ids) == len(packages):
            return {package: self._number(package) for package in packages}
        return {package: i for i, package in enumerate(packages)}

    def _traits(self, kind: Element) -> Traits:
        capacity, mhz = (
            whole_number(_info(kind, name) or "0", name, self.source) or None
            for name in ("LinuxCapacity", "FrequencyMaxMHz")
        )
        slow = _info(kind, "CoreType") in ("IntelAtom", "IntelLowPower")
        return Traits("slow" if slow else None, capacity, mhz)

    def _nodes(self) -> list[Node]:
        if not self.numa:  # version 1 puts the memory of a host without NUMA on the machine
            self.notes.append(NO_NODES)
        holders = [(self._number(node), node) for node in self.numa] or [(0, self.machine)]
        distances = self._distances()
        return [
            Node(
                id=node,
                memory_kib=self._number(holder, "local_memory", "0") // 1024,
                pools=self._pools(holder),
                distances=distances.get(node, {}),
            )
            for node, holder in holders
        ]

    def _pools(self, node: Element) -> tuple[Pool, ...]:
        counts = {
            self._number(page, "size") // 1024: self._number(page, "count")
            for page in node.iterfind("page_type")
        }
        return tuple(Pool(kib, counts[kib]) for kib in huge_sizes(counts))

    def _distances(self) -> dict[int, dict[int, int]]:
        known = {self._number(node) for node in self.numa}
        for ids, values in self._matrices():
            complete = len(values) == len(ids) ** 2 and known <= set(ids)
            if complete and all(0 < value < 256 for value in values):
                return {
                    a: {b: values[i * len(ids) + j] for j, b in enumerate(ids) if b in known}
                    for i, a in enumerate(ids)
                }
        return {}

    def _matrices(self) -> Iterator[tuple[list[int], list[int]]]:
        """Node ids, and the latencies between them row by row."""
        for matrix in self.root.iterfind("distances2[@type='NUMANode'][@indexing='os']"):
            if self._number(matrix, "kind") & _LATENCY:
                yield self._listed(matrix, "indexes"), self._listed(matrix, "u64values")
        for matrix in self.machine.iter("distances"):  # version 1: in the order of the file
            base = self._real(matrix, "latency_base")
            values = [round(base * self._real(v, "value")) for v in matrix.iterfind("latency")]
            yield [self._number(node) for node in self.numa], values

    def _devices(self) -> Iterator[Device]:
        """hwloc knows no IOMMU groups or drivers. Any disk may be one that the host uses."""
        disk, network = ("1", "16") if self.root.get("version", "").startswith("3") else ("0", "2")
        nodes_of: dict[Element, set[int | None]] = {}
        for device in self.machine.iterfind(".//object[@pci_busid]"):
            above = list(device.iterancestors("object"))
            holder = next((h for h in above if "cpuset" in h.attrib), self.machine)
            if holder not in nodes_of:
                nodes_of[holder] = {self.node_of.get(cpu) for cpu in self._cpuset(holder)}
            nodes = nodes_of[holder]
            interfaces = device.iterfind(f"object[@osdev_type='{network}'][@name]")
            buses = [h.get("bridge_pci", "") for h in above if h.get("bridge_type") == "0-1"]
            root_bus = re.match(r"([0-9a-f]{4,8}):\[([0-9a-f]{2})", "".join(buses))
            pci_id = re.search(r"\[([0-9a-f]{4}:[0-9a-f]{4})\]", device.get("pci_type", ""))
            yield Device(
                address=device.get("pci_busid", "").lower(),
                node=next(iter(nodes)) if len(nodes) == 1 else None,
                pci_class=device.get("pci_type", "")[:4],
                interfaces=tuple(sorted(interface.get("name", "") for interface in interfaces)),
                pci_id=pci_id[1] if pci_id else "",
                root_bus=f"{root_bus[1]}:{root_bus[2]}" if root_bus else "",
                parent=above[0].get("pci_busid", "").lower() or None,
                host_use="disk" if device.findall(f"object[@osdev_type='{disk}']") else None,
            )

    def _cpuset(self, element: Element, attribute: str = "cpuset") -> IdSet:
        """A mask of 32-bit words, highest first, in which a word of zeros may be left blank."""
        text = element.get(attribute, "")
        if not text or text.startswith("0xf...f"):  # an endless set says nothing
            return EMPTY
        if text.count(",") >= MAX_CPUS // 32 or not _MASK.fullmatch(text):
            raise MalformedError(
                f"{self._at(element)}: {attribute} is not a mask of up to {MAX_CPUS} CPUs", AGAIN
            )
        words = (word.removeprefix("0x").zfill(8) for word in text.lower().split(","))
        return ids_of_mask(int("".join(words), 16))

    def _number(self, element: Element, name: str = "os_index", default: str | None = None) -> int:
        return whole_number(element.get(name, default), name, self._at(element))

    def _listed(self, matrix: Element, tag: str) -> list[int]:
        words = " ".join(part.text or "" for part in matrix.iterfind(tag)).split()
        return [whole_number(word, tag, self._at(matrix)) for word in words]

    def _real(self, element: Element, name: str) -> float:
        text = element.get(name, "")
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text):
            raise MalformedError(f"{self._at(element)}: {name} is not a number", AGAIN)
        return float(text)

    def _at(self, element: Element) -> str:
        return f"{self.source}, line {element.sourceline}"
