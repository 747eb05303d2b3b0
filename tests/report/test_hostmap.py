from dataclasses import replace

import pytest
from click import style, unstyle

from tests.support.hosts import make_host
from vmplace.host.bundled import NAMES
from vmplace.host.load import load_host
from vmplace.host.model import Core, Device, Host, Node, Pool
from vmplace.report.hostlayout import OVERLAP, Occupancy
from vmplace.report.hostmap import draw_host
from vmplace.report.hosttable import host_table
from vmplace.units import GIB, MIB

SMALL = make_host(sockets=1, nodes=1, l3=1, cores=4, gib=10, isolated=frozenset({3}))
HUGE = make_host(sockets=8, nodes=4, l3=4, cores=8)


def test_a_small_host_shows_every_cpu_and_its_owner():
    owners = {0: "host", 4: "host", 1: "db", 5: "db", 2: "db", 6: "web"}
    held = Occupancy(owners, {0: {"host": GIB, "db": 4 * GIB}})
    assert unstyle(draw_host(SMALL, held)).splitlines() == [
        "╭─ socket 0 ───────────────────╮",
        "│            ┌ L3 #0, 32 MiB ┐ │",
        "│ node 0     │  0  1  2 *3   │ │",
        "│ 10 GiB     │  4  5  6  7   │ │",
        "│ █████░░░░░ │  #  A  +  ·   │ │",
        "│            └───────────────┘ │",
        "╰──────────────────────────────╯",
        "a column is a core   * isolated   · free   + two owners   A db   # host",
    ]


def test_the_legend_names_only_those_who_own_something():
    assert unstyle(draw_host(SMALL, Occupancy({1: "db"}))).endswith("· free   A db")


def test_a_large_host_takes_a_mark_for_a_core_and_a_line_for_a_node():
    *lines, _legend = unstyle(draw_host(HUGE)).splitlines()
    assert "".join(lines).count("■") == 1024
    assert len(lines) == 32 + 8 + 1


@pytest.mark.parametrize(
    "host",
    [*map(load_host, NAMES), HUGE, make_host(1, 1, 1, 1, 1), make_host(2, 1, 1, 512, 2)],
    ids=lambda host: f"{host.name}-{len(host.cpus)}",
)
def test_every_drawing_fits_80_columns_and_has_straight_edges(host):
    owners = {cpu: f"vm{i // 5}" for i, core in enumerate(host.cores) for cpu in core.cpus}
    devices = {device.address: ["n" * 64] * 2 for device in host.devices[::2]}
    held = Occupancy(owners, {0: {"vm0": 900 * GIB}}, devices, {0: 900 * GIB})
    for text in (host_table(host), draw_host(host, held)):
        lines = unstyle(text).splitlines()
        assert max(map(len, lines)) <= 80
        assert len({len(line) for line in lines if line.startswith(tuple("╭├│╰"))}) == 1


def test_only_a_fault_is_red_and_it_has_a_mark_too():
    red = style("", fg="red", reset=False)
    healthy = {cpu: f"vm{cpu}" for cpu in range(8)}
    assert red not in draw_host(SMALL, Occupancy(healthy, {0: {"vm0": 11 * GIB}}))  # not bound
    for held in (Occupancy({1: OVERLAP}), Occupancy(healthy, bound_kib={0: 11 * GIB})):
        assert red in draw_host(SMALL, held) and "!" in unstyle(draw_host(SMALL, held))


def test_parts_that_do_not_nest():
    cores = (Core((0,), 0, 0, 0), Core((1,), 1, 0, 1), Core((2,), 1, 4, 1), Core((3,), 2, None))
    nodes = (Node(0, None), Node(4, 0), Node(7, GIB))
    text = unstyle(draw_host(Host("odd", cores, nodes, l3_kib={0: None, 1: MIB})))
    order = [
        "sockets 0-1",
        "socket 1, L3 #1, 1 MiB",
        "no memory",
        "no node",
        "memory only",
        "node 7",
    ]
    assert sorted(order, key=text.index) == order
    assert text.count("L3 #1") == 2


def test_the_table_adds_pools_distances_and_devices():
    host = make_host(sockets=2, nodes=2, l3=1, cores=1, offline=frozenset({8, 9}))
    nics = tuple(Device(f"0000:41:00.{i}", 1, "0200", ("eth0",) * (i == 5)) for i in range(6))
    host = replace(
        host,
        nodes=(replace(host.nodes[0], pools=(Pool(GIB, 8, 2),)), *host.nodes[1:]),
        devices=(Device("0000:00:00.0", 0, "0600"), *nics, Device("0000:c1:00.0", None, "0302")),
    )
    lines = [" ".join(line.split()) for line in host_table(host).splitlines()]
    assert {"siblings n, n+4", "offline 8-9", "0 0,4 8 x 1G (2 free) 16: 1 32: 2-3"} <= set(lines)
    assert lines[-8:] == [
        "node device PCI address",
        *(f"1 network 0000:41:00.{function}" for function in range(5)),
        "1 network 0000:41:00.5 eth0",
        "? GPU 0000:c1:00.0",
    ]
