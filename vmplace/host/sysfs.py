"""A host from /sys and /proc, live or copied. Nearly any file may be missing from a copy."""

import functools
import re
from collections.abc import Mapping
from dataclasses import replace

from vmplace.errors import InputError, MalformedError
from vmplace.host.bootargs import isolated_by
from vmplace.host.fences import read_enforced, read_fences
from vmplace.host.hook import read_hooked
from vmplace.host.identity import read_identity
from vmplace.host.kinds import Traits
from vmplace.host.model import Host, Node, Pool
from vmplace.host.mounts import cgroup_version, mounted_page_sizes
from vmplace.host.poolsunit import read_pool_shares
from vmplace.host.realtime import denies_realtime
from vmplace.host.shutdown import read_on_shutdown, starts_at_boot
from vmplace.host.snapshot import check_counts
from vmplace.host.survey import AGAIN, NO_NODES, NO_SOCKETS, Cpu, Survey, build_host, whole_number
from vmplace.host.sysfspci import read_devices
from vmplace.host.tree import Dump
from vmplace.idset import EMPTY, IdSet, format_ids, ids_of_mask, parse_ids
from vmplace.limits import MAX_CPUS
from vmplace.notice import Notice

_CPU = "sys/devices/system/cpu"
_NODE = "sys/devices/system/node"
_POOLS = "sys/kernel/mm/hugepages"


def read_sysfs(dump: Dump, source: str) -> Host:
    """The host whose files these are."""
    host = build_host(_Reader(dump, source).survey(), source)
    mounts = dump.text("proc/mounts")
    return replace(
        host,
        cgroup_version=cgroup_version(mounts),
        mounted_page_kib=mounted_page_sizes(mounts),
        hooked=read_hooked(dump),
        pool_shares=read_pool_shares(dump),
        fences=read_fences(dump),
        enforced=read_enforced(dump),
        on_shutdown=read_on_shutdown(dump),
        runs_tuned=starts_at_boot(dump, "tuned.service"),
        denies_realtime=denies_realtime(dump, host.kernel, host.cmdline),
    )


