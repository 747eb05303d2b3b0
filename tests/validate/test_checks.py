"""The three checks, the room for twins and the overlap of runs, on made-up observations."""

import json
from dataclasses import replace

import pytest

from tests.support.harness import machine_of
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from vmplace.bench.stream import Timings
from vmplace.errors import DoesNotFitError
from vmplace.formats.codec import dump_document
from vmplace.host.model import Core, Host, Node, Pool
from vmplace.model.placement import Cell, Placement, Topology
from vmplace.runtime.process import Process, Region, Thread
from vmplace.units import GIB, MIB
from vmplace.validate.bandwidth import Method, check_bandwidth, host_seats, measure
from vmplace.validate.placed import check_placement
from vmplace.validate.room import require_room
from vmplace.validate.seen import check_topology
from vmplace.validate.together import Timed, overlapping


def ids(*numbers):
    return frozenset(numbers)


HOST = machine_of(make_host(sockets=1, nodes=2, l3=1, cores=4))  # CPU c's sibling is c + 8
ONLINE = frozenset(range(16))
PLACEMENT = Placement(
    "db",
    pins=(ids(1), ids(9), ids(5), ids(13)),
    cells=(
        Cell(ids(0, 1), GIB, ids(0), page_kib=2 * MIB, distances=(10, 16)),
        Cell(ids(2, 3), GIB, ids(1), page_kib=2 * MIB, distances=(16, 10)),
    ),
    guest_numa=True,
    topology=Topology(dies=2, threads=2),
    emulator=ids(0, 4),
    iothreads={1: ids(4)},
)
NODES = (Node(0, 900 * MIB, distances={1: 16}), Node(1, 990 * MIB, distances={0: 16}))


def guest(cores=(((0, 1), 0, 0, 0), ((2, 3), 0, 1, 1)), nodes=NODES, l3_kib=32 * MIB):
    """Each core is its CPUs, socket, node and L3 group."""
    sizes = dict.fromkeys(range(2), l3_kib)
    return machine_of(Host("guest", tuple(Core(*core) for core in cores), nodes, l3_kib=sizes))


def process(vcpu2=(5,), emulator=(0, 4), iothread=(4,), **cell1):
    def thread(tid, role, index, cpus):
        return Thread(tid, "", role, index, frozenset(cpus), 0, 0)

    def region(cell):
        return Region(0, GIB, {cell: GIB}, 2 * MIB, True, "bind", ids(cell), None, True, cell)

    pins = enumerate([(1,), (9,), vcpu2, (13,)])
    threads = [thread(7, "emulator", None, emulator), thread(8, "iothread", 1, iothread)]
    threads += [thread(10 + i, "vcpu", i, cpus) for i, cpus in pins]
    return Process(7, tuple(threads), (region(0), replace(region(1), **cell1)))


def test_a_process_that_is_as_planned_passes():
    check = check_placement(PLACEMENT, process(), ONLINE)
    assert check.verdict == "pass"
    assert check.details == ("6 threads pinned as planned; 1 GiB on node 0, 1 GiB on node 1",)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"vcpu2": (5, 6)}, "vCPU 2 may run on CPUs 5-6; planned 5"),
        ({"emulator": (1,)}, "the emulator may run on CPUs 1; planned 0,4"),
        ({"iothread": (0,)}, "I/O thread 1 may run on CPUs 0; planned 4"),
        ({"node_kib": {0: 64 * MIB, 1: GIB}}, "cell 1 has 64 MiB on node 0; planned node 1"),
        ({"huge": False, "page_kib": 4}, "cell 1 is on normal pages; planned 2 MiB pages"),
        ({"page_kib": GIB}, "cell 1 is on 1 GiB pages; planned 2 MiB pages"),
    ],
)
def test_each_misplacement_fails(change, fault):
    check = check_placement(PLACEMENT, process(**change), ONLINE)
    assert (check.verdict, check.details) == ("fail", (fault,))


def test_what_cannot_be_seen_or_was_not_planned_is_not_passed():
    unplaced = Placement("db", (ids(),) * 4, (Cell(ids(0, 1, 2, 3), GIB, page_kib=0),))
    for placement, seen in [
        (PLACEMENT, replace(process(), regions=())),
        (PLACEMENT, replace(process(), threads=process().threads[:2])),
        (unplaced, process()),
    ]:
        assert check_placement(placement, seen, ONLINE).verdict == "not judged"


