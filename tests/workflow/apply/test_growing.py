"""`apply --live` on real guests with headroom. Each owns one of two cores, and grows to both."""

import itertools
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.domain.helpers import build
from tests.support.daemons import daemons
from tests.support.faults import around_libvirt, failing_at, failure
from tests.support.growing import booted, wait_for_agent, wait_until_it_has, write_base
from tests.support.hosts import make_host
from tests.support.said import Code
from tests.support.tools import need
from vmplace.domain.edit import remove
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import to_text
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import libvirt, start_event_loop
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.journal import journals_of
from vmplace.hypervisor.resizing import plan_resize
from vmplace.units import MIB

pytestmark = pytest.mark.libvirt

HOST = local_host()
CORES = [core for core in HOST.cores if os.sched_getaffinity(0).issuperset(core.cpus)][-2:]
OTHERS = ",".join(str(cpu) for core in HOST.cores if core not in CORES for cpu in core.cpus)
SPEC = """
hypervisor: qemu
reserve: {{cores_per_node: 0, memory_per_vm: 1MiB}}
defaults: {{cpus: one-per-core, hugepages: none}}
vms: [{{name: db, max_vcpus: 2, max_memory: 1GiB, vcpus: {}, memory: {}MiB, {}}}, {}]
""" + (f"set_aside: [{{{{name: rest, cpus: '{OTHERS}'}}}}]" if OTHERS else "")


