"""A host from the table that `lscpu -e` or `lscpu -p` prints, with any choice of columns."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vmplace.errors import MalformedError, PastLimitError, WrongFormatError
from vmplace.host.identity import field
from vmplace.host.kinds import Traits
from vmplace.host.model import Host, Node
from vmplace.host.numactl import Numactl, check_agreement, split_numactl
from vmplace.host.survey import NO_NODES, NO_SOCKETS, Cpu, Survey, build_host, whole_number
from vmplace.limits import MAX_CPUS
from vmplace.notice import Notice

RUN_LSCPU = "run `(export LC_ALL=C; lscpu; lscpu -e) > host.txt` on the host, and use that file"

_CACHE = re.compile(r"l\d[di]?")
_COLUMN = re.compile(r"core|socket|node|cluster|online|cache|l\d[di]?(:l\d[di]?)*|m(ax|in)?mhz")
# From util-linux 2.37, the table has the kernel's cache ids, and the summary counts instances.
_SHOWS_KERNEL_IDS = re.compile(r"^[ \t]*L3.{0,60}\([0-9]+ instances?\)", re.MULTILINE)
_BLANK = ("", "-")
_MAINFRAME = {"book", "drawer", "polarization"}
_MAX_PREAMBLE = 2000  # lines above the header
_TELLING_VALUES = {
    "Architecture": "x86_64|aarch64|ppc64(?:le)?|s390x|riscv64|loongarch64",
    "Vendor ID": "AuthenticAMD|GenuineIntel|HygonGenuine",
    "Model name": r"(?:AMD|Hygon|(?:\d+th Gen )?(?i:Intel\(R\))) (?!Corporation).*\S",
}


@dataclass(frozen=True)
class _Row:
    where: str
    values: dict[str, str]  # by lower-case column name, without the blank ones

    def number(self, *columns: str) -> int | None:
        """The value in the first of these columns that has one."""
        for column in columns:
            if column in self.values:
                return whole_number(self.values[column], column.upper(), self.where)
        return None

    @property
    def cpu(self) -> int:
        return whole_number(self.values.get("cpu"), "CPU", self.where)


def find_header(text: str) -> int | None:
    """The index of the line that heads an lscpu table: it names CPU and another column."""
    for index, line in enumerate(text.split("\n", _MAX_PREAMBLE)[:_MAX_PREAMBLE]):
        names = _split(line[:500], line[:500])
        worded = "." in line or any(name.endswith(":") for name in names)
        if "cpu" in names and any(map(_COLUMN.fullmatch, names)) and not worded:
            return index
    return None


def read_lscpu(text: str, header: int, source: str) -> Host:
    """The host in the table under a header.

    Beside it, plain `lscpu` output names the CPU, and `numactl -H` describes the nodes.
    """
    numactl, text = split_numactl(text, source)
    rows = _with_caches(_rows(text, header, source))
    columns = {column for row in rows for column in row.values}
    if rows and not columns & {"core", "l1i"}:
        raise WrongFormatError(
            f"{source} has no CORE column, so it does not list siblings", RUN_LSCPU
        )
    cpus = [_cpu(row, numactl) for row in rows if _is_online(row, columns)]
    if _SHOWS_KERNEL_IDS.search(text):
        cpus = [replace(cpu, l3_id=cpu.l3 if isinstance(cpu.l3, int) else None) for cpu in cpus]
    notes = [] if "socket" in columns else [NO_SOCKETS]
    if "core" not in columns:
        text = "cores are not listed; assuming that siblings share an L1 cache"
        notes.append(Notice("cores-from-caches", text))
    if all(cpu.node is None for cpu in cpus):
        cpus = [replace(cpu, node=0) for cpu in cpus]
        notes.append(NO_NODES)
    check_agreement(numactl, {cpu.id: cpu.node for cpu in cpus}, source)
    nodes = {cpu.node: Node(cpu.node, None) for cpu in cpus if cpu.node is not None}
    arch = _summary(text, "Architecture") or ("s390x" if columns & _MAINFRAME else None)
    threads = max(Counter(cpu.core for cpu in cpus).values(), default=0)
    survey = Survey(
        cpus=cpus,
        nodes=list((nodes | numactl.nodes).values()),
        arch=arch,
        vendor=_summary(text, "Vendor ID"),
        model=_summary(text, "Model name"),
        # An L2 and at most two threads a core point to x86 or Arm, whose usual sizes agree.
        usual_pages=bool(arch) or ("l2" in columns and threads <= 2),
        offline=frozenset(row.cpu for row in rows),
        notes=notes,
    )
    return _with_doubts(build_host(survey, source))


def _summary(text: str, label: str) -> str:
    """A value from plain `lscpu`. Where its labels are translated, the value gives itself away."""
    pattern = rf"^[^\n:：]{{1,60}}[:：][ \t]+({_TELLING_VALUES[label]})[ \t]*$"  # noqa: RUF001
    return field(text, label) or next(iter(re.findall(pattern, text, re.MULTILINE)), "")


def _split(line: str, header: str) -> list[str]:
    """A line's fields. Only `-p` has commas in its header; `-e` may have them in frequencies."""
    separator = next((mark for mark in ",;" if mark in header), None)
    return [part.strip('#" \t') for part in line.lower().removeprefix("#").split(separator)]


