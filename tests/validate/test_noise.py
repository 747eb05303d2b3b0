"""The noise check's verdicts, its load and its report, and the baseline's way past a fence."""

import os
import signal
import subprocess
from dataclasses import replace

import pytest
from lxml import html

from tests.support.harness import machine_of
from tests.support.hosts import make_host
from vmplace.bench.build import find_harness
from vmplace.bench.noise import Spin
from vmplace.errors import InUseError, NotOnHostError
from vmplace.host.model import Fence
from vmplace.idset import parse_ids
from vmplace.model.placement import Cell, Placement
from vmplace.report.validation import histogram
from vmplace.runtime.intruders import InterruptRate, Intruder, Intrusion
from vmplace.runtime.process import Process, Thread
from vmplace.validate.bandwidth import baseline_seats
from vmplace.validate.fenced import VcpuCgroups, require_unfenced, vcpu_cgroups
from vmplace.validate.noise import NoiseMethod, Target, check_noise, load_cpus, pointless
from vmplace.validate.placed import check_placement
from vmplace.validate.results import Phase
from vmplace.validate.visit import visit

HOST = machine_of(make_host(sockets=2, nodes=1, l3=1, cores=8, threads=2))  # n and n+16 are a core
GUEST = machine_of(make_host(sockets=1, nodes=1, l3=1, cores=3, threads=1))
CORE = parse_ids("9,25")


def placement(*pins, **more):
    cell = Cell(frozenset(range(len(pins))), 1024)
    return Placement("db", tuple(map(parse_ids, pins)), (cell,), **more)


DB = Target(placement("9", "25"), None, GUEST, ())
REALTIME = replace(DB, placement=placement("9", "25", realtime_vcpus=frozenset({1})))


def phase(*tasks, longest=10, complete=True, counts=None):
    spin = Spin(1, 1e6, longest, longest, 0, counts or {}, ())
    intruders = tuple(Intruder(kind, "culprit", 7, CORE, load) for kind, load in tasks)
    interrupts = (InterruptRate(30, "nvme0q3", CORE, 500),)
    return Phase("idle", frozenset(), {0: spin}, Intrusion(CORE, intruders, interrupts, complete))


@pytest.mark.parametrize(
    ("target", "found", "on_hardware", "elsewhere"),
    [
        (DB, phase(), "pass", "pass"),
        (DB, phase(("process", 1e-6)), "fail", "fail"),
        (DB, phase(("guest", 0.5)), "fail", "fail"),
        (DB, phase(("kernel thread", 0.2)), "fail", "fail"),
        (DB, phase(("kernel thread", 0.001), ("kernel worker", 0.2)), "pass", "pass"),
        (DB, phase(longest=41), "pass", "pass"),
        (DB, phase(longest=1001), "fail", "pass"),
        (REALTIME, phase(longest=40), "pass", "pass"),
        (REALTIME, phase(longest=41), "fail", "pass"),
        (DB, phase(complete=False), "not judged", "not judged"),
        (DB, phase(("process", 0.1), complete=False), "fail", "fail"),
    ],
)
def test_tasks_are_judged_everywhere_and_gaps_on_hardware(target, found, on_hardware, elsewhere):
    for phases in ([found, phase()], [phase(), found]):
        for real, verdict in ((True, on_hardware), (False, elsewhere)):
            check = check_noise(
                phases, NoiseMethod().limit_us(target.placement), real_hardware=real
            )
            assert check.verdict == verdict
        assert ("culprit" in check.details[0]) == (elsewhere == "fail")


def test_the_limit_can_be_set():
    assert NoiseMethod(max_gap_us=5).limit_us(REALTIME.placement) == 5


def test_a_twin_is_not_judged_beside_its_own_original():
    def guest(name, cpu):
        return replace(placement(cpu), name=name)

    assert pointless(DB, [guest("db", "9")])
    assert not pointless(DB, [guest("db", "10"), guest("web", "9")])


def test_only_dedicated_vcpus_spin_under_the_numbers_that_the_guest_gives_them():
    mixed = placement("0-3", "8", "9", "25", disabled=frozenset({1}))
    seats = replace(DB, placement=mixed).seats
    assert {vcpu: str(seat) for vcpu, seat in seats.items()} == {2: "1", 3: "2"}
    shared = replace(DB, placement=placement("0-3", "0-3"))
    assert pointless(shared, [])


def test_the_load_goes_where_the_host_may_and_spares_other_guests():
    everywhere, others = parse_ids("0-31"), [placement("10", "11"), placement("12-13", "12-13")]
    near = parse_ids("8,14-15,24,28-31")
    assert load_cpus(HOST, everywhere, CORE, others) == CORE | near
    assert load_cpus(HOST, everywhere - CORE, CORE, others) == near
    assert load_cpus(HOST, parse_ids("0,10,26"), CORE, others) == {0}


