import subprocess

import pytest

from tests.support.said import Code, raising
from vmplace.host.detect import read_data
from vmplace.host.load import local_host
from vmplace.host.model import Core
from vmplace.units import GIB, MIB

EXTENDED = """\
CPU NODE SOCKET CORE L1d:L1i:L2:L3 ONLINE    MAXMHZ
  0    0      0    0 0:0:0:0          yes 3800.0000
  1    2      1    1 1:1:1:1          yes 3800.0000
  2    0      0    0 0:0:0:0          yes 3800.0000
  3    2      1    1 1:1:1:1          yes 3800.0000
  4    -      -    - 4:4:4             no         -
"""
PARSABLE = """\
# Some words about the format.
# CPU,Core,Socket,Node,,L1d,L1i,L2,L3
0,0,0,0,,0,0,0,0
1,1,1,2,,1,1,1,1
2,0,0,0,,0,0,0,0
3,1,1,2,,1,1,1,1
4,4,,,,4,4,4
"""
PLAIN = """\
Architecture:        x86_64
CPU(s):              5
On-line CPU(s) list: 0-3
Vendor ID:           AuthenticAMD
  Model name:        AMD EPYC
NUMA node0 CPU(s):   0,2
"""
CORES = (Core((0, 2), 0, 0, 0), Core((1, 3), 1, 2, 1))


def read(text):
    return read_data(text.encode(), "host.txt")


@pytest.mark.parametrize(
    "text",
    [
        EXTENDED,
        PARSABLE,
        "\ufeff" + EXTENDED.replace("\n", "\r\n\r\n"),
        f"root@kvm1:~# lscpu -e\n{EXTENDED}root@kvm1:~# ",
        f"$ lscpu -p=cpu,core,socket,node,cache\n{PARSABLE}",
        "\x1b[1m" + EXTENDED.replace("\n", "\x1b[0m\n"),
        f"```\n{EXTENDED.lower()}```",
        EXTENDED.replace(".", ",").replace("yes", "ja").replace("no", "nein"),
        EXTENDED.replace("4:4:4", ":::").rstrip(),
        "L1d:L1i:L2:L3 SOCKET NODE CORE CPU\n0:0:0:0 0 0 0 0\n1:1:1:1 1 2 1 1\n"
        "0:0:0:0 0 0 0 2\n1:1:1:1 1 2 1 3\n4:4:4 - - - 4\n",
    ],
)
def test_forms_of_one_table(text):
    host = read(text)
    assert (host.cores, host.offline, list(host.node)) == (CORES, {4}, [0, 2])
    assert host.huge_page_kib == (2 * MIB, GIB)


@pytest.mark.parametrize("text", [PLAIN + EXTENDED, PARSABLE + PLAIN])
def test_plain_lscpu_beside_the_table_names_the_cpu(text):
    host = read(text)
    assert (host.cores, host.vendor, host.model) == (CORES, "AMD", "AMD EPYC")
    assert not any("architecture" in note for note in host.unknown)


def test_a_row_without_an_l3_does_not_shift_the_columns_after_it():
    host = read("# CPU,Core,,L2,L3,Node\n0,0,,0,0,0\n1,1,,1,1\n")
    assert [(core.l3, core.node) for core in host.cores] == [(0, 0), (None, 1)]


@pytest.mark.parametrize("column", ["L2", "MAXMHZ"])
def test_arm_core_types_reuse_core_numbers(column):
    host = read(f"CPU CORE {column}\n0 0 2800\n1 0 3900\n")
    assert [core.cpus for core in host.cores] == [(0,), (1,)]


def test_siblings_from_caches_alone():
    host = read("CPU L1d:L1i:L2\n0 0:0:0\n1 0:0:0\n")
    assert host.cores == (Core((0, 1), 0, 0),)


def test_an_unlikely_architecture_gets_no_huge_pages():
    assert read("# CPU,Core,Socket,Node\n1,0,0,\n2,1,0,\n").huge_page_kib == ()
    assert read("CPU BOOK SOCKET CORE\n0 0 0 0\n").arch == "s390x"


def test_lost_rows_raise_a_doubt():
    host = read("".join(EXTENDED.splitlines(keepends=True)[:4]))
    assert "check that the table is complete" in host.unknown[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN, Code("wrong-format", "lscpu")),
        ("available: 1 nodes (0)\nnode 0 cpus: 0 1\n", Code("wrong-format", "numactl -H")),
        ("CPU NODE\n0 0\n", "no CORE column"),
        ("0,0,0,0\n1,1,0,0\n", Code("wrong-format")),
        (EXTENDED[:-30], "line 6 has 5 columns"),
        (PARSABLE[: PARSABLE.index(",1\n2,0")], "line 4 has 8 columns"),
        (EXTENDED.replace("  2    0", "  ...\n  2    0"), "line 4 is not a row"),
        (EXTENDED.replace("1    1 1:", "1    - 1:"), "line 3: CPU 1 has no core"),
    ],
)
def test_refusals_name_the_command_to_run(text, message):
    with raising(message) as raised:
        read(text)
    assert "lscpu -e" in raised.value.hint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXTENDED.replace("  1    2", "  1    x"), "line 3 is damaged: NODE is 'x'"),
        (PARSABLE.replace("4,4,,", "#N/A,4,0,0,"), "line 7 is damaged: CPU"),
        (EXTENDED * 2, "CPU 0 more than once"),
        ("CPU CORE\n", "no online CPUs"),
        ("CPU CORE\n" + "0 0\n" * 20000, Code("past-limit")),
    ],
    ids=["word", "spreadsheet error", "twice", "no rows", "too long"],
)
def test_damage_is_named(text, message):
    with raising(message):
        read(text)


@pytest.mark.needs("lscpu")
@pytest.mark.parametrize("options", ["-e", "-p", "-e --output-all", "-p --output-all"])
def test_this_machine_agrees_with_lscpu(options):
    text = subprocess.run(["lscpu", *options.split()], check=True, capture_output=True).stdout
    found = read_data(text, "lscpu").cores
    assert [(c.cpus, c.node) for c in found] == [(c.cpus, c.node) for c in local_host().cores]
