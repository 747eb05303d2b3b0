"""Every format against the same hosts, and files that describe no host."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.host.dumps import capabilities_xml, lscpu_text, sysfs_files, tar_bytes, write_folder
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from vmplace.errors import InputError
from vmplace.host.bundled import NAMES
from vmplace.host.detect import read_data
from vmplace.host.load import load_host
from vmplace.host.model import Core, Host, Node
from vmplace.host.snapshot import check_host, dump_snapshot, summary
from vmplace.limits import MAX_FILE_BYTES
from vmplace.units import GIB, MIB

WRITERS = {
    "sysfs": lambda host: tar_bytes(sysfs_files(host)),
    "sysfs masks": lambda host: tar_bytes(sysfs_files(host, masks=True)),
    "capabilities": lambda host: capabilities_xml(host).encode(),
    "lscpu": lambda host: lscpu_text(host).encode(),
    "snapshot": lambda host: dump_snapshot(host).encode(),
}
SMALL = make_host(sockets=2, nodes=1, l3=1, cores=2)


@st.composite
def irregular_hosts(draw):
    """Sparse ids in any order, with sockets, nodes and L3 groups that need not nest."""
    cpus = draw(st.lists(st.integers(0, 99), min_size=1, max_size=12, unique=True))
    node_ids = sorted(draw(st.sets(st.integers(0, 255), min_size=1, max_size=3)))
    siblings = {}
    for cpu in sorted(cpus):
        siblings.setdefault(draw(st.integers(0, 7)), []).append(cpu)
    groups = {}
    cores = tuple(
        Core(
            tuple(threads),
            socket=draw(st.sampled_from([0, 36, 8442])),
            node=draw(st.sampled_from(node_ids)),
            l3=groups.setdefault(draw(st.integers(0, 2)), len(groups)),
        )
        for threads in siblings.values()
    )
    nodes = tuple(
        Node(a, GIB + a, distances={b: 10 if a == b else 11 + b % 50 for b in node_ids})
        for a in node_ids
    )
    return Host("x", cores, nodes, l3_kib={i: (i + 1) * MIB for i in groups.values()})


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=30)
@given(irregular_hosts())
def test_every_format_gives_back_the_host(form, host):
    found = read_data(WRITERS[form](host), "x")
    assert found.cores == host.cores
    if form != "lscpu":
        assert (found.nodes, found.l3_kib) == (host.nodes, host.l3_kib)


@pytest.mark.parametrize("form", ["capabilities", "lscpu", "snapshot"])
def test_8192_cpus(form):
    host = make_host(sockets=16, nodes=4, l3=8, cores=8)
    assert read_data(WRITERS[form](host), "x").cores == host.cores


@pytest.mark.parametrize("form", ["capabilities", "snapshot"])
def test_a_cut_file_is_refused(form):
    data = WRITERS[form](SMALL).rstrip()
    for size in range(0, len(data), 13):
        with pytest.raises(InputError):
            read_data(data[:size], "x")


@pytest.mark.parametrize("form", ["capabilities", "snapshot", "lscpu"])
@pytest.mark.parametrize(
    "frame", ["\ufeff{}", "\n\n{}\n\n", "[root@kvm1 ~]# cat host\n{}[root@kvm1 ~]# "]
)
def test_text_as_people_save_it(form, frame):
    text = frame.format(WRITERS[form](SMALL).decode()).replace("\n", "\r\n")
    if form == "snapshot" and "root" in frame:
        with pytest.raises(InputError, match="not valid JSON"):
            read_data(text.encode(), "x")
    else:
        assert read_data(text.encode(), "x").cores == SMALL.cores


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (b"vms: [{name: db}]\n", Code("wrong-format")),
        (b"\x7fELF\x02\x01\x01\0\0\0\xff", Code("wrong-format")),
        (b"\x28\xb5\x2f\xfd....", Code("wrong-format", "zstd")),
        ("CPU CORE\n0 0\n".encode("utf-16"), "not UTF-8"),
        (b"<domain/>", "holds <domain>"),
        (b'{"lscpu": []}', Code("wrong-format")),
        (b'{"a":' * 10**5, "not valid JSON"),
        (b'<!DOCTYPE a [<!ENTITY e "x">]>\n<capabilities>&e;</capabilities>', "entities"),
        (b"<capabilities>" + b"<a>" * 10**4, "not well-formed"),
    ],
    ids=range(11),
)
def test_foreign_files(data, message):
    with raising(message):
        read_data(data, "x")


def test_an_oversized_file(tmp_path):
    with (tmp_path / "big").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with raising(Code("past-limit")):
        load_host(str(tmp_path / "big"))


def test_a_named_pipe_in_a_folder_does_not_hang(tmp_path):
    write_folder(tmp_path, sysfs_files(SMALL) | {"proc/version": ""})
    os.mkfifo(tmp_path / "proc/cpuinfo")
    assert load_host(str(tmp_path)).cores == SMALL.cores


def test_a_mistyped_name():
    with raising(Code("not-found")) as raised:
        load_host("epyc7601")
    assert "epyc-7601" in raised.value.hint


@pytest.mark.parametrize("name", NAMES)
def test_bundled_hosts_are_consistent(name):
    host = load_host(name.upper())
    check_host(host, name)
    assert host.cpus == set(range(len(host.cpus)))


def test_the_reference_host():
    host, regular = load_host("epyc-7601"), make_host()
    assert summary(host) == {"cpus": 128, "cores": 64, "sockets": 2, "nodes": 8, "l3": 16}
    assert host.cores == regular.cores
    assert [node.distances for node in host.nodes] == [node.distances for node in regular.nodes]
    assert [node.memory_kib for node in host.nodes] == [32668 * MIB] + [32767 * MIB] * 7
    assert host.huge_page_kib == (2 * MIB, GIB)


def test_the_uneven_bundled_hosts():
    assert load_host("ryzen-7950x3d").l3_kib == {0: 96 * MIB, 1: 32 * MIB}
    assert load_host("core-i9-13900k").cores[7:9] == (
        Core((14, 15), 0, 0, 0),
        Core((16,), 0, 0, 0, "slow"),
    )
    assert {core.node for core in load_host("xeon-8480").cores if core.l3 == 0} == {0, 1, 2, 3}
