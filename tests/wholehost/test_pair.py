"""Two whole hosts, joined over loopback. The first is the one that all tests share."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.emulation import CHECKOUT
from tests.support.fenced import check_fenced, pinned_cpus
from tests.support.maintenance import roll
from tests.support.placed import check_guest, planned
from tests.support.wholehost.machine import boot_second
from tests.support.wholehost.operator import RESET, domains, faults
from tests.support.wholehost.shell import WORK
from vmplace.idset import parse_ids

pytestmark = pytest.mark.wholehost

SPEC = """
defaults: {vcpus: 2, memory: 64MiB}
vms:
  - {name: db, hugepages: 2M, nodes: 0}
  - {name: web, cpus: shared}
  - {name: cold, hugepages: 2M, nodes: 1}
"""
# One host has a "web" on each node, so those must make way for a dedicated guest that arrives.
MIXED = """
defaults: {vcpus: 2, memory: 64MiB}
vms:
  - {name: db, count: 2}
  - {name: web, count: 3, cpus: shared}
apart:
  - {vms: [db], by: host, prefer: true}
  - {vms: [web], by: host, at_most: 2, prefer: true}
  - {vms: [web], by: node, prefer: true}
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
# It counts the bytes on the link between the hosts, and looks for text of a guest's firmware.
LISTENER = """
import json, os, socket
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
link.setsockopt(socket.SOL_SOCKET, 33, 2**27)  # SO_RCVBUFFORCE, so that no packet is dropped
link.settimeout(0.5)
open("listening", "w").close()
heard = {"bytes": 0, "readable": False}
while True:
    try:
        packet = link.recv(2**17)
    except TimeoutError:
        if os.path.exists("listening"):
            continue
        break
    if packet[26:30] == bytes([10, 9, 0, 1]):
        heard["bytes"] += len(packet)
        heard["readable"] |= b"SeaBIOS" in packet or b"precious" in packet
print(json.dumps(heard))
"""


@pytest.fixture(scope="module")
def second_host(clean_host):
    with boot_second(clean_host()) as second:
        yield second


@pytest.fixture
def pair(host, second_host):
    yield host, second_host
    second_host.run(RESET)


def from_here(*arguments, statuses=(0,), says=""):
    """Run vmplace on this machine, which is far quicker than on an emulated one."""
    command = [sys.executable, "-m", "vmplace", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1500)
    assert done.returncode in statuses, done.stdout + done.stderr
    assert says in done.stderr
    return done.stdout


@contextmanager
def overheard(second):
    """What the second host gets from the first. The dict is filled when the block ends."""
    heard = {}
    second.write("listen.py", LISTENER)
    second.run("""
        python3 -S listen.py >heard.json 2>&1 &
        until test -e listening; do kill -0 $!; sleep 0.2; done""")
    try:
        yield heard
    finally:
        done = second.run(
            "rm listening; until test -s heard.json; do sleep 0.2; done; cat heard.json"
        )
    heard.update(json.loads(done.stdout))


def check_encrypted(heard):
    assert heard["bytes"] > 2**18  # the firmware alone is that large
    assert not heard["readable"]


@pytest.fixture
def certificates(pair, tmp_path):
    """The set-up for TLS that the guide gives."""
    script = CHECKOUT / "examples/maintenance/certificates.sh"
    subprocess.run([script, "host1", "host2"], cwd=tmp_path, check=True, capture_output=True)
    for host in pair:
        host.copy(tmp_path / host.name)
        host.run(f"install -D -m 640 -g libvirt-qemu -t /etc/pki/qemu {host.name}/*")
    yield
    for host in pair:
        host.run("rm -r /etc/pki/qemu; rmdir --ignore-fail-on-non-empty /etc/pki")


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


