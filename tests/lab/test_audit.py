"""The audit of real guests, on a host with four nodes and a real libvirtd."""

import json

import pytest

from tests.audit.domains import xml

pytestmark = pytest.mark.lab

# Node n has CPUs 4n to 4n+3. Memory that is allocated at once has pages to be found.
GUEST = {"kind": "qemu", "cpu_mode": "custom", "backing": "<allocation mode='immediate'/>"}
PID = "$(cat /run/libvirt/qemu/{}.pid)"


def define(lab, name, pins, emulator, nodes, **parts):
    text = xml(name, pins, emulator=emulator, nodes=nodes, **GUEST | parts)
    small = text.replace("<memory unit='GiB'>4<", "<memory unit='MiB'>64<")
    (lab.share / f"{name}.xml").write_text(small.replace("memory='2048'", "memory='32'"))
    lab.run(f"virsh define {name}.xml")


def faults(lab):
    report = json.loads(lab.run("vmplace audit --format json", status=None).stdout)
    assert not {"runtime-drift", "irq-on-dedicated"} & {s["rule"] for s in report["skipped"]}
    return {(f["rule"], *f["domains"]): f for f in report["findings"] if f["severity"] != "info"}


@pytest.mark.slow
def test_drift_and_memory_on_the_wrong_node_are_found_and_fixed(lab):
    define(lab, "moved", (2, 3), "0-1", "0")
    define(lab, "left", (6, 7), "4-5", "1")
    lab.run(f"""
        virsh start moved; virsh start left
        thread=$(grep -l '^CPU 1/' /proc/{PID.format("moved")}/task/*/comm | cut -d/ -f5)
        # libvirt holds each thread in a cpuset, which taskset cannot leave.
        group=/sys/fs/cgroup$(cut -d: -f3 /proc/$thread/cgroup)
        [ ! -e $group/cpuset.cpus ] || echo 0-15 >$group/cpuset.cpus
        taskset -pc 14 $thread
        virsh 'vcpupin left 0 10 --live --config; vcpupin left 1 11 --live --config'
    """)
    assert {key: finding["message"] for key, finding in faults(lab).items()} == {
        ("runtime-drift", "moved"): "vCPU 1 may run on CPU 14, but its pin is 3",
        ("memory-remote", "left"): "the guest has memory on node 1, but vCPUs on node 2",
    }
    lab.run("vmplace audit --fix -o plan.json; vmplace apply plan.json --live --yes")
    assert faults(lab) == {}

    # libvirt cannot move strictly bound pages, so for these the finding has the command.
    lab.run(f"migratepages {PID.format('left')} 1 2")
    (finding,) = faults(lab).values()
    assert finding["message"] == "64 MiB that is bound to node 1 is on node 2"
    lab.run(finding["fix"].split("`")[1])
    assert faults(lab) == {}


def test_emulator_misses_node_is_what_stops_a_start(lab):
    pages = "<hugepages><page size='2' unit='M'/></hugepages>"
    cells = [("0-1", "0"), ("2-3", "1")]
    define(lab, "wide", (2, 3, 6, 7), "0-1", "0-1", cells=cells, backing=pages)
    define(lab, "flat", (10, 11), "12-13", "2", backing=pages)
    lab.run("echo 32 | tee /sys/devices/system/node/node[012]/hugepages/*-2048kB/nr_hugepages")
    report = json.loads(lab.run("vmplace audit --format json", status=None).stdout)
    named = {f["domains"][0] for f in report["findings"] if f["rule"] == "emulator-misses-node"}
    starts = {name: lab.run(f"virsh start {name}", status=None) for name in ("wide", "flat")}
    assert named == {name for name, start in starts.items() if start.returncode}
    assert all("Setting CPU affinity failed" in starts[name].stderr for name in named)