def test_the_histogram_shows_one_long_gap_beside_many_short_ones():
    bars = histogram([phase(counts={1: 9999, 1000: 0}), phase(counts={1: 99, 1000: 1})])
    assert bars == {1: [(9999, 100), (99, 50)], 1000: [(0, 0), (1, 7.5)]}


def test_the_vcpus_cgroups_are_found_with_the_room_under_their_limit(tmp_path):
    scope = "machine.slice/machine-qemu\\x2d1\\x2ddb.scope"
    files = {
        f"sys/fs/cgroup/{scope}/memory.max": "max",
        f"sys/fs/cgroup/{scope}/libvirt/memory.max": str(2**30),
        f"sys/fs/cgroup/{scope}/libvirt/memory.current": str(2**29),
        f"sys/fs/cgroup/{scope}/libvirt/vcpu1/cgroup.type": "threaded",
        "proc/9/task/10/cgroup": f"0::/{scope}/libvirt/vcpu1",
        "proc/9/task/10/stat": "10 (CPU 1/KVM)" + " 0" * 40,
        "proc/9/task/10/status": "",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    folder = f"{tmp_path}/sys/fs/cgroup/{scope}/libvirt/vcpu1"
    assert vcpu_cgroups(9, tmp_path) == VcpuCgroups({1: folder}, 2**19)
    (tmp_path / "proc/9/task/10/cgroup").write_text("3:cpuset:/machine\n0::/")
    assert vcpu_cgroups(9, tmp_path) == VcpuCgroups()


def test_the_baseline_joins_the_vcpus_cgroups_only_where_it_has_to(monkeypatch):
    fenced = replace(HOST, cpus=tuple(replace(c, usable=c.id not in CORE) for c in HOST.cpus))
    cgroups = {100: VcpuCgroups({0: "/vcpu0", 1: "/vcpu1"}, 6000), 200: VcpuCgroups()}
    monkeypatch.setattr("vmplace.validate.bandwidth.can_join", lambda: True)
    monkeypatch.setattr("vmplace.validate.bandwidth.vcpu_cgroups", cgroups.get)
    seats, room = baseline_seats(DB.placement, fenced, 100)
    assert (list(map(str, seats)), room) == (["9@/vcpu0", "25@/vcpu1"], 1000)
    assert list(map(str, baseline_seats(DB.placement, HOST, 100)[0])) == ["9", "25"]
    for pid in (200, None):
        with pytest.raises(NotOnHostError):
            baseline_seats(DB.placement, fenced, pid)


def test_a_twin_inside_a_running_guest_s_fence_is_refused():
    online, fences = parse_ids("0-31"), [Fence("web", CORE, "isolated", closed=CORE)]
    require_unfenced(placement("8-9", "10"), online, fences)
    with pytest.raises(InUseError) as error:
        require_unfenced(placement("9", "10"), online, fences)
    assert error.value.subjects == ("db", "web")


@pytest.mark.parametrize(
    ("affinity", "fenced", "fails"),
    [("8", "9", False), ("8", "", True), ("9", "9", True), ("8,10", "9", True)],
)
def test_a_thread_may_lack_only_the_fenced_cpus_of_its_pin(affinity, fenced, fails):
    process = Process(1, (Thread(2, "", "vcpu", 0, parse_ids(affinity), 8, 0.0),), ())
    check = check_placement(placement("8-9"), process, parse_ids("0-31"), parse_ids(fenced))
    assert (check.verdict == "fail") == fails


def test_a_spin_that_is_interrupted_does_not_go_on_in_the_guest():
    def shell(script, data):
        done = subprocess.run(["sh", "-c", script], input=data, capture_output=True)
        return done.returncode, done.stdout

    with visit("this machine", shell, [find_harness().read_bytes()], print) as guest:
        spin = subprocess.Popen(
            [guest.path, "noise", "20000", "0", str(min(os.sched_getaffinity(0)))]
        )
    assert spin.wait() == -signal.SIGTERM


@pytest.mark.libvirt
def test_a_twin_on_a_host_with_no_fence_fails_and_the_page_names_the_load(validate):
    if not os.sched_getaffinity(1) >= os.sched_getaffinity(0):
        pytest.skip("this host keeps its own tasks off some CPUs")
    one = ("--vms", 1, "--vcpus", 1, "--memory", "256M", "--hugepages", "none")
    options = ("--hypervisor", "qemu", "--noise-time", 1, "--format", "html", "--full")
    page = html.fromstring(validate(*one, *options, status=1).stdout)
    assert page.xpath("//tr[th='noise']/td[1]/text()") == ["fail"]
    assert (
        page.xpath("//table[@class='intruders']/tr[td='vmplace-load']/td[1]/text()")[-1] == "loaded"
    )
    assert any(map(int, page.xpath("//div[@class='column idle']/span/text()")))