def test_default_guests_can_be_saved_and_migrate_encrypted(pair):
    """The emulated CPU has no invariant TSC, so other tests check the XML for a host with one."""
    one, two = pair
    one.run("vmplace apply --vms 4 --vcpus 2 --memory 128MiB --allocate-hugepages --start --yes")
    saved, moved, *_ = names = domains(one, "--state-running")
    assert len(names) == 4
    one.run(f"virsh managedsave {saved}; virsh start {saved}")
    assert one.run(f"virsh domstate --reason {saved}").stdout.strip() == "running (restored)"
    check_fenced(one, *names)

    two.run("vmplace enforce --install")
    with overheard(two) as heard:
        from_here("migrate", moved, "-c", one.uri, "--to", two.uri, "--allocate-hugepages", "--yes")
    check_encrypted(heard)
    assert domains(two) == domains(two, "--state-running") == [moved]
    assert domains(one) == [name for name in names if name != moved]
    check_fenced(two, moved)


def test_a_stopped_domain_goes_to_no_host_that_cannot_give_it_its_tsc(pair):
    one, two = pair
    clock = "<clock offset='utc'><timer name='tsc' frequency='1234000000'/></clock>"
    one.write("fixed.xml", THEIRS.replace("<devices>", f"{clock}<devices>"))
    one.run("virsh define fixed.xml")
    from_here(
        "migrate", "theirs", "-c", one.uri, "--to", two.uri, "--yes", statuses=(2,), says="1234"
    )
    assert (domains(one), domains(two)) == (["theirs"], [])


@pytest.mark.slow
def test_a_guest_migrates_and_returns(pair, tmp_path):
    one, two = pair
    (tmp_path / "spec.yaml").write_text(SPEC)
    from_here("apply", tmp_path / "spec.yaml", "-c", one.uri, "--allocate-hugepages", "--yes")
    two.write("theirs.xml", THEIRS)
    two.run("virsh 'define theirs.xml; start theirs'")
    one.run("virsh 'start db; autostart db; start web'")
    theirs = "virsh dumpxml theirs; cat /run/libvirt/qemu/theirs.pid"
    before = two.run(theirs).stdout

    how = ["--forget", "nodes", "--allocate-hugepages", "--plaintext", "--yes"]
    move = ["migrate", "db", "--connect", one.uri, "--to", two.uri, *how]
    from_here(*move, statuses=(2, 3), says="vmplace enforce")  # its pages would end with a reboot
    two.run("vmplace enforce --install")
    with overheard(two) as heard:
        shown = from_here(*move)
    assert heard["readable"]  # so the listener would notice a lack of encryption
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

    one.run("vmplace enforce --install")
    back = (
        "vmplace migrate db --to qemu+ssh://root@host1/system --allocate-hugepages --plaintext -y"
    )
    check_arrived(one, two.run(back, seconds=1500).stdout)
    assert domains(two) == ["theirs"]
    assert two.run(theirs).stdout == before


def boots(host):
    """How often libvirt has started a guest of MIXED on the host, other than to receive it."""
    lines = host.run("cat /var/log/libvirt/qemu/{db,web}[0-9].log").stdout.splitlines()
    return sum((": starting up " in line) - line.startswith("-incoming ") for line in lines)


def test_a_playbook_drains_and_refills_each_host_in_turn(pair, tmp_path):
    hosts = [{"name": host.name, "connect": host.uri} for host in pair]
    fleet, spec = tmp_path / "fleet.yaml", tmp_path / "spec.yaml"
    fleet.write_text(json.dumps({"hosts": hosts, "timeout": 600}))
    spec.write_text(MIXED)
    from_here("apply", spec, "--fleet", fleet, "--allocate-hugepages", "--start", "--yes")
    homes = {host.name: domains(host, "--state-running") for host in pair}
    assert all({name[:2] for name in names} == {"db", "we"} for names in homes.values())

    def owned():
        return {n: pinned_cpus(host, n) for host in pair for n in homes[host.name] if "db" in n}

    before, booted = owned(), sum(map(boots, pair))
    steps = roll(tmp_path, {host.name: host.uri for host in pair}, fleet=fleet, spec=spec)
    for name, (drained, refilled) in steps.items():
        assert sorted(move["vm"] for move in drained["moves"]) == homes[name]
        assert sorted(move["vm"] for move in refilled["moves"]) == homes[name]
    assert any(drained["made_way"] for drained, _ in steps.values())
    assert (owned(), sum(map(boots, pair))) == (before, booted)
    for host in pair:
        assert domains(host) == domains(host, "--state-running") == homes[host.name]
        check_audit(host)


