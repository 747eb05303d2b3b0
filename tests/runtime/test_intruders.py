"""Who ran on some CPUs, from a made-up /proc and from the real one."""

import os
import subprocess
import sys
import time

import pytest

from vmplace.runtime.intruders import Watch, watching

KERNEL, BOUND = 0x00200000, 0x04200000
OWN, OTHER = 100, 200  # two QEMU processes
CORE = frozenset({2, 3})
MS = 10**6


class Proc:
    """A folder that stands for a host's root."""

    def __init__(self, root):
        self.root = root
        self.thread(2, "kthreadd", 0, 0, KERNEL)

    def thread(self, pid, name, cpu, ns, flags=0, tid=None):
        task = self.root / f"proc/{pid}/task/{tid or pid}"
        task.mkdir(parents=True, exist_ok=True)
        fields = ["R", *["0"] * 5, str(flags), *["0"] * 29, str(cpu), "0"]
        (task / "stat").write_text(f"{tid or pid} ({name}) {' '.join(fields)}\n")
        (task / "schedstat").write_text(f"{ns} 0 1\n")
        if tid is None:
            (task.parents[1] / "comm").write_text(name + "\n")

    def interrupts(self, **counts):
        names = {"nvme": "nvme0q3", "vfio": "vfio-msix[0](0000:41:00.0)", "nic": "eth0"}
        rows = [f"{30 + i}: {n} PCI-MSI {names[key]}" for i, (key, n) in enumerate(counts.items())]
        (self.root / "proc/interrupts").write_text("\n".join(["CPU0 CPU2 CPU3", *rows]))


@pytest.fixture
def proc(tmp_path):
    return Proc(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    """A list whose one item is the time in nanoseconds."""
    now = [0]
    monkeypatch.setattr("vmplace.runtime.intruders.time.monotonic_ns", lambda: now[0])
    return now


def finished(watch, clock, devices=()):
    clock[0] = 1000 * MS
    watch.finish()
    return watch.intrusion(CORE, OWN, {OWN: "db", OTHER: "web"}, devices)


def test_each_kind_of_intruder_is_named_and_the_guest_s_own_threads_are_not(proc, clock):
    def run(ms):
        proc.thread(OWN, "CPU 0/KVM", 2, 900 * ms, tid=101)
        proc.thread(50, f"kvm-pit/{OWN}", 2, 9 * ms, KERNEL)
        proc.thread(OTHER, "CPU 0/KVM", 3, 300 * ms, tid=201)
        proc.thread(51, f"vhost-{OTHER}", 2, 100 * ms, KERNEL)
        proc.thread(300, "a) (b", 2, 50 * ms)
        proc.thread(301, "a) (b", 3, 150 * ms)
        proc.thread(302, "elsewhere", 0, 500 * ms)
        proc.thread(303, "asleep", 2, 77)
        proc.thread(60, "kswapd0", 3, 20 * ms, KERNEL)
        proc.thread(61, "kworker/3:1-events", 3, ms, BOUND)

    run(MS)
    watch = Watch(CORE, proc.root)
    run(2 * MS)
    found = finished(watch, clock)
    assert found.complete
    assert [(t.kind, t.name, t.pid, t.cpus, t.load) for t in found.tasks] == [
        ("guest", "web", OTHER, {2, 3}, 0.4),
        ("process", "a) (b", 301, {2, 3}, 0.2),
        ("kernel thread", "kswapd0", 60, {3}, 0.02),
        ("kernel worker", "kworker/3", 61, {3}, 0.001),
    ]


def test_a_process_counts_for_the_looks_that_saw_it_there_even_if_it_has_ended(proc, clock):
    watch = Watch(CORE, proc.root)
    for look, cpu in enumerate((2, 0, 3), 1):
        clock[0] = look * 200 * MS
        proc.thread(300, "\x1b[2Jjob", cpu, look * 100 * MS)
        watch.look()
    (proc.root / "proc/300/task/300/schedstat").unlink()
    [task] = finished(watch, clock).tasks
    assert (task.name, task.cpus, task.load) == ("?[2Jjob", {2, 3}, 0.2)


def test_interrupts_count_from_the_start_but_not_those_of_the_guest_s_own_devices(proc, clock):
    proc.interrupts(nvme="5 1000 0", vfio="0 0 0", nic="0 9 9")
    watch = Watch(CORE, proc.root)
    proc.interrupts(nvme="99 1030 20", vfio="0 500 0", nic="800 9 9")
    [irq] = finished(watch, clock, ["0000:41:00.0"]).interrupts
    assert (irq.number, irq.name, irq.cpus, irq.per_second) == (30, "nvme0q3", {2, 3}, 50)


def test_a_container_s_view_is_marked_as_incomplete(proc, clock):
    proc.thread(2, "bash", 0, 0)
    assert not finished(Watch(CORE, proc.root), clock).complete


def test_a_real_process_is_found_on_its_cpu():
    cpu = frozenset({max(os.sched_getaffinity(0))})
    script = "open('/proc/self/comm', 'w').write('spinner'); print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, cpu)
            spinner.stdout.readline()
            with watching(cpu) as watch:
                time.sleep(0.5)
        finally:
            spinner.kill()
    [task] = [task for task in watch.intrusion(cpu, 0, {}).tasks if task.pid == spinner.pid]
    assert (task.kind, task.name, task.cpus) == ("process", "spinner", cpu)
    assert 0 < task.load <= 1.1