@pytest.mark.parametrize(
    ("seen", "fault"),
    [
        (guest([((0, 1), 0, 0, 0)]), "the guest has 2 CPUs online; planned 4"),
        (
            guest([((0, 1), 0, 0, 0), ((2,), 0, 1, 1), ((3,), 0, 1, 1)]),
            "cores hold vCPUs [2] [3]; planned [2-3]",
        ),
        (guest([((0, 1), 0, 0, 0), ((2, 3), 1, 1, 1)]), "sockets hold vCPUs [0-1] [2-3]"),
        (guest([((0, 1), 0, 0, 0), ((2, 3), 0, 1, 0)]), "L3 groups hold vCPUs [0-3]"),
        (guest([((0, 1), 0, 0, 0), ((2, 3), 0, 0, 1)]), "cells hold vCPUs [0-3]"),
        (
            guest([((0, 1), 0, 0, 0), ((2, 3), 0, 0, 1)], NODES[:1]),
            "the guest has 1 cell; planned 2",
        ),
        (guest(nodes=(NODES[0], Node(1, GIB))), "cell 1 has distances [20, 10]; planned [16, 10]"),
        (guest(nodes=(NODES[0], replace(NODES[1], memory_kib=2 * GIB))), "cell 1 has 2 GiB"),
    ],
)
def test_each_difference_in_topology_fails(seen, fault):
    assert check_topology(PLACEMENT, guest(), HOST).verdict == "pass"
    check = check_topology(PLACEMENT, seen, HOST)
    assert check.verdict == "fail"
    assert [detail[: len(fault)] for detail in check.details] == [fault]


def test_a_cache_that_is_passed_through_must_be_the_host_s():
    through = replace(PLACEMENT, cache_passthrough=True)
    assert check_topology(through, guest(), HOST).verdict == "pass"
    assert "L3 of 16 MiB" in check_topology(through, guest(l3_kib=16 * MIB), HOST).details[0]
    one_group = replace(through, pins=(ids(1), ids(9), ids(2), ids(10)))
    assert "planned [0-3]" in check_topology(one_group, guest(), HOST).details[0]


def test_the_guest_may_number_its_cells_and_cpus_in_its_own_way():
    """Linux puts a cell without CPUs last, and leaves no gap for an unplugged vCPU."""
    cells = (Cell(ids(), 4 * GIB, distances=(10, 30)), Cell(ids(0, 1, 2), GIB, distances=(17, 10)))
    placement = Placement("db", (ids(),) * 3, cells, guest_numa=True, disabled=ids(1))
    nodes = (Node(0, GIB, distances={1: 17}), Node(1, 4 * GIB, distances={0: 30}))
    seen = guest([((0,), 0, 0, 0), ((1,), 2, 0, 1)], nodes)
    assert check_topology(placement, seen, HOST).verdict == "pass"


def test_the_baseline_runs_on_the_vm_s_cpus_and_nodes():
    assert list(map(str, host_seats(PLACEMENT, HOST))) == ["1/0", "9/0", "5/1", "13/1"]
    spread = Placement("db", (ids(),), (Cell(ids(0), GIB, ids(0, 1), "interleave"),))
    assert list(map(str, host_seats(spread, HOST))) == ["0-15/0-1/interleave"]


class Scripted:
    """Answers as a harness would whose Triad took these times, one for each run."""

    name = "a script"

    def __init__(self, machine, log, seconds):
        self.machine, self.log, self.seconds = machine, log, iter(seconds)

    def run(self, arguments):
        if arguments == ["topology"]:
            body = self.machine
        else:
            self.log.append((self, int(arguments[1])))
            step = next(self.seconds)
            passes = [[step * (4 * p + k) for k in range(5)] for p in range(10)]
            body = Timings("", 4, int(arguments[1]), 4, "", 1e-9, 99, passes)
        return 0, json.dumps(
            json.loads(dump_document("harness", 1, body)), separators=",:"
        ).encode()


