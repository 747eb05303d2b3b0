"""Hosts as people paste them: several commands' output, other languages, and other tools."""

from itertools import permutations

import pytest

from tests.support.pastes import NUMACTL, PLAIN, TABLE
from vmplace.errors import InputError
from vmplace.host.detect import read_data
from vmplace.units import MIB

OTHER = """\
Thanks! Here is more.
2 of the VMs stutter:
00:00.0 Host bridge: Advanced Micro Devices, Inc. [AMD] Root Complex
<vcpu placement='static'>4</vcpu>
"""


def read(text):
    return read_data(text.encode(), "host.txt")


@pytest.mark.parametrize("end", ["\n", "\r\n", " \n\n"])
def test_commands_in_any_order_with_prompts_and_remarks(end):
    orders = permutations([PLAIN, TABLE, NUMACTL, OTHER])
    texts = ("".join(f"me@kvm1:~$ command\n{part}" for part in order) for order in orders)
    first, *others = (read(text.replace("\n", end)) for text in texts)
    assert others == [first] * 23
    assert {n.id: n.memory_kib // MIB for n in first.nodes} == {0: 8000, 2: 16000, 3: 64000}
    assert (first.distance(0, 2), first.distance(2, 3), first.vendor) == (16, 60, "AMD")
    assert [note for note in first.unknown if "memory" in note or "distances" in note] == []


def test_numactl_gives_the_nodes_that_the_table_lacks():
    table = "CPU SOCKET CORE\n0 0 0\n1 0 1\n2 0 0\n3 0 1\n"
    assert [core.node for core in read(NUMACTL + table).cores] == [0, 2]


@pytest.mark.parametrize(
    ("numactl", "message"),
    [
        (NUMACTL.replace("cpus: 0 2", "cpus: 0 1").replace("1 3", "2 3"), "CPU 1 is on node 2 by"),
        (NUMACTL.replace("cpus: 1 3", "cpus: 1 3 5"), "CPU 5 is on no node by lscpu"),
        (NUMACTL + NUMACTL.replace("8000", "9000"), "node 0's size twice"),
        (NUMACTL.replace("  3:  50  60  10\n", ""), "distances does not cover"),
        (NUMACTL.replace("8000 MB", "80"), "not in MB"),
    ],
)
def test_parts_that_disagree_are_refused(numactl, message):
    with pytest.raises(InputError, match=message):
        read(TABLE + numactl)


@pytest.mark.parametrize(
    "labels",
    [
        ("Architettura:", "ID fornitore:", "Nome modello:"),
        ("Architecture\xa0:", "Identifiant constructeur\xa0:", "Nom de modèle\xa0:"),
        ("架构\uff1a", "厂商 ID\uff1a", "型号名称\uff1a"),
    ],
)
def test_translated_labels(labels):
    plain = "{}  x86_64\n{}  AuthenticAMD\n  {}  AMD EPYC 7251\n".format(*labels)
    assert read(plain + TABLE.replace("yes", "sì")) == read(PLAIN + TABLE)
    with pytest.raises(InputError, match="plain `lscpu`") as error:
        read(plain)
    assert "LC_ALL=C" in error.value.hint


def test_a_cell_of_caches_may_lack_its_first_or_its_last():
    host = read("""\
CPU SOCKET CORE L1d:L1i:L2:L3 MAXMHZ
0   0      0    0:0:0:0       5000
1   0      1    4:4:1:0       5000
2   0      2    3:0           4600
3   0      3    26:26:3:0     4600
4   0      4    3:0           4600
5   0      5    30:30:3:0     4600
6   0      6    64:64:8       2500
7   0      7    66:66:8       2500
""")
    assert [core.l3 for core in host.cores] == [0] * 6 + [None] * 2
    assert [core.kind for core in host.cores[:6]] == ["fast"] * 2 + ["slow"] * 4


@pytest.mark.parametrize("top", ["Machine (16GB total)", "$ lstopo\nMachine (16GB) + Package L#0"])
def test_the_text_of_lstopo_is_refused_by_name(top):
    with pytest.raises(InputError, match="lstopo") as error:
        read(f"{top}\n  L3 L#0 (8MB)\n    Core L#0\n      PU L#0 (P#0)\n")
    assert "lstopo FILE.xml" in error.value.hint
