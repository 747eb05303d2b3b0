import pytest

from tests.support.capabilities import XML, read
from tests.support.said import Code, raising
from vmplace.host.model import Core, Node, Pool
from vmplace.units import GIB, MIB


def with_cpus(*cells):
    inside = "".join(f"<cell id='{i}'><cpus>{cpus}</cpus></cell>" for i, cpus in enumerate(cells))
    return read(
        f"<capabilities><host><topology><cells>{inside}</cells></topology></host></capabilities>"
    )


def test_a_whole_host():
    host = read(XML)
    assert host.cores == (Core((0, 8), 56, 16, 0), Core((1,), 56, 16, 0))
    assert host.nodes == (Node(3, MIB), Node(16, 8 * GIB, (Pool(2 * MIB, 5),), {3: 40, 16: 10}))
    assert (host.l3_kib, host.huge_page_kib) == ({0: 32 * MIB}, (2 * MIB,))
    assert (host.arch, host.vendor, host.hypervisor) == ("aarch64", "ARM", "qemu")


def test_64k_is_a_huge_page_beside_a_smaller_base_page():
    assert read(XML.replace("<vendor>", "<pages size='4'/><vendor>")).huge_page_kib == (64, 2 * MIB)


def test_core_ids_serve_where_siblings_are_not_listed():
    host = with_cpus("".join(f"<cpu id='{i}' socket_id='0' core_id='{i % 2}'/>" for i in range(4)))
    assert [core.cpus for core in host.cores] == [(0, 2), (1, 3)]


def test_old_xen_lists_only_ids():
    host = with_cpus("<cpu id='0'/><cpu id='1'/>", "<cpu id='2'/>")
    assert host.cores == (Core((0,), 0, 0), Core((1,), 0, 0), Core((2,), 1, 1))
    assert "assuming no SMT" in host.unknown[0]


def test_a_cpu_in_two_cells_counts_in_the_first():
    host = with_cpus(*["<cpu id='0' siblings='0'/>"] * 2)
    assert list(host.node_cores) == [0]
    assert host.unknown[0] == Code("cpus-in-several-nodes")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<memory unit='GiB'>8", "<memory unit='GiB'>lots", Code("malformed", "7", "<memory>")),
        ("unit='GiB'>8", "unit='pages'>8", "line 7 has the unknown unit"),
        ("siblings='1,9'", "siblings='9-1'", Code("bad-value", "14")),
        ("<cpu id='1' ", "<cpu ", Code("malformed", "<cpu>")),
        ("<cpu id='1' ", "<cpu id='16384' ", Code("past-limit")),
        ("<cell id='3'>", "<cell id='16'>", "nodes are not listed once each"),
        ("cells", "rooms", "no NUMA cells"),
    ],
)
def test_damage_is_named(old, new, message):
    with raising(message):
        read(XML.replace(old, new))