def test_bandwidth_is_the_median_share_over_alternating_runs():
    log = []
    inside, outside = Scripted(guest(), log, [1, 2, 1]), Scripted(HOST, log, [0.95, 1, 0.92])
    found = measure(PLACEMENT, inside, guest(), outside, Method(repeats=3))
    assert log == [(inside, 256 * MIB * 128), (outside, 256 * MIB * 128)] * 3
    assert vars(found.share) == pytest.approx({"median": 0.92, "low": 0.5, "high": 0.95}, abs=1e-3)

    def verdict(measured, threshold, emulated=False):
        return check_bandwidth(measured, threshold, emulated=emulated).verdict

    assert found.shares == pytest.approx((0.95, 0.5, 0.92), abs=1e-3)
    assert [verdict(found, least) for least in (0.49, 0.9, 0.96)] == ["pass", "not judged", "fail"]
    assert verdict(found, 0.01, emulated=True) == verdict(found, 1, emulated=True) == "not judged"
    for side in ("guest", "host"):
        wrong = replace(found, **{side: replace(getattr(found, side), checked=False)})
        assert verdict(wrong, 0.01) == verdict(wrong, 0.01, emulated=True) == "fail"


def judged(shares, **emulation):
    inside, outside = Scripted(guest(), [], [1] * len(shares)), Scripted(HOST, [], list(shares))
    found = measure(PLACEMENT, inside, guest(), outside, Method(repeats=len(shares)))
    return check_bandwidth(found, 0.9, **{"emulated": False} | emulation)


@pytest.mark.parametrize(
    ("shares", "verdict"),
    [
        ([0.97], "pass"),
        ([0.97, 0.99, 1.04, 0.96, 0.98], "pass"),
        ([0.89, 0.91, 0.92, 0.88, 0.93], "pass"),  # close to the threshold, but steady
        ([0.89, 0.91, 0.87, 0.88, 0.93], "fail"),
        ([0.3, 0.8, 0.5, 0.6, 0.4], "fail"),  # unsteady, but every repeat says so
        ([0.92, 1.2, 1.1, 0.95, 1.3], "pass"),
        ([0.6, 1.2, 0.95, 0.8, 1.1], "not judged"),
        ([0.6, 1.2, 0.85, 0.8, 1.1], "not judged"),
        ([1.41, 1.4, 1.42, 1.39, 1.41], "not judged"),
        ([0.5, *[0.97] * 6], "not judged"),
        ([0.5, *[0.97] * 7], "pass"),  # more repeats outweigh a disturbed one
        ([0.5, 0.5, *[0.97] * 8], "not judged"),
        ([1.1, 1.1, *[0.6] * 9], "fail"),
    ],
)
def test_noisy_figures_get_no_verdict(shares, verdict):
    check = judged(shares)
    assert check.verdict == verdict
    assert ("too noisy" in check.details[0]) == (verdict == "not judged")


@pytest.mark.parametrize("share", [0.5, 0.97, 1.41])
def test_an_emulated_host_gets_no_verdict_even_for_a_kvm_guest(share):
    check = judged([share] * 3, host_emulated=True)
    assert check.verdict == "not judged"
    assert "the host itself is emulated" in check.details[0]


def test_twins_must_fit_in_the_pages_that_running_vms_have_left():
    def host(*free):
        pools = [(Pool(2 * MIB, 2048, count),) for count in free]
        nodes = (replace(node, pools=pool) for node, pool in zip(HOST.nodes, pools, strict=True))
        return replace(HOST, nodes=tuple(nodes))

    require_room([PLACEMENT], host(512, 512))
    with pytest.raises(DoesNotFitError, match="1 GiB of 2 MiB pages on node 1, where 1022 MiB"):
        require_room([PLACEMENT], host(2048, 511))
    unbound = Placement("web", (ids(),), (Cell(ids(0), GIB, page_kib=0),))
    require_room([PLACEMENT, unbound], host(1024, 512))
    with raising(Code("does-not-fit", "3 GiB", "2 MiB", "0-1")):
        require_room([PLACEMENT, unbound], host(1023, 512))


def timed(first, count, earliest, latest):
    passes = tuple(tuple(first + p + k / 4 for k in range(5)) for p in range(count))
    return Timed(Timings("", 1, 1, 4, "", 0, first + count, passes), earliest, latest)


def test_only_passes_that_certainly_overlap_count():
    early, late = overlapping([timed(0, 10, 100, 100), timed(3, 10, 100, 100.5)])
    assert [row[0] for row in early.passes[1:]] == [4, 5, 6, 7, 8, 9]
    assert [row[0] for row in late.passes[1:]] == [4, 5, 6, 7, 8]
    assert overlapping([timed(0, 10, 100, 100), timed(0, 10, 108, 108)]) is None
