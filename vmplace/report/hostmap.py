"""The host, drawn for a terminal of 80 columns. `click.echo` drops the colours elsewhere."""

import itertools
import string
from collections.abc import Iterable, Iterator, Sequence

from click import style, unstyle

from vmplace.host.model import Core, Host
from vmplace.phrases import count_of
from vmplace.report.hostlayout import (
    HOST,
    OVERLAP,
    CoreBox,
    DeviceBox,
    NodeBox,
    Occupancy,
    Palette,
    device_boxes,
    palette,
    panels,
)
from vmplace.units import format_size

WIDTH = 80
_LABEL = 11  # columns for a node's name, size and memory bar
_ROOM = WIDTH - _LABEL - 4  # columns for its cores
_COLOURS = ("cyan", "yellow", "green", "magenta", "blue")  # red is kept for faults

_Block = list[str]  # lines of equal width


def draw_host(
    host: Host, held: Occupancy | None = None, colours: Palette | None = None, most_lines: int = 50
) -> str:
    """Sockets, nodes, L3 groups, cores and devices, with their owners and those of the memory.

    A core is a column of CPU numbers or, where that takes over `most_lines`, a single mark.
    """
    held = held or Occupancy()
    drawing = _Drawing(host, held, colours or palette([held]))
    may_fit = sum(len(f"{cpu} ") for cpu in host.cpus) <= most_lines * WIDTH
    lines = drawing.lines(numbered=True) if may_fit else []
    numbered = may_fit and len(lines) <= most_lines
    lines = lines if numbered else drawing.lines(numbered=False)
    legend = _flow(([entry] for entry in drawing.legend(numbered)), WIDTH, gap=3)
    return "\n".join(line.rstrip() for line in lines + legend)


