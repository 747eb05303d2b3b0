"""Two whole hosts, joined over loopback. The first is the one that all tests share."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.placed import check_guest, planned
from tests.support.wholehost.machine import boot_second
from tests.support.wholehost.operator import RESET, domains, faults
from tests.support.wholehost.shell import WORK
from vmplace.idset import parse_ids

pytestmark = pytest.mark.wholehost

SPEC = """
defaults: {vcpus: 2, memory: 64MiB, migratable: true}
vms:
  - {name: db, hugepages: 2M, nodes: 0}
  - {name: web, cpus: shared}
  - {name: cold, hugepages: 2M, nodes: 1}
"""
# It owns both of the cores that node 0 has for VMs.
THEIRS = """<domain type='kvm'>
  <name>theirs</name>
  <memory unit='MiB'>64</memory>
  <vcpu>4</vcpu>
  <cputune>
    <vcpupin vcpu='0' cpuset='2'/><vcpupin vcpu='1' cpuset='3'/>
    <vcpupin vcpu='2' cpuset='4'/><vcpupin vcpu='3' cpuset='5'/>
    <emulatorpin cpuset='0-1'/>
  </cputune>
  <numatune><memory mode='strict' nodeset='0'/></numatune>
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <cpu mode='host-passthrough'>
    <topology sockets='1' cores='2' threads='2'/><feature policy='require' name='topoext'/>
  </cpu>
  <devices><memballoon model='none'/></devices>
</domain>"""


@pytest.fixture(scope="module")
def second_host(clean_host):
    with boot_second(clean_host()) as second:
        yield second


@pytest.fixture
def pair(host, second_host):
    yield host, second_host
    second_host.run(RESET)


def from_here(*arguments, statuses=(0,)):
    """Run vmplace on this machine, which is far quicker than on an emulated one."""
    command = [sys.executable, "-m", "vmplace", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    assert done.returncode in statuses, done.stdout + done.stderr
    return done.stdout


def check_audit(host):
    report = from_here("audit", "--connect", host.uri, "--format", "json", statuses=(0, 1))
    assert faults(json.loads(report)) == {}


def check_arrived(host, shown, name="db"):
    """The guest's threads and pages, and its definition, are as the table of moves had them."""
    cpus, node = re.search(rf"^{name} .* dedicated +(\S+) +(\S+)", shown, re.M).groups()
    pins = list(map(str, sorted(parse_ids(cpus))))
    stored = host.run(f"virsh dumpxml --inactive {name}").stdout
    assert re.findall(r"<vcpupin vcpu='(\d)' cpuset='(\d+)'", stored) == [
        *zip("01", pins, strict=True)
    ]
    assert f"<memory mode='strict' nodeset='{node}'/>" in stored
    host_core = {"0": "0-1", "1": "6-7"}[node]
    assert f"<emulatorpin cpuset='{host_core}'/>" in stored
    cell = {"page_kib": 2048, "nodes": node, "memory_kib": 65536}
    where = {"name": name, "pins": pins, "emulator": host_core, "iothreads": {}, "cells": [cell]}
    check_guest(host, where)
    return node


def test_a_guest_migrates_and_returns_and_its_host_is_drained(pair, tmp_path):
    one, two = pair
    (tmp_path / "spec.yaml").write_text(SPEC)
    from_here("apply", tmp_path / "spec.yaml", "-c", one.uri, "--allocate-hugepages", "--yes")
    two.write("theirs.xml", THEIRS)
    two.run("virsh 'define theirs.xml; start theirs'")
    one.run("virsh 'start db; autostart db; start web'")
    theirs = "virsh dumpxml theirs; cat /run/libvirt/qemu/theirs.pid"
    before = two.run(theirs).stdout

    ends = ["--connect", one.uri, "--to", two.uri]
    shown = from_here("migrate", "db", *ends, "--forget", "nodes", "--allocate-hugepages", "--yes")
    assert check_arrived(two, shown) == "1"
    assert domains(one) == ["cold", "web"]
    assert domains(two, "--autostart") == ["db"]
    pool = "/sys/devices/system/node/node0/hugepages/hugepages-2048kB"
    assert one.run(f"cat {pool}/nr_hugepages {pool}/free_hugepages").stdout.split() == ["32"] * 2
    (tmp_path / "new.yaml").write_text("vms: [{name: new, vcpus: 2, memory: 64MiB, nodes: 0}]")
    new = json.loads(from_here("plan", tmp_path / "new.yaml", "-c", one.uri, "--format", "json"))
    assert {vm["placement"]["name"] for vm in new["vms"]} == {"new", "web"}  # "web" makes way
    assert [at["name"] for at in new["taken"]] == ["cold"]
    check_audit(one)
    check_audit(two)

    back = "vmplace migrate db --to qemu+ssh://root@host1/system --allocate-hugepages --yes"
    check_arrived(one, two.run(back, seconds=1500).stdout)
    assert domains(two) == ["theirs"]

    # Beside "theirs", the host has two cores for VMs, and the three guests need three.
    assert two.run(theirs).stdout == before
    two.run("virsh 'destroy theirs; undefine theirs'")
    hosts = [{"name": host.name, "connect": host.uri} for host in pair]
    (tmp_path / "fleet.yaml").write_text(json.dumps({"hosts": hosts, "timeout": 600}))
    fleet = ["--fleet", tmp_path / "fleet.yaml"]
    check_arrived(two, from_here("drain", "host1", *fleet, "--allocate-hugepages", "--yes"))
    assert domains(one) == []
    assert domains(two) == ["cold", "db", "web"]
    assert domains(two, "--state-running") == ["db", "web"]
    check_audit(two)


@pytest.mark.slow
def test_one_host_places_a_guest_on_the_other(pair):
    here, there = pair
    options = "--vms 1 --vcpus 2 --memory 64MiB --connect qemu+ssh://root@host2/system"
    [placement] = planned(here, options).values()
    here.run(f"vmplace apply {options} --allocate-hugepages --start --yes")
    check_guest(there, placement)
    assert domains(here) == []


@pytest.mark.slow
def test_a_disk_is_copied_and_memory_follows_by_post_copy(pair, tmp_path):
    one, two = pair
    for host in pair:
        host.run("truncate -s 4M copied.img")
    one.run("echo precious | dd of=copied.img conv=notrunc")
    entry = f"name: vm, vcpus: 2, memory: 64MiB, hugepages: none, disk: {WORK}/copied.img"
    (tmp_path / "spec.yaml").write_text(f"vms: [{{{entry}, migratable: true}}]")
    from_here("apply", tmp_path / "spec.yaml", "--connect", one.uri, "--start", "--yes")
    # At this bandwidth one pass takes seconds, so the time limit begins post-copy.
    how = ["--copy-storage", "--post-copy", "--timeout", 1, "--bandwidth", 1, "--yes"]
    from_here("migrate", "vm", "--connect", one.uri, "--to", two.uri, *how)
    assert (domains(one), domains(two, "--state-running")) == ([], ["vm"])
    for host in pair:
        assert host.run("head -1 copied.img").stdout == "precious\n"
