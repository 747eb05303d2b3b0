"""`validate` and `bench` on several nodes, with the real daemon."""

import json
import shutil

import pytest

from vmplace.bench.build import find_harness
from vmplace.host.load import load_host

pytestmark = [pytest.mark.lab, pytest.mark.slow]

VALIDATE = (
    "vmplace validate --vms 1 --vcpus 4 --memory 512M --hugepages 2M --hypervisor qemu "
    "--reserve-cores 1 "  # which leaves one core a node, so that the VM spans two
    "--harness harness --kernel /lab/kernel/boot/vmlinux --array-size 1M --repeats 1 "
    "--noise-time 0"
)
POOLS = "echo 128 | tee /sys/devices/system/node/node*/hugepages/*-2048kB/nr_hugepages >/dev/null"
NOTHING_LEFT = 'test -z "$(virsh list --all --name)$(find /tmp -name "vmplace-twin-*")"'


@pytest.fixture
def host(lab):
    shutil.copy(find_harness(), lab.share / "harness")
    lab.run("mkdir -p /var/lock")  # libvirt locks a console there
    return lab


def test_a_guest_with_two_cells_passes(host):
    script = f"{POOLS}; firmware bios; {VALIDATE} --timeout 1200 --format json; {NOTHING_LEFT}"
    [vm] = json.loads(host.run(script, seconds=1800).stdout)["vms"]
    placement, topology, bandwidth = vm["checks"].values()
    print(vm["checks"])
    assert [check["verdict"] for check in (placement, topology)] == ["pass", "pass"]
    assert placement["details"][0].count("256 MiB on node") == 2
    assert topology["details"][0].startswith("2 cells")
    assert topology["details"][0].endswith("2 cores, 4 CPUs, distances as planned")
    assert bandwidth["verdict"] == "not judged"
    assert vm["stream"]["guest"]["checked"]


def test_empty_pools_are_refused_and_a_kill_leaves_no_twin(host):
    assert "2 MiB pages" in host.run(VALIDATE, status=3).stderr
    host.run(f"""
        {POOLS}
        {VALIDATE} &
        until virsh list --name --state-running | grep -q twin; do kill -0 $!; sleep 1; done
        sleep 2
        kill -KILL $!
        for i in $(seq 30); do test -z "$(virsh list --all --name)" && break; sleep 1; done
        {NOTHING_LEFT}
    """)


def test_bench_reaches_every_node_and_uses_huge_pages(host):
    common = "--harness harness --format json"
    stream = f"vmplace bench stream --mode nodes --array-size 1M --passes 2 {common}"
    runs = json.loads(host.run(stream).stdout)["runs"]
    assert [(run["cpu_node"], run["memory_node"]) for run in runs] == [
        (a, b) for a in range(4) for b in range(4)
    ]
    assert all(run["checked"] for run in runs)

    latency = f"{POOLS}; vmplace bench latency --on-cpus 5 --repeats 1 -o host.json {common}"
    runs = json.loads(host.run(latency, seconds=900).stdout)["runs"]
    assert {run["page_kib"] for run in runs} == {2048}
    assert list(load_host(str(host.share / "host.json")).node[1].latency_ns) == [0, 1, 2, 3]