class Guest:
    """The VM `db` behind a connection, and the commands that resize it."""

    def __init__(self, vmplace, raw, uri, folder, keys=""):
        if len(CORES) < 2 or CORES[0].node != CORES[1].node:
            pytest.skip("this needs two cores of one node")
        self.vmplace, self.raw, self.uri, self.folder, self.keys = vmplace, raw, uri, folder, keys

    def arguments(self, vcpus, mib, *options, beside=""):
        (spec := self.folder / "spec.yaml").write_text(SPEC.format(vcpus, mib, self.keys, beside))
        return ["apply", str(spec), "-c", self.uri, "--yes", "--format", "json", *options]

    def apply(self, vcpus, mib, *options, status=0, beside=""):
        return self.vmplace(*self.arguments(vcpus, mib, *options, beside=beside), status=status)

    @property
    def domain(self):
        return self.raw.lookupByName("db")

    def placement(self, flags=0):
        return read_domain(parse_domain(self.domain.XMLDesc(flags).encode(), "db"), "db").placement

    def sizes(self):
        """Its vCPUs and MiB as it runs, and as it is defined."""
        both = self.placement(), self.placement(libvirt().VIR_DOMAIN_XML_INACTIVE)
        return [(at.vcpu_count, at.memory_kib // MIB) for at in both]

    def broken_rules(self):
        said = self.vmplace("audit", "-c", self.uri, "--format", "json", status=None)
        return {finding["rule"] for finding in json.loads(said.stdout)["findings"]}

    def affinities(self):
        return [{cpu for cpu, on in enumerate(cpus) if on} for cpus in self.domain.vcpus()[1]]


def resize_of(result):
    return [
        (c["before"], c["after"])
        for c in json.loads(result.stdout)["changes"]
        if c["kind"] == "resize"
    ]


@pytest.fixture
def linux(vmplace, embed, tmp_path):
    write_base(tmp_path)
    guest = Guest(vmplace, embed.raw, embed.uri, tmp_path, "base: base.xml")
    guest.apply(1, 256, "--start")
    return guest


@pytest.fixture
def firmware(vmplace, embed, tmp_path):
    """A guest with no system, which neither takes memory nor gives a vCPU back."""
    guest = Guest(vmplace, embed.raw, embed.uri, tmp_path)
    guest.apply(1, 128, "--start")
    return guest


def test_a_linux_guest_takes_more_and_gives_it_back(linux):
    boot, _, kib = wait_until_it_has(linux.folder, lambda cpus, _: cpus == "0")
    first, broken = linux.affinities(), linux.broken_rules()
    checked = json.loads(linux.apply(2, 512, "--check", status=1).stdout)
    assert {change["kind"] for change in checked["pending"]} & {"resize", "restart"} == {"resize"}

    result = linux.apply(2, 512, "--live", "--timeout", "120")
    assert resize_of(result) == [("1 vCPU and 256 MiB", "2 vCPUs and 512 MiB")]
    assert Code("resized", "db") in result.stderr
    grown = "0-1", kib + 256 * MIB
    assert wait_until_it_has(linux.folder, lambda *has: has == grown)[0] == boot
    assert linux.affinities()[:1] == first and linux.affinities() == list(linux.placement().pins)
    linux.apply(2, 512, "--check")
    assert linux.broken_rules() <= broken | {"no-housekeeping-cpu"}

    # Only the whole host's test gets a vCPU back: under TCG, libvirt never hears that one has gone.
    result = linux.apply(2, 384, "--live", "--timeout", "120")
    assert resize_of(result) == [("2 vCPUs and 512 MiB", "2 vCPUs and 384 MiB")]
    assert wait_until_it_has(linux.folder, lambda _, has: has == kib + 128 * MIB)[0] == boot


@pytest.mark.slow
def test_a_linux_guest_restarts_at_its_new_size_and_a_rollback_shrinks_it(linux, vmplace):
    _, _, kib = wait_until_it_has(linux.folder, lambda cpus, _: cpus == "0")
    linux.apply(1, 512, "--live", "--timeout", "120")
    vmplace("rollback", "-c", linux.uri, "--yes")
    wait_until_it_has(linux.folder, lambda *has: has == ("0", kib))
    assert linux.sizes() == [(1, 256), (1, 256)]
    linux.apply(2, 512)
    linux.domain.destroy()
    booted(linux.domain, linux.folder, "0-1")
    wait_until_it_has(linux.folder, lambda _, has: has > kib + 250 * MIB)


def test_each_vcpu_is_pinned_before_it_is_plugged(firmware):
    calls = []
    with around_libvirt(lambda name, call: (calls.append(name), call())[1]):
        firmware.apply(2, 128, "--live")
    assert [name for name in calls if name in ("pinVcpu", "setVcpu")] == ["pinVcpu", "setVcpu"]
    assert firmware.affinities() == list(firmware.placement().pins)


def test_memory_that_the_guest_does_not_take_is_reported_and_stays_on_offer(firmware):
    result = firmware.apply(1, 256, "--live", "--timeout", "0")
    assert resize_of(result) == [("1 vCPU and 128 MiB", "1 vCPU and 128 MiB")]
    assert Code("resize-incomplete", "db", "128 MiB") in result.stderr
    assert firmware.sizes() == [(1, 256), (1, 256)]
    assert Code("resize-incomplete", "db") in firmware.apply(1, 256, "--check").stderr


def test_a_guest_does_not_grow_past_the_limit_that_it_runs_with(firmware):
    domain = firmware.domain
    xml = domain.XMLDesc(libvirt().VIR_DOMAIN_XML_INACTIVE)
    domain.destroy()
    # The embedded driver enforces no limit, but it may not raise that of locked memory.
    limit = "<memtune><hard_limit unit='KiB'>64</hard_limit></memtune><os>"
    firmware.raw.defineXML(xml.replace("<os>", limit)).create()
    firmware.raw.defineXML(xml)
    said = firmware.apply(1, 256, "--live", status=2).stderr
    assert Code("cannot-start", "memory-hard-limit") in said
    assert firmware.sizes() == [(1, 128)] * 2


def test_a_core_that_the_guest_keeps_goes_to_no_other_vm(firmware):
    beside = "{name: next, vcpus: 1, memory: 64MiB}"
    firmware.apply(2, 128, "--live")
    firmware.apply(1, 128, "--live", "--timeout", "0", beside=beside, status=3)
    result = firmware.apply(1, 128, "--live", "--timeout", "0")
    assert Code("resize-incomplete", "db") in result.stderr and json.loads(result.stdout)["drift"]
    assert firmware.sizes() == [(2, 128), (1, 128)]
    firmware.apply(1, 128, beside=beside, status=3)
    firmware.domain.destroy()
    firmware.apply(1, 128, beside=beside)


def test_a_shared_guest_grows_within_its_pool(vmplace, embed, tmp_path):
    guest = Guest(vmplace, embed.raw, embed.uri, tmp_path, "cpus: shared")
    guest.apply(1, 128, "--start")
    [pool] = guest.affinities()
    guest.apply(2, 256, "--live", "--timeout", "0")
    assert guest.affinities() == [pool, pool] and guest.sizes() == [(2, 256), (2, 256)]
    guest.apply(2, 256, "--check")


@pytest.mark.slow
def test_a_linux_guest_with_two_cells_grows_in_both(embed, tmp_path):
    """The plan is for a larger host, so the guest runs without the host's side of it.

    With up to 8 possible vCPUs, Linux addresses them in a way that fails under TCG if ids skip.
    """
    write_base(tmp_path)
    host = make_host(sockets=1, nodes=2, l3=1, cores=3, threads=1)
    asked = {"hypervisor": "qemu", "page_kib": 0, "max_vcpus": 10, "max_memory_kib": 768 * MIB}
    base = parse_domain((tmp_path / "base.xml").read_bytes(), "base.xml")
    root, at = build(host, base_xml=base, vcpus=4, memory_kib=256 * MIB, **asked)
    assert at.spare_vcpus == {2, 3, 4, 7, 8, 9}
    remove(root.xpath("cputune | numatune"))
    boot, _, kib = booted(embed.raw.defineXMLFlags(to_text(root), 1), tmp_path, "0-3")
    wait_for_agent(embed.raw.lookupByName("vm"))
    [guest] = list_guests(embed)
    cells = tuple(cell.with_plugged(0, 128 * MIB) for cell in at.cells)
    wanted = replace(guest.placement(), cells=cells, disabled=frozenset({3, 4, 8, 9}))
    done = plan_resize(embed, guest, wanted, 120, memory=True).do(embed)
    assert (done.taken, done.online) == (done.after, 6)
    assert wait_until_it_has(tmp_path, lambda *has: has == ("0-5", kib + 256 * MIB))[0] == boot


def test_a_failed_apply_says_what_the_guest_has_kept(firmware):
    def around(name, call):
        if name == "updateDeviceFlags":
            raise failure()
        return call()

    with around_libvirt(around):
        result = firmware.apply(2, 256, "--live", "--timeout", "0", status=4)
    assert "vCPU 1" in json.loads(result.stdout)["error"]["message"]
    assert firmware.sizes() == [(2, 128), (1, 128)]
    assert not journals_of(firmware.uri).unfinished()


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.slow)])
def test_when_any_call_fails_the_request_for_memory_is_taken_back(firmware, stride):
    for point in itertools.count(0, stride):
        with failing_at(point, from_first_change=True) as failed:
            result = firmware.apply(1, 256, "--live", "--timeout", "0", status=None)
        if not failed:
            break
        assert result.exit_code in (0, 4), result.output
        if result.exit_code == 0:  # the call came after the last change, or was optional
            firmware.apply(1, 128, "--live", "--timeout", "0")
        assert firmware.sizes() == [(1, 128), (1, 128)], (point, failed)
    assert point > 10


