"""Which CPUs are fenced, and what is written for that. Core c has CPUs c and c+32."""

import errno
import os
import subprocess
from dataclasses import replace

import pytest

from tests.audit.domains import HOST, cores, hostdev, pool_xml, vm, xml
from tests.support.machinefiles import SLICES, placed
from tests.support.said import Code
from vmplace.capacity.fences import wanted_fences
from vmplace.enforce import acting
from vmplace.enforce.decide import decide
from vmplace.enforce.reading import read_kernel
from vmplace.enforce.values import Affinity, Kernel
from vmplace.host.cgroups import ROOT
from vmplace.host.tree import Dump, Folder
from vmplace.idset import format_ids, kernel_mask, parse_ids
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Reserve, SetAside
from vmplace.model.state import HostState

REST = "0,2-32,34-63"  # beside core 1
FIFO = "<vcpusched vcpus='1' scheduler='fifo' priority='1'/>"


def own(name="db", pins=(1, 33), metadata=None, **parts):
    return xml(name, pins, **{"threads": 1, "extra": placed(**metadata or {}), **parts})


def state_of(*texts, host=HOST, **policy):
    domains = (replace(vm(text), live=vm(text).stored) for text in texts)
    return HostState(host, tuple(domains), HostPolicy(**policy))


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        (own(pins=(1, 33, 2)), "1-2,33-34"),
        (own(pins=(1, 2), metadata={"policy": "one-per-core"}, emulator="33"), "1-2,33-34"),
        (own(emulator="2,34", metadata={"emulator": "core"}), "1-2,33-34"),
        (own(emulator="2,34"), "1,33"),
        (own(pins=(1, 33, 2, 34), vcpu="current='2'"), "1,33"),
        (
            own(
                cputune="<iothreadpin iothread='1' cpuset='3,35'/>",
                extra=placed(iothreads="dedicated") + "<iothreads>1</iothreads>",
            ),
            "1,3,33,35",
        ),
        (own(pins=("1,33", "1,33"), threads=2), "1,33"),
        (own(pins=("8-15", "8-15", 1, 33)), "1,33"),
        (xml("db"), None),
        (pool_xml("db", "1", extra=placed("shared")), None),
    ],
)
def test_a_fence_has_the_cores_that_vmplace_gave_the_guest(text, cpus):
    fence = wanted_fences(state_of(text)).get("db")
    assert (fence and format_ids(fence.cpus)) == cpus


@pytest.mark.parametrize(
    ("other", "cpus"),
    [
        (pool_xml("other", None), "1,33"),
        (pool_xml("other", "0-63", vcpus=64), "1,33"),
        (pool_xml("other", "0-3"), "1,33"),
        (pool_xml("other", "1-2"), "33"),
        (xml("other", (33,), threads=1), "1"),
        (xml("other", cores(5), emulator="1,33"), ""),
        (own("other", (33,)), ""),
    ],
)
def test_a_fence_leaves_out_the_cpus_that_another_running_guest_needs(other, cpus):
    fence = wanted_fences(state_of(own(), other))["db"]
    assert format_ids(fence.cpus) == cpus
    assert list(fence.conflicts) == [Code("fence-pinned", "db", "other")] * (cpus != "1,33")


def test_a_fence_leaves_out_what_the_host_keeps():
    aside = (SetAside("dpdk", frozenset([33])),)
    for code, cpus, state in (
        ("fence-set-aside", "1", state_of(own(), set_aside=aside)),
        ("fence-reserved", "", state_of(own(), reserve=Reserve(cpus=frozenset([1, 33])))),
        ("fence-last-core", "1-31,33-63", state_of(own(pins=cores(*range(32))))),
    ):
        fence = wanted_fences(state)["db"]
        assert (format_ids(fence.cpus), list(fence.conflicts)) == (cpus, [Code(code, "db")])


