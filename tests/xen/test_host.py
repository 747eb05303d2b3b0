"""Reading a Xen host, from answers in the form in which a real one gave them."""

import json
import os
from types import SimpleNamespace

import pytest

from tests.host.dumps import write_folder
from tests.support.hostconfigs import ODD_NAME, XEN
from tests.xen.reported import FREE_KIB, TOTAL_KIB, capabilities, pool, reported, xen_host
from vmplace.errors import InputError
from vmplace.host.hook import CPUPOOLS
from vmplace.host.hook import LIBXL_HOOK as HOOK
from vmplace.host.load import load_host
from vmplace.host.model import XenCpupool, XenState
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.host.tree import Dump, Folder
from vmplace.host.xen import dma_zone_kib, without_holes
from vmplace.hypervisor.xen import ask_xen, with_cpupools
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB, MIB

LONG = "a-name-that-fills-its-column-2"
XL = {
    "cpupool-list -c": f"""Name               CPU list
Pool-0             0,1,2,3,4,7
vmplace-node1      5,6,21,22
{LONG}8,9
{"empty one":19}""",
    "cpupool-list": f"""Name               CPUs   Sched     Active   Domain count
Pool-0               6   credit2       y          2
vmplace-node1        4   credit2       y          1
{LONG}  2   credit2       y          0
empty one            0   credit2       y          0""",
    "list -c": """Name                                        ID   Mem VCPUs\tState\tTime(s) Cpupool
Domain-0                                     0  2048     2     r-----     936.3          Pool-0
my db 2                                     12   256     2     -b----       6.1          Pool-0
web1                                         3   256     2     ------       0.0   vmplace-node1""",
}


def sizes(host):
    return [node.memory_kib / GIB for node in host.nodes]


@pytest.mark.parametrize(
    ("spans", "total", "real", "dma"),
    [
        ((6, 4), 8, [4, 4], {0: 2 * GIB}),
        ((65, 64), 128, [64, 64], {0: 3 * GIB}),
        ((34, 64, 0), 96, [32, 64, 0], {0: 2 * GIB}),
        ((3, 2), 4, [2, 2], {0: GIB}),
        ((18,), 16, [16], {}),
        ((516, 524, 512), 1536, [512, 512, 512], {0: 0}),  # AMD's hole below 1 TiB
    ],
)
def test_the_nodes_add_up_to_the_real_memory(spans, total, real, dma):
    host = without_holes(reported(*spans), total * GIB)
    assert sizes(host) == real
    assert dma_zone_kib(reported(*spans), host) == dma