@pytest.fixture(scope="module")
def two_daemons():
    need("libvirtd")
    start_event_loop()
    with daemons("a", "b") as hosts:
        yield hosts


@pytest.fixture
def on_a_daemon(vmplace, two_daemons, tmp_path):
    host = two_daemons[0]
    guest = Guest(vmplace, host.raw, host.uri, tmp_path)
    guest.apply(1, 128, "--start")
    yield guest
    for host in two_daemons:
        host.clear()


# By default, the kills come between the pin and the plug, and between the plug and the memory.
@pytest.mark.parametrize(
    "point", [p if p in (8, 10) else pytest.param(p, marks=pytest.mark.slow) for p in range(16)]
)
def test_a_kill_at_each_step_loses_and_doubles_nothing(on_a_daemon, point):
    guest, options = on_a_daemon, ("--live", "--timeout", "0")
    run, first = guest.domain.ID(), guest.affinities()
    command = [sys.executable, "-m", "tests.support.faults", "SIGKILL", str(point)]
    killed = subprocess.run([*command, *guest.arguments(2, 256, *options)], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert guest.affinities() == [pin for pin in guest.placement().pins if pin]

    # The next run undoes the killed one. The second core is free only if the guest lacks it.
    has_both = len(guest.affinities()) == 2
    guest.apply(1, 128, *options)
    assert guest.sizes() == [(2 if has_both else 1, 128), (1, 128)]
    beside = "{name: next, vcpus: 1, memory: 64MiB}"
    guest.apply(1, 128, "--dry-run", beside=beside, status=3 if has_both else 0)

    guest.apply(2, 256, *options)
    assert (guest.domain.ID(), guest.sizes()) == (run, [(2, 256), (2, 256)])
    assert guest.affinities()[:1] == first and guest.affinities() == list(guest.placement().pins)
    assert len(guest.placement().cpus) == 2 and len(guest.placement().cells[0].devices) == 1
    assert not journals_of(guest.uri).unfinished()
    guest.apply(2, 256, "--check")


def test_a_grown_guest_migrates_and_restarts_at_its_new_size(on_a_daemon, two_daemons, vmplace):
    guest, (a, b) = on_a_daemon, two_daemons
    guest.apply(2, 256, "--live", "--timeout", "0")
    (policy := guest.folder / "policy.yaml").write_text("reserve: {cores_per_node: 0}")
    way = "--policy", policy, "--migrate-uri", f"unix://{a.folder.parent}/memory"
    vmplace("migrate", "db", "-c", a.uri, "--to", b.uri, *way, "--yes")
    guest.raw = b.raw
    for _ in range(2):
        assert guest.sizes() == [(2, 256), (2, 256)] and guest.placement().most_kib == 1024 * MIB
        assert guest.affinities() == list(guest.placement().pins)
        guest.domain.destroy()
        guest.domain.create()