def _rows(text: str, header: int, source: str) -> list[_Row]:
    """The rows under the header. Other text, such as a prompt, may follow them but not cut in."""
    title, *lines = text.split("\n", header + 4 * MAX_CPUS)[header:]
    names = _split(title, title)
    rows: list[_Row] = []
    interruption = None
    for number, line in enumerate(lines, header + 2):
        fields = _split(line[:500], title)
        if fields == names or not line.strip(' \t,;"-='):
            continue
        where = f"{source}, line {number}"
        if not _is_row(line, fields, len(names)):
            interruption = interruption or where
        elif interruption:
            # Remarks and other commands' output may start with a digit too, as lspci's does.
            if len(fields) > 1 and all(re.fullmatch("[0-9]*|-", text) for text in fields[:2]):
                raise MalformedError(f"{interruption} is not a row of the table", RUN_LSCPU)
        elif len(rows) == MAX_CPUS or "\n" in line:
            raise PastLimitError(f"{source} has too many lines", f"the limit is {MAX_CPUS} CPUs")
        else:
            is_cut = number == header + 1 + len(lines)  # the last line, with no line end
            rows.append(_Row(where, dict(_values(names, fields, is_cut, where))))
    return rows


def _is_row(line: str, fields: list[str], columns: int) -> bool:
    """A row starts with a number, or is damaged but still has numbers in the header's columns."""
    aligned = len(fields) == columns and any(map(str.isdigit, fields))
    return line.lstrip(' \t"')[:1].isdigit() or (aligned and not re.search(r":\s", line))


def _values(
    names: list[str], fields: list[str], is_cut: bool, where: str
) -> Iterator[tuple[str, str]]:
    """A CPU that is offline, or outside every L3, has no field at all for its last caches."""
    caches = [] if is_cut else [name for name in names if _CACHE.fullmatch(name)]
    lacking = caches[::-1][: max(0, len(names) - len(fields))]
    listed = [name for name in names if name not in lacking]
    if len(fields) != len(listed):
        raise MalformedError(
            f"{where} has {len(fields)} columns, and the header has {len(names)}", RUN_LSCPU
        )
    return ((name, text) for name, text in zip(listed, fields, strict=True) if text not in _BLANK)


def _with_caches(rows: list[_Row]) -> list[_Row]:
    """The rows, with a cell such as L1d:L1i:L2:L3 spread over a column for each cache.

    lscpu leaves a cache that a CPU lacks out of that cell, with nothing in its place. It is the
    last one if the cell starts with a core's own two L1 caches, and else the first ones.
    """
    title = next((name for row in rows for name in row.values if ":" in name), None)
    if title is None:
        return rows
    names = title.split(":")
    cells = [row.values.get(title, "").split(":") for row in rows]
    whole = [(row, cell) for row, cell in zip(rows, cells, strict=True) if len(cell) == len(names)]
    owner = {cell[0]: row.values.get("core") for row, cell in whole}
    spread = []
    for row, cell in zip(rows, cells, strict=True):
        core = row.values.get("core")
        from_first = core is None or (len(set(cell[:2])) == 1 and owner.get(cell[0], core) == core)
        pairs = zip(names if from_first else names[-len(cell) :], cell, strict=False)
        spread.append(replace(row, values=row.values | {n: v for n, v in pairs if v not in _BLANK}))
    return spread


def _is_online(row: _Row, columns: set[str]) -> bool:
    """ONLINE is optional, and is translated; but an offline CPU has no core or no socket."""
    placed = all(column in row.values for column in columns & {"core", "socket"})
    if not placed and row.values.get("online") in ("yes", "y"):
        raise MalformedError(f"{row.where}: CPU {row.cpu} has no core or no socket", RUN_LSCPU)
    return placed and row.values.get("online") not in ("no", "n", "false")


def _cpu(row: _Row, numactl: Numactl) -> Cpu:
    node, socket, l2 = row.number("node"), row.number("socket"), row.number("l2", "l2d")
    node = numactl.node_of.get(row.cpu) if node is None else node
    mhz = row.values.get("maxmhz", "0").replace(",", ".")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", mhz):
        raise MalformedError(f"{row.where}: MAXMHZ is {mhz[:40]!r}, not a number", RUN_LSCPU)
    return Cpu(
        id=row.cpu,
        # On Arm, each type of core counts from 0 again. Siblings share an L2, and a clock.
        core=(socket, node, row.number("core", "l1i"), mhz if l2 is None else l2),
        socket=(node or 0) if socket is None else socket,
        node=node,
        l3=row.number("l3"),
        traits=Traits(max_mhz=float(mhz) or None, l2=l2),
    )


def _with_doubts(host: Host) -> Host:
    """The table has no end marker, but losing its last rows leaves cores without siblings."""
    shapes = {(core.kind, len(core.cpus)) for core in host.cores}
    if host.offline or len(shapes) == len(dict(shapes)):
        return host
    text = "some cores have fewer threads than others; check that the table is complete"
    doubt = Notice("uneven-cores", text)
    return replace(host, unknown=(doubt, *host.unknown))