@pytest.mark.parametrize("machine", [True, False], indirect=True)
def test_all_else_leaves_a_guests_core_while_it_runs(machine, enforce):
    machine.cgroup("user.slice", "0-3")
    machine.run(pool_xml("free", None))
    machine.run(pool_xml("ranged", "0-7"))
    machine.run(own())
    before = machine.everything()
    assert enforce("--check", status=1)["changes"] and machine.everything() == before

    assert enforce()["fenced"] == {"db": "1,33"}
    assert [machine.cpus(name) for name in SLICES] == [REST, REST, "0,2-3"]
    assert (machine.cpus("free/vcpu1"), machine.cpus("ranged/emulator")) == (REST, "0,2-7")
    assert (machine.cpus("db/vcpu0"), machine.cpus("db/emulator")) == ("1", "0,32")
    assert machine.cpus("machine.slice") == ""  # so any guest can start, whatever its pins
    assert enforce("--check")["changes"] == []

    machine.stop("db")
    assert enforce()["fenced"] == {}
    assert [machine.cpus(name) for name in SLICES] == ["", "", "0-3"]
    assert (machine.cpus("free/vcpu1"), machine.cpus("ranged/emulator")) == ("", "0-7")
    assert not (machine.root / "run/vmplace/enforce.json").exists()


def test_fences_follow_repins_and_other_changes(machine, enforce):
    machine.run(own())
    machine.run(pool_xml("ranged", "0-7"))
    enforce()
    machine.run(own(pins=(2, 34)))
    machine.run(pool_xml("ranged", "0,2-7"))  # just what the fence had left of its pin
    machine.cgroup("system.slice", "0-15")
    machine.cgroup("kubepods")
    assert enforce()["fenced"] == {"db": "2,34"}
    assert (machine.cpus("system.slice"), machine.cpus("kubepods")) == (
        "0-1,3-15",
        "0-1,3-33,35-63",
    )
    enforce("--remove")
    assert (machine.cpus("system.slice"), machine.cpus("ranged/vcpu0")) == ("0-15", "0,2-7")


def test_no_cgroup_is_given_the_cpus_of_someone_elses_partition_beside_it(machine, enforce):
    machine.cgroup("dpdk", "8-9")
    machine.write({f"{ROOT}/dpdk/cpuset.cpus.partition": "isolated"})
    machine.run(own())
    enforce()
    assert (machine.cpus("system.slice"), machine.cpus("dpdk")) == ("0,2-7,10-32,34-63", "8-9")
    machine.stop("db")
    enforce()
    assert machine.cpus("system.slice") == "0-7,10-63"
    machine.write({f"{ROOT}/dpdk/cpuset.cpus.partition": "member"})
    enforce()
    assert machine.cpus("system.slice") == ""


def test_a_guest_that_restarts_between_two_runs_keeps_its_fence(machine, enforce):
    machine.run(own())
    enforce()
    machine.stop("db")
    machine.run(own())
    assert enforce()["fenced"] == {"db": "1,33"}


def test_a_fence_counts_only_the_cpus_that_nothing_else_can_use(machine, enforce):
    machine.run(own())
    enforce()
    machine.cgroup("system.slice", "0-7")
    assert enforce("--check", status=1)["fenced"] == {"db": "33"}


def test_a_guest_that_is_still_starting_is_left_alone(machine, enforce):
    machine.run(own())
    events = f"{ROOT}/{machine.scopes['db']}/libvirt/vcpu1/cgroup.events"
    machine.write({events: "populated 0"})
    assert enforce()["codes"] == [("fence-no-cgroups", "db")]
    assert machine.cpus("system.slice") == ""


def test_under_cgroup_v1_it_says_what_it_cannot_do(machine, enforce):
    machine.run(own())
    machine.interrupt(30, "1")
    machine.write({"proc/mounts": "cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0"})
    machine.write({f"proc/{machine.read('run/libvirt/qemu/db.pid')}/cgroup": "3:cpu:/machine"})
    assert enforce()["codes"] == [("fence-cgroup-v1", "db")]
    assert machine.affinity(30) == REST