class _Drawing:
    def __init__(self, host: Host, held: Occupancy, colours: Palette) -> None:
        self.host, self.held = host, held
        self.owners, self.memory = held.cpus, held.memory
        self.devices = device_boxes(host, held)
        names = held.names
        self.keys = dict(zip(names, _keys(len(names)), strict=False))
        self.key_width = max(map(len, self.keys.values()), default=1)
        self.keys |= {name: "#!"[name == OVERLAP] * self.key_width for name in held.special}
        self.colours = {name: _COLOURS[colours[name] % len(_COLOURS)] for name in names}
        self.colours |= {HOST: "bright_black", OVERLAP: "red"}

    def lines(self, numbered: bool) -> list[str]:
        bodies = [
            (panel.title, [line for node in panel.nodes for line in self._node(node, numbered)])
            for panel in panels(self.host)
        ]
        if None in self.devices:
            bodies.append(("on no known node", self._devices(self.devices[None])))
        width = max(max(len(title) + 2, *map(_width, body)) for title, body in bodies)
        lines = []
        for i, (title, body) in enumerate(bodies):
            left, right = "├┤" if i else "╭╮"
            rule = "─" * (width - len(title) - 1)
            lines.append(f"{left}─ {style(title, bold=True)} {rule}{right}")
            lines += [f"│ {_pad(line, width)} │" for line in body]
        return [*lines, f"╰{'─' * (width + 2)}╯"]

    def legend(self, numbered: bool) -> Iterator[str]:
        if numbered and len(self.host.cpus) > len(self.host.cores):
            yield "a column is a core"
        if numbered and self.host.isolated:
            yield "* isolated"
        if not numbered:
            yield "[ ] L3 group" if self.host.l3_kib else "[ ] like cores"
        marks = {unstyle(self._mark(core))[0] for core in self.host.cores}
        meanings = {"■": "core", "▪": "slow core", "□": "isolated", "·": "free", "+": "two owners"}
        if self.owners or not numbered:
            yield from (f"{mark} {text}" for mark, text in meanings.items() if mark in marks)
        shown = {name for shares in self.memory.values() for name in shares}
        for names in map(self._owners_of, self.host.cores):
            if len(names) == 1:  # two owners are drawn as +
                shown |= names
        yield from (f"{self._paint(key, n)} {n}" for n, key in self.keys.items() if n in shown)

    def _node(self, node: NodeBox, numbered: bool) -> _Block:
        lines = self._cores(node, numbered)
        if excess := self.held.excess_kib(node.node):
            fault = f"! {node.title} is overfull by {format_size(excess)}"
            lines.append(" " * _LABEL + style(fault, fg="red", bold=True))
        return lines + self._devices(self.devices.get(node.node.id, []) if node.node else [])

    def _devices(self, devices: Sequence[DeviceBox]) -> _Block:
        entries = ([f"{device.title}: {self._holders(device)}"] for device in devices)
        return [" " * _LABEL + line for line in _flow(entries, _ROOM, gap=3)]

    def _holders(self, device: DeviceBox) -> str:
        """Its owners' names, or their number if the names would not fit on a line."""
        names = ", ".join(self._paint(name, name) for name in device.owners) or "free"
        fits = _width(f"{device.title}: {names}") <= _ROOM
        return names if fits else count_of(len(device.owners), "VM")

    def _cores(self, node: NodeBox, numbered: bool) -> _Block:
        bar = self._bar(node)
        if numbered and node.boxes:
            labels = ["", node.title, node.memory, bar]
            cores = _flow(map(self._numbered_box, node.boxes), _ROOM)
            pairs = itertools.zip_longest(labels[: 3 + bool(bar)], cores, fillvalue="")
            return [_pad(label, _LABEL) + line for label, line in pairs]
        label = f"{node.title:<9}{node.memory:>10}  {bar}{' ' * bool(bar)}"
        room = WIDTH - _width(label) - 4
        cores = _flow((row for box in node.boxes for row in self._marked_box(box, room)), room)
        pairs = itertools.zip_longest([label], cores, fillvalue="")
        return [_pad(start, _width(label)) + line for start, line in pairs]

    def _numbered_box(self, box: CoreBox) -> _Block:
        digits = len(str(max(self.host.cpus))) + bool(self.host.isolated)
        threads = max(len(core.cpus) for core in box.cores)
        columns = [self._column(core, max(digits, self.key_width), threads) for core in box.cores]
        body = _flow(columns, _ROOM - 4, between=threads > 1)
        title = f" {box.title} " if box.title else ""
        width = max(len(title) - 2, *map(_width, body))
        side = style("│", dim=True)
        return [
            style(f"┌{title:─<{width + 2}}┐", dim=True),
            *(f"{side} {_pad(line, width)} {side}" for line in body),
            style(f"└{'─' * (width + 2)}┘", dim=True),
        ]

    def _column(self, core: Core, width: int, threads: int) -> _Block:
        cells = [
            self._paint(f"{'*' * (cpu in self.host.isolated)}{cpu}", self.owners.get(cpu))
            for cpu in core.cpus
        ]
        cells += [""] * (threads - len(cells)) + [self._mark(core)] * bool(self.owners)
        return [" " * (width - _width(cell)) + cell for cell in cells]

    def _marked_box(self, box: CoreBox, room: int) -> Iterator[_Block]:
        marks = [self._mark(core) for core in box.cores]
        step = (room - 2) // self.key_width
        for start in range(0, len(marks), step):
            opening = " " if start else "["
            closing = "]" if start + step >= len(marks) else " "
            inside = "".join(marks[start : start + step])
            yield [style(opening, dim=True) + inside + style(closing, dim=True)]

    def _owners_of(self, core: Core) -> set[str]:
        return {self.owners[cpu] for cpu in core.cpus if cpu in self.owners}

    def _mark(self, core: Core) -> str:
        if not self.owners:
            isolated = not self.host.isolated.isdisjoint(core.cpus)
            mark = "□" if isolated else "▪" if core.kind == "slow" else "■"
            return style(mark, fg="cyan" if core.kind == "fast" else "blue")
        names = self._owners_of(core)
        if len(names) != 1:
            return ("+" if names else "·") * self.key_width
        (name,) = names
        return self._paint(self.keys[name], name)

    def _bar(self, node: NodeBox) -> str:
        """How full a node's memory is, coloured by owner."""
        if not self.memory:
            return ""
        length = _LABEL - 1
        if node.node is None or not node.node.memory_kib:
            return " " * length
        bar, used_kib = "", 0
        for name, kib in self.memory.get(node.node.id, {}).items():
            used_kib += kib
            end = min(length, round(length * used_kib / node.node.memory_kib))
            bar += self._paint("█" * (end - _width(bar)), name)
        return bar + style("░" * (length - _width(bar)), dim=True)

    def _paint(self, text: str, owner: str | None) -> str:
        return style(text, fg=self.colours[owner]) if owner in self.colours else text


def _keys(count: int) -> Iterator[str]:
    """A, B, C, or for more owners than that Aa, Ab, Ac, which stay apart when run together."""
    letters = next(n for n in itertools.count(1) if 26**n >= count)
    return (
        "".join(key).title() for key in itertools.product(string.ascii_lowercase, repeat=letters)
    )


def _width(text: str) -> int:
    return len(unstyle(text))


def _pad(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _flow(blocks: Iterable[_Block], room: int, gap: int = 1, between: bool = False) -> list[str]:
    """Blocks side by side, in as many rows as it takes, with blank lines `between` if asked."""
    rows: list[list[_Block]] = []
    used = room
    for block in blocks:
        used += gap + _width(block[0])
        if used > room:
            rows.append([])
            used = _width(block[0])
        rows[-1].append(block)
    lines = [line for row in rows for line in [""] * between + _side_by_side(row, gap)]
    return lines[between:]


def _side_by_side(blocks: Sequence[_Block], gap: int) -> list[str]:
    widths = [_width(block[0]) for block in blocks]
    rows = itertools.zip_longest(*blocks, fillvalue="")
    return [(" " * gap).join(map(_pad, row, widths)) for row in rows]