def test_what_xen_itself_printed():
    """It logged "System RAM: 8191MB" and "DMA width 31 bits"."""
    host = xen_host()
    assert sum(node.memory_kib for node in host.nodes) == TOTAL_KIB
    assert host.xen.dma_zone_kib == {0: 2**31 // 1024 - MIB}


@pytest.mark.parametrize(
    ("spans", "real", "note"),
    [((6, 4), [4, 4], "assuming 2 GiB"), ((34, 64), [34, 64], "up to 4 GiB less")],
)
def test_capabilities_alone_get_a_guess_and_a_note(tmp_path, spans, real, note):
    (tmp_path / "caps.xml").write_text(capabilities(*spans))
    host = load_host(str(tmp_path / "caps.xml"))
    assert sizes(host) == real
    assert note in host.unknown[-1]


def remote(limit_kib, dom0_kib, guest_kib):
    """A remote connection that answers as libvirt's Xen driver did, with two guests added."""

    def domain(name, number, most, now):
        return SimpleNamespace(
            name=lambda: name, ID=lambda: number, info=lambda: [1, most, now, 2, 0]
        )

    raw = SimpleNamespace(
        getInfo=lambda: ["x86_64", 8191, 12, 2596, 2, 1, 6, 1],
        getCellsFreeMemory=lambda first, count: [FREE_KIB[first + i] * 1024 for i in range(count)],
        listAllDomains=lambda: [
            domain("Domain-0", 0, limit_kib, dom0_kib),
            domain("db", 4, guest_kib, guest_kib),
            domain("off", -1, 4 * GIB, 4 * GIB),
        ],
    )
    return SimpleNamespace(raw=raw, local=False)


def test_a_remote_connection_gives_all_but_the_cpupools():
    host = ask_xen(remote(2 * GIB, 2 * GIB, GIB), reported(6, 4))
    assert (host.nodes, host.xen) == (xen_host().nodes, xen_host(running=("db",)).xen)
    assert "assuming that it has none" in host.unknown[-1]


@pytest.mark.parametrize(
    ("limit", "dom0", "guest", "balloons"),
    [(8, 7, 0.5, True), (8, 3.5, 4, True), (8, 2, 1, False), (2, 2, 5.75, False)],
)
def test_dom0_balloons_if_it_has_no_limit_and_leaves_nothing_free(limit, dom0, guest, balloons):
    connection = remote(*(int(gib * GIB) for gib in (limit, dom0, guest)))
    assert ask_xen(connection, reported(6, 4)).xen.dom0_balloons is balloons


@pytest.fixture
def cpupools(tmp_path, monkeypatch):
    def read(files, status=0):
        write_folder(tmp_path, XL)
        (tmp_path / "xl").write_text(f'#!/bin/sh\ncat "{tmp_path}/$*"\nexit {status}\n')
        (tmp_path / "xl").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        return with_cpupools(XenState(FREE_KIB), Dump(Folder(write_folder(tmp_path, files))))

    return read


def test_cpupools_with_their_guests_and_vmplaces_hook(cpupools):
    state = cpupools({path: host_config(XEN).files[path] for path in (HOOK, CPUPOOLS)})
    hook = {"takes": ("web1", ODD_NAME), "takes_by_pins": True}
    assert state.cpupools == (
        pool("Pool-0", "0-4,7", domains=("my db 2",)),
        pool("vmplace-node1", "5-6,21-22", domains=("web1",), **hook),
        pool(LONG, "8-9"),
        XenCpupool("empty one", frozenset()),
    )
    assert not state.other_hook


def test_an_earlier_releases_hook_counts_as_the_operators_own(cpupools):
    hook = "case $1 in\n    web1 | web2) pool=vmplace-node1 cpu=5 ;;\n    *) exit 0 ;;\nesac"
    state = cpupools({HOOK: f"{hook}\nxl cpupool-migrate $1 $pool"})
    assert state.other_hook and not state.cpupools[1].hooked


def test_the_operators_own_hook_is_noticed(cpupools):
    assert cpupools({"etc/libvirt/hooks/libxl": "xl cpupool-migrate $1 rt"}).other_hook


def test_cpupools_stay_unknown_where_xl_fails(cpupools):
    assert cpupools({}, status=1).cpupools == ()


def test_a_snapshot_keeps_it_all_and_probe_shows_it(vmplace, tmp_path):
    host = xen_host(pool("Pool-0", "0-7"), pool("own", "8-9", takes=("a",)), running=("a",))
    assert read_snapshot(dump_snapshot(host).encode(), "x") == host
    (tmp_path / "host.json").write_text(dump_snapshot(host))
    shown = vmplace("probe", "--host", tmp_path / "host.json").stdout
    assert "Pool-0 (0-7), own (8-9)" in shown
    assert "2.6 GiB on node 0" in shown


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        ({"free_kib": {"7": 1}}, "node that is not listed"),
        ({"dom0_kib": -1}, "impossible amount"),
        ({"cpupools": [{"name": "a", "cpus": "0-1"}, {"name": "b", "cpus": "1"}]}, "two cpupools"),
    ],
)
def test_a_damaged_snapshot_is_refused(damage, says):
    document = json.loads(dump_snapshot(xen_host()))
    document["xen"] |= damage
    with pytest.raises(InputError, match=says):
        read_snapshot(json.dumps(document).encode(), "x")