@pytest.mark.parametrize(
    ("uri", "code"),
    [("qemu:///session", "enforce-not-system"), ("xen:///system", "enforce-xen")],
)
def test_other_drivers_are_told_apart_and_nothing_is_touched(machine, enforce, uri, code):
    machine.run(own())
    before = machine.everything()
    assert enforce("--install", "--connect", uri)["codes"] == [(code,)]
    assert machine.everything() == before


def test_enforce_false_lifts_the_fences_and_makes_no_more(machine, enforce, host_policy):
    machine.run(own())
    before = machine.everything()
    enforce()
    host_policy.parent.mkdir()
    host_policy.write_text("enforce: false")
    enforce()
    assert machine.everything() == before


def test_a_bad_file_is_reported_and_the_rest_is_done(machine, enforce, host_policy):
    machine.run(own())
    machine.run(own("newer", (2, 34)))
    status = machine.root / "run/libvirt/qemu/newer.xml"
    status.write_text(status.read_text().replace("version='1'", "version='9'"))
    machine.define("<domain", "torn")
    machine.write({"run/vmplace/enforce.json": "{"})
    host_policy.parent.mkdir()
    host_policy.write_text("reserve: [")
    result = enforce(status=4)
    assert (len(result["failures"]), result["fenced"]) == (3, {"db": "1,33"})


def test_interrupts_leave_and_come_back(machine, enforce):
    machine.run(own(devices=hostdev(0x41)))
    machine.run(own("other", cores(2)))
    rest = "0,3-32,35-63"
    cases = {
        30: (("0-63",), rest),
        31: (("1", 0), "0,3-7,32,35-39"),  # the rest of its device's node
        32: (("33",), rest),
        33: (("8-9",), "8-9"),
        34: (("1-2", 0, "vfio-msix[0](0000:41:00.0)"), "1"),
        35: (("1", -1, "vfio-msix[0](0000:42:00.0)"), rest),
    }
    for number, (interrupt, _) in cases.items():
        machine.interrupt(number, *interrupt)
    enforce()
    assert {n: machine.affinity(n) for n in cases} == {n: case[1] for n, case in cases.items()}
    machine.interrupt(36, rest)  # a new one, which got the default
    machine.interrupt(32, "9")  # the operator's choice
    enforce("--remove")
    after = {n: case[0][0] for n, case in cases.items()} | {32: "9", 36: "0-63"}
    assert {n: machine.affinity(n) for n in after} == after
    assert machine.read("sys/devices/virtual/workqueue/cpumask") == kernel_mask(HOST.cpus)


def test_an_interrupt_gets_its_cpus_back_even_if_the_kernel_refused_one_move(
    machine, enforce, monkeypatch
):
    def refuse(path, _):
        raise OSError(errno.ENOSPC, "No space left on device", path)

    machine.interrupt(30, "0-3")
    machine.run(own())
    enforce()
    machine.run(own("other", cores(2)))
    with monkeypatch.context() as patch:
        patch.setitem(acting._DOERS, "steer", refuse)
        enforce()
        enforce()
    assert machine.affinity(30) == "0,2-3"
    enforce("--remove")
    assert machine.affinity(30) == "0-3"


def test_the_vcpus_of_a_guest_without_cgroups_keep_their_pins():
    vcpu = Affinity("proc/700", parse_ids("1"), is_task=True)
    interrupt = Affinity("proc/irq/30/smp_affinity", parse_ids("1"))
    decision = decide(state_of(own()), Kernel(affinities=(vcpu, interrupt)))
    assert [action.path for action in decision.actions if action.verb != "grow"] == [interrupt.path]


def test_an_interrupt_that_the_operator_kept_off_the_core_stays_off(machine, enforce):
    machine.interrupt(30, REST)
    machine.run(own())
    enforce()
    enforce("--remove")
    assert machine.affinity(30) == REST