class _Reader:
    def __init__(self, dump: Dump, source: str) -> None:
        self.dump = dump
        self.source = source
        self.notes: list[Notice] = []
        self._parse = functools.cache(_parse_ids)  # each CPU of a group repeats the group's list

    def survey(self) -> Survey:
        present = frozenset(self.dump.numbered(_CPU, "cpu"))
        node_ids = self.dump.numbered(_NODE, "node")
        check_counts(max(present, default=0) + 1, len(node_ids), self.source)
        online = self._online(present)
        node_of = self._node_of(online, node_ids)
        if not node_of:
            self.notes.append(NO_NODES)
            node_ids, node_of = [0], dict.fromkeys(online, 0)
        nodes = [self._node(node, node_ids) for node in node_ids]
        pools = [*self._pools(_POOLS), *(pool for node in nodes for pool in node.pools)]
        cmdline = self.dump.text("proc/cmdline")
        isolated = self._ids(f"{_CPU}/isolated")
        if isolated is None and cmdline is not None:
            isolated = isolated_by(cmdline, max(self._ids(f"{_CPU}/possible") or present))
        if self.dump.text("sys/hypervisor/type") == "xen":
            text = "these are a Xen domain's CPUs; for the host's, --connect xen:///"
            self.notes.append(Notice("xen-domain-cpus", text))
        identity = read_identity(self.dump)
        return Survey(
            cpus=self._cpus(online, node_of),
            nodes=nodes,
            name=identity.name,
            arch=identity.arch,
            vendor=identity.vendor,
            model=identity.model,
            kernel=identity.kernel,
            huge_page_kib=[pool.page_kib for pool in pools] or identity.huge_page_kib,
            offline=present - (self._ids(f"{_CPU}/online") or online),
            isolated=isolated,
            devices=list(read_devices(self.dump)),
            cmdline=cmdline,
            notes=self.notes,
        )

    def _online(self, present: IdSet) -> IdSet:
        listed = self._ids(f"{_CPU}/online")
        online = frozenset(
            cpu
            for cpu in present & (listed or present)
            if self.dump.text(f"{_CPU}/cpu{cpu}/online") != "0" and self._siblings(cpu) is not None
        )
        if not online:
            raise MalformedError(f"{self.source} lists no CPU with its siblings", AGAIN)
        if listed and listed - online:
            lost = format_ids(listed - online)
            text = f"CPUs {lost} are online but not described; leaving them out"
            self.notes.append(Notice("cpus-not-described", text))
        return online

    def _siblings(self, cpu: int) -> IdSet | None:
        names = ("thread_siblings_list", "core_cpus_list", "thread_siblings", "core_cpus")
        return self._ids(*(f"{_CPU}/cpu{cpu}/topology/{name}" for name in names))

    def _node_of(self, online: IdSet, node_ids: list[int]) -> dict[int, int]:
        """Each CPU's node. Where several nodes claim a CPU, its own link to one decides."""
        claims: dict[int, list[int]] = {}
        for node in node_ids:
            folder = f"{_NODE}/node{node}"
            listed = self._ids(f"{folder}/cpulist", f"{folder}/cpumap")
            for cpu in online.intersection(listed or self.dump.numbered(folder, "cpu")):
                claims.setdefault(cpu, []).append(node)
        if contested := [cpu for cpu, nodes in claims.items() if len(nodes) > 1]:
            text = f"CPUs {format_ids(contested)} are listed in several nodes; each counts in one"
            self.notes.append(Notice("cpus-in-several-nodes", text))
        for cpu in online.difference(claims).union(contested):
            linked = [n for n in self.dump.numbered(f"{_CPU}/cpu{cpu}", "node") if n in node_ids]
            claims[cpu] = linked + claims.get(cpu, [])
        return {cpu: nodes[0] for cpu, nodes in claims.items() if nodes}

    def _cpus(self, online: IdSet, node_of: Mapping[int, int]) -> list[Cpu]:
        core_of: dict[int, int] = {}  # each CPU's first sibling, which speaks for the core
        for cpu in sorted(online):
            if cpu not in core_of:
                core_of[cpu] = cpu
                for sibling in online & (self._siblings(cpu) or EMPTY):
                    core_of.setdefault(sibling, cpu)
        sockets = self._sockets(sorted(set(core_of.values())), node_of)
        slow = self._ids("sys/devices/cpu_atom/cpus") or EMPTY
        slow |= self._ids("sys/devices/cpu_lowpower/cpus") or EMPTY
        cores = {
            cpu: self._core(cpu, socket, node_of.get(cpu), cpu in slow)
            for cpu, socket in sockets.items()
        }
        return [replace(cores[first], id=cpu) for cpu, first in core_of.items()]

    def _sockets(self, cores: list[int], node_of: Mapping[int, int]) -> dict[int, int]:
        """Each core's socket. Firmware that numbers none may still list each socket's CPUs."""
        ids = {c: self.dump.text(f"{_CPU}/cpu{c}/topology/physical_package_id") for c in cores}
        if all(text and not text.startswith("-") for text in ids.values()):
            return {c: whole_number(ids[c], f"the package of CPU {c}", self.source) for c in cores}
        names = ("core_siblings_list", "package_cpus_list", "core_siblings", "package_cpus")
        packages = {c: self._ids(*(f"{_CPU}/cpu{c}/topology/{n}" for n in names)) for c in cores}
        numbers = {cpus: i for i, cpus in enumerate(dict.fromkeys(packages.values()))}
        if None not in numbers and len(numbers) < len(cores):
            return {cpu: numbers[cpus] for cpu, cpus in packages.items()}
        self.notes.append(NO_SOCKETS)
        return {cpu: node_of.get(cpu, 0) for cpu in cores}

    def _core(self, cpu: int, socket: int, node: int | None, slow: bool) -> Cpu:
        folder = f"{_CPU}/cpu{cpu}"
        caches = (
            f"{folder}/cache/index{i}" for i in self.dump.numbered(f"{folder}/cache", "index")
        )
        levels = {self.dump.text(f"{cache}/level"): cache for cache in caches}
        size = re.fullmatch(r"(\d{1,12})([KM])", self.dump.text(f"{levels.get('3')}/size") or "")
        khz = self.dump.number(f"{folder}/cpufreq/cpuinfo_max_freq")
        traits = Traits(
            kind="slow" if slow else None,
            capacity=self.dump.number(f"{folder}/cpu_capacity"),
            max_mhz=khz and khz / 1000,
            l2=self._sharers(levels.get("2")),
        )
        l3_kib = int(size[1]) * (1024 if size[2] == "M" else 1) if size else None
        l3_id = self.dump.number(f"{levels['3']}/id") if "3" in levels else None
        return Cpu(cpu, cpu, socket, node, self._sharers(levels.get("3")), l3_kib, traits, l3_id)

    def _sharers(self, cache: str | None) -> IdSet | None:
        if cache is None:
            return None
        return self._ids(f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map") or None

    def _node(self, node: int, node_ids: list[int]) -> Node:
        """A node. On a host with just one, the whole host's figures stand in for its own."""
        folder = f"{_NODE}/node{node}"
        meminfo = self.dump.text(f"{folder}/meminfo")
        pools = self._pools(f"{folder}/hugepages")
        if len(node_ids) == 1:
            meminfo = meminfo or self.dump.text("proc/meminfo")
            pools = pools or self._pools(_POOLS)
        total = re.search(r"MemTotal:\s*(\d{1,19}) kB", meminfo or "")
        return Node(node, int(total[1]) if total else None, pools, self._distances(node, node_ids))

    def _distances(self, node: int, node_ids: list[int]) -> dict[int, int]:
        """The row has a column for each online node, even one whose folder is missing."""
        path = f"{_NODE}/node{node}/distance"
        row = [whole_number(d, path, self.source) for d in (self.dump.text(path) or "").split()]
        for columns in (node_ids, sorted(self._ids(f"{_NODE}/online") or ()), range(len(row))):
            distances = dict(zip(columns, row, strict=False))
            if len(columns) == len(row) and all(distances.get(n) for n in node_ids):
                return {n: distances[n] for n in node_ids}
        return {}

    def _pools(self, folder: str) -> tuple[Pool, ...]:
        matches = (re.fullmatch(r"hugepages-(\d{1,12})kB", n) for n in self.dump.names(folder))
        return tuple(
            Pool(
                kib,
                total=self.dump.number(f"{folder}/hugepages-{kib}kB/nr_hugepages") or 0,
                free=self.dump.number(f"{folder}/hugepages-{kib}kB/free_hugepages"),
            )
            for kib in sorted(int(match[1]) for match in matches if match)
        )

    def _ids(self, *paths: str) -> IdSet | None:
        """The ids in the first of these files that exists."""
        for path in paths:
            if (text := self.dump.text(path)) is not None:
                try:
                    return self._parse(text, path.endswith(("map", "siblings", "_cpus")))
                except InputError as error:
                    raise MalformedError(f"{self.source}: {path}: {error}", AGAIN) from error
        return None


def _parse_ids(text: str, is_mask: bool) -> IdSet:
    if not is_mask:
        return parse_ids(text)
    digits = text.replace(",", "").lstrip("0")
    if not re.fullmatch("[0-9a-f]*", digits) or len(digits) > MAX_CPUS // 4:
        raise MalformedError(f"{text[:40]!r} is not a mask of up to {MAX_CPUS} CPUs", AGAIN)
    return ids_of_mask(int(digits or "0", 16))
