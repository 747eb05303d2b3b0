"""Fences under systemd. test_pair has a guest that migrates in, and test_host_config a reboot."""

import json

import pytest

from tests.support.fenced import allowed_cpus, check_fenced, pinned_cpus, samples_on
from tests.support.wholehost.machine import boot
from tests.support.wholehost.operator import domains, files
from vmplace.idset import parse_ids

pytestmark = pytest.mark.wholehost

SPEC = "vms: [{name: db, vcpus: 2, memory: 64MiB, nodes: 0}]"
# It is started paused, as no emulated guest may run on CPU 0.
FLOATING = """<domain type='kvm'><name>floats</name><memory unit='MiB'>64</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os></domain>"""
REAL_TIME = """<domain type='kvm'><name>rt</name><memory unit='MiB'>64</memory><vcpu>2</vcpu>
  <metadata><v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'/></metadata>
  <cputune>
    <vcpupin vcpu='0' cpuset='8'/><vcpupin vcpu='1' cpuset='9'/><emulatorpin cpuset='6-7'/>
    <vcpusched vcpus='0-1' scheduler='fifo' priority='1'/>
  </cputune>
  <os><type arch='x86_64' machine='pc'>hvm</type></os></domain>"""
# The step that `apply --live` takes. The command refuses it here, as these CPUs lack `isolcpus`.
REPIN = """
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.pinning import Pins, plan_repin
with connect("qemu:///system", readonly=False) as connection:
    pins = Pins({0: frozenset([10]), 1: frozenset([8])})
    plan_repin(connection, list_guests(connection)[0], pins).do(connection)
"""

# The kernel takes write permission from the interrupts that cannot move.
MOVABLE = "find /proc/irq -name smp_affinity_list -perm -u+w -exec cat {} +"
KERNEL_THREADS = (
    "for name in kswapd0 khugepaged; do taskset -pc $(pgrep -x $name) | cut -d: -f2; done"
)
CPU_LISTS = f"""
grep . /proc/irq/*/smp_affinity_list /proc/irq/default_smp_affinity
cat /sys/devices/virtual/workqueue/cpumask; {KERNEL_THREADS}
cd /sys/fs/cgroup; grep '' {{init.scope,*.slice}}/cpuset.cpus.effective
grep -r --include cpuset.cpus.effective --include cpuset.cpus.exclusive '' machine.slice
"""
PARTITIONS = """
cd /sys/fs/cgroup; cat cpuset.cpus.effective
find machine.slice -name vmplace -execdir cat {}/cpuset.cpus.partition ';'
"""


def cpus_in(host, script):
    return parse_ids(",".join(host.run(script).stdout.split()))


def test_a_dedicated_core_stays_fenced_until_the_units_are_removed(host, request):
    host.write("spec.yaml", SPEC)
    host.write("floats.xml", FLOATING)
    host.run("vmplace apply spec.yaml --allocate-hugepages --start --yes")
    core = pinned_cpus(host, "db")
    assert samples_on(host, core) == 0

    host.run("virsh 'create floats.xml --paused; destroy db; start db'; systemctl daemon-reload")
    check_fenced(host, "db")
    assert allowed_cpus(host, "floats") == parse_ids("0-11") - core
    assert not core & cpus_in(host, f"{MOVABLE}; {KERNEL_THREADS}")

    # A pin that overlaps another, a swap, and then a move to another core.
    a, b = sorted(core)
    moves = ((0, "1-11"), (0, b), (1, a), (0, 10), (1, 11))
    host.run("\n".join(f"virsh vcpupin db {vcpu} {cpus} --live" for vcpu, cpus in moves))
    check_fenced(host, "db")
    assert allowed_cpus(host, "floats") == parse_ids("0-9")
    host.run("vmplace apply spec.yaml --live --yes")
    assert allowed_cpus(host, "floats") == parse_ids("0-11") - core

    # irqbalance is stopped, as it moves interrupts by itself.
    request.addfinalizer(lambda: host.run("systemctl start irqbalance"))
    host.run("vmplace enforce --remove; systemctl stop irqbalance")
    assert samples_on(host, core) > 0
    before = host.run(CPU_LISTS).stdout, files(host)
    host.run("vmplace enforce --install")
    assert host.run(CPU_LISTS).stdout != before[0]
    host.run("vmplace enforce --check; vmplace enforce --remove")
    assert (host.run(CPU_LISTS).stdout, files(host)) == before
    assert host.run("systemctl --failed --no-legend; dmesg | grep WARNING: || true").stdout == ""


def test_real_time_vcpus_are_isolated_and_no_repin_loses_a_cpu(host):
    host.write("rt.xml", REAL_TIME)
    done = host.run("virsh create rt.xml --paused >&2; vmplace enforce --format json")
    [fence] = json.loads(done.stdout)["fences"]
    assert (fence["cpus"], fence["kind"], fence["invalid"]) == ("8-9", "isolated", None)
    assert host.run(PARTITIONS).stdout.split() == ["0-7,10-11", "isolated", "isolated"]
    host.run("virsh vcpupin rt 0 9", status=1)
    host.run(f"python3 - <<'END'{REPIN}END\nvmplace enforce")
    assert host.run(PARTITIONS).stdout.split() == ["0-7,9,11", "isolated", "isolated"]
    host.run("virsh 'emulatorpin rt 1-11; vcpupin rt 0 1-11; destroy rt'; vmplace enforce")
    assert host.run(PARTITIONS).stdout.split() == ["0-11"]
    assert host.run("dmesg | grep WARNING: || true").stdout == ""


@pytest.mark.slow
def test_ten_guests_that_start_at_once_are_all_fenced():
    with boot(threads=1) as [host]:
        spec = "{name: vm, count: 10, vcpus: 1, memory: 32MiB, hugepages: none}"
        host.write("spec.yaml", f'reserve: {{cpus: "0,6"}}\nvms: [{spec}]')
        host.run("""
            vmplace apply spec.yaml --yes
            virsh list --all --name | xargs -P10 -I@ virsh start @ --paused""")
        names = domains(host, "--state-paused")
        assert len(names) == 10
        check_fenced(host, *names)
        fences = json.loads(host.run("vmplace enforce --check --format json").stdout)["fences"]
        assert sorted(int(fence["cpus"]) for fence in fences) == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
