"""The nodes in the output of `numactl -H`, which people paste beside that of `lscpu`."""

import re
from dataclasses import dataclass

from vmplace.errors import MalformedError
from vmplace.host.model import Node
from vmplace.host.survey import whole_number
from vmplace.units import MIB

_AGAIN = "paste the output of one host, from one boot"
_FACT = re.compile(r"^[ \t]*node ([0-9]{1,4}) (cpus|size|free):(.*)$", re.MULTILINE)
_MATRIX = re.compile(
    r"^[ \t]*node((?:[ \t]+[0-9]+)+)[ \t]*((?:\n\s*[0-9]+:[0-9 \t]*$)+)", re.MULTILINE
)


@dataclass(frozen=True)
class Numactl:
    """What a paste says of the nodes. It is empty if `numactl -H` is not in it."""

    nodes: dict[int, Node]
    node_of: dict[int, int]  # by CPU


def split_numactl(text: str, source: str) -> tuple[Numactl, str]:
    """The nodes, and the text with their lines blanked."""
    facts: dict[tuple[int, str], list[str]] = {}
    for node, key, value in _FACT.findall(text):
        if facts.setdefault((int(node), key), value.split()) != value.split() and key != "free":
            raise MalformedError(f"{source} gives node {node}'s {key} twice, differently", _AGAIN)
    ids = sorted({node for node, _ in facts})
    distances = _distances(text, ids, source)
    found = Numactl(
        {
            i: Node(i, _size(facts.get((i, "size")), i, source), (), distances.get(i, {}))
            for i in ids
        },
        {
            whole_number(cpu, f"a CPU of node {node}", source): node
            for node in ids
            for cpu in facts.get((node, "cpus"), ())
        },
    )
    return found, _MATRIX.sub(lambda match: "\n" * match[0].count("\n"), _FACT.sub("", text))


def _size(words: list[str] | None, node: int, source: str) -> int | None:
    if words is None:
        return None
    if words[1:] != ["MB"]:
        raise MalformedError(
            f"{source}: the size of node {node} is not in MB", "paste it again, whole"
        )
    return whole_number(words[0], f"the size of node {node}", source) * MIB


def _distances(text: str, ids: list[int], source: str) -> dict[int, dict[int, int]]:
    if not ids or (matrix := _MATRIX.search(text)) is None:
        return {}
    columns, *rows = (
        [whole_number(word, "a distance", source) for word in line.replace(":", " ").split()]
        for line in (matrix[1], *filter(str.strip, matrix[2].split("\n")))
    )
    if not columns == ids == [row[0] for row in rows] or {len(row) - 1 for row in rows} != {
        len(ids)
    }:
        raise MalformedError(
            f"{source}: numactl's table of distances does not cover its nodes",
            "paste it again, whole",
        )
    return {node: dict(zip(columns, row, strict=True)) for node, *row in rows}


def check_agreement(numactl: Numactl, node_of: dict[int, int | None], source: str) -> None:
    """Refuse a paste in which lscpu and numactl put the CPUs on different nodes."""
    for cpu in sorted(node_of.keys() | numactl.node_of.keys()) if numactl.node_of else ():
        ours, theirs = node_of.get(cpu), numactl.node_of.get(cpu)
        if ours != theirs:
            places = ("no node" if node is None else f"node {node}" for node in (ours, theirs))
            raise MalformedError(
                "{}: CPU {} is on {} by lscpu, and on {} by numactl".format(source, cpu, *places),
                f"{_AGAIN}, and check that both are complete",
            )