@pytest.mark.slow
def test_one_host_places_a_guest_on_the_other(pair):
    here, there = pair
    options = "--vms 1 --vcpus 2 --memory 64MiB --connect qemu+ssh://root@host2/system"
    [placement] = planned(here, options).values()
    here.run(f"vmplace apply {options} --allocate-hugepages --start --yes")
    check_guest(there, placement)
    assert domains(here) == []


@pytest.mark.slow
def test_a_disk_is_copied_over_tls_and_memory_follows_by_post_copy(pair, certificates, tmp_path):
    one, two = pair
    one.run("echo precious >copied.img; truncate -s 4M copied.img")
    two.run("echo theirs >copied.img")
    growing = ["--allocate-hugepages", "--yes"]
    entry = f"name: vm, vcpus: 2, memory: 64MiB, hugepages: 2M, disk: {WORK}/copied.img"
    (tmp_path / "spec.yaml").write_text(f"vms: [{{{entry}}}]")
    from_here("apply", tmp_path / "spec.yaml", "-c", one.uri, "--start", *growing)
    move = ["migrate", "vm", "--connect", one.uri, "--to", two.uri, *growing]
    # libvirt takes the file for a local one, and would take it away from the destination.
    from_here(*move, "--shared-storage", statuses=(4,), says="shared_filesystems")
    assert two.run("cat /proc/sys/vm/nr_hugepages").stdout == "0\n"  # the pool has shrunk again
    two.run(f"virsh pool-create-as work dir --target {WORK}")
    try:
        from_here(*move, "--copy-storage", statuses=(2,))
        assert two.run("cat copied.img; rm copied.img").stdout == "theirs\n"
        with overheard(two) as heard:
            # At this bandwidth one pass takes seconds, so the time limit begins post-copy.
            from_here(*move, "--copy-storage", "--post-copy", "--timeout", 1, "--bandwidth", 1)
    finally:
        two.run("virsh pool-destroy work")
    check_encrypted(heard)
    assert (domains(one), domains(two, "--state-running")) == ([], ["vm"])
    for host in pair:
        assert host.run("head -1 copied.img").stdout == "precious\n"


@pytest.mark.slow
def test_a_block_device_is_overwritten_only_if_it_is_named(pair, certificates, tmp_path):
    one, two = pair
    for host, text in ((one, "precious"), (two, "theirs")):
        host.run(f"echo {text} >lun; truncate -s 4M lun; modprobe loop; losetup /dev/loop7 lun")
    entry = "name: vm, vcpus: 2, memory: 64MiB, hugepages: none, disk: /dev/loop7"
    (tmp_path / "spec.yaml").write_text(f"vms: [{{{entry}}}]")
    move = ["migrate", "vm", "--connect", one.uri, "--to", two.uri, "--yes"]
    try:
        from_here("apply", tmp_path / "spec.yaml", "--connect", one.uri, "--start", "--yes")
        from_here(*move, statuses=(2,))
        from_here(*move, "--copy-storage", statuses=(2,))
        assert two.run("head -1 /dev/loop7").stdout == "theirs\n"
        from_here(*move, "--copy-disk", "/dev/loop7")
        assert two.run("head -1 /dev/loop7").stdout == "precious\n"
    finally:
        for host in pair:
            host.run("losetup -d /dev/loop7")