@pytest.mark.parametrize(
    ("remembers", "isolated", "first", "fenced", "last"),
    [
        (True, "", "0-3", "0,2-3", "0-3"),
        (False, "", "0-3", "0,2-3", "0,2-3"),
        (True, "6-7", "0-5", "0,2-5", "0-5"),
        (False, "6-7", "0-5", "0,2-5", "0-5"),
    ],
)
def test_a_service_keeps_its_affinity(
    tmp_path, monkeypatch, remembers, isolated, first, fenced, last
):
    """A kernel that `remembers` applies a thread's last request to each new cpuset, as 6.2 does."""
    thread = {"has": parse_ids(first), "asked": None if isolated else parse_ids(first)}

    def write(_, value):
        (tmp_path / "cpuset.cpus.effective").write_text(value)
        allowed = parse_ids(value)
        thread["has"] = allowed & thread["asked"] if remembers and thread["asked"] else allowed

    (tmp_path / "cgroup.threads").write_text("7")
    (tmp_path / "cpuset.cpus.effective").write_text("0-7")
    monkeypatch.setattr(acting, "_write", write)
    monkeypatch.setattr(acting, "_isolated_cpus", lambda: parse_ids(isolated))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: thread["has"])
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, to: thread.update(has=to, asked=to))
    for value, expected in (("0,2-7", fenced), ("0-7", last)):
        acting._confine(tmp_path / "cpuset.cpus", value)
        assert format_ids(thread["has"]) == expected


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
def test_a_task_in_the_root_cgroup_leaves_and_comes_back(machine, enforce):
    allowed = HOST.cpus & os.sched_getaffinity(0)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as task:
        (machine.root / f"proc/{task.pid}").symlink_to(f"/proc/{task.pid}")
        machine.write({f"{ROOT}/cgroup.threads": task.pid})
        machine.run(own(pins=(min(allowed),), emulator="31"))
        for options, fenced in (((), {min(allowed), min(allowed) + 32}), (("--remove",), set())):
            # Not `enforce`, which would read all of the real /proc/PID.
            assert enforce(*options, status=None)["failures"] == []
            assert os.sched_getaffinity(task.pid) == allowed - fenced


def test_a_real_time_vcpu_gets_a_partition_below_libvirts_cgroup(machine):
    text = own(cputune=FIFO)
    machine.run(text)
    machine.write({f"{ROOT}/machine.slice/cpuset.cpus.exclusive": "20"})  # someone else's
    kernel = read_kernel(Dump(Folder(machine.root)))
    scope = f"{ROOT}/{machine.scopes['db']}"
    actions = [a for a in decide(state_of(text), kernel).actions if a.purpose.code == "isolate"]
    assert [(a.verb, a.path.replace(scope, "db"), a.value) for a in actions] == [
        ("write", f"{ROOT}/machine.slice/cpuset.cpus.exclusive", "20,33"),
        ("write", "db/cpuset.cpus.exclusive", "33"),
        ("write", "db/libvirt/cpuset.cpus.exclusive", "33"),
        ("write", "db/libvirt/vcpu1/cpuset.cpus.exclusive", "33"),
        ("nest", "db/libvirt/vcpu1/vmplace", ""),
        ("write", "db/libvirt/vcpu1/vmplace/cpuset.cpus", "33"),
        ("write", "db/libvirt/vcpu1/vmplace/cpuset.cpus.exclusive", "33"),
        ("write", "db/libvirt/vcpu1/vmplace/cpuset.cpus.partition", "isolated"),
    ]


@pytest.mark.parametrize("machine", [False], indirect=True)
def test_an_older_kernel_fences_a_real_time_guest_without_partitions(machine, enforce):
    machine.run(own(cputune=FIFO))
    result = enforce()
    assert (result["fenced"], result["codes"]) == ({"db": "1,33"}, [("no-partitions", "db")])


def test_a_change_that_the_kernel_refuses_is_a_failure_and_the_rest_is_done(machine, enforce):
    machine.run(own(cputune=FIFO))  # plain folders cannot be made partitions
    result = enforce(status=4)
    assert (len(result["failures"]), result["fenced"]) == (1, {"db": "1,33"})
