"""The whole host itself, so that its faults are not taken for the product's."""

import pytest

from tests.support.wholehost.machine import NIC, NVME

pytestmark = pytest.mark.wholehost

# Switch a PCI device's memory off and on, as a boot or vfio-pci does, while other CPUs set timers.
SWITCH = f"""
import os, time
for cpu in range(2, 8):
    if os.fork() == 0:
        os.sched_setaffinity(0, [cpu])
        os.closerange(0, 3)  # or ssh would wait for a process whose timer is lost
        end = time.monotonic() + 6
        while time.monotonic() < end:
            time.sleep(0.002)
        os._exit(0)
config = os.open("/sys/bus/pci/devices/{NIC}/config", os.O_RDWR)
command = os.pread(config, 1, 4)[0]
for _ in range(400):
    os.pwrite(config, bytes([command ^ 2]), 4)
    os.pwrite(config, bytes([command]), 4)
"""

# Each CPU's next timer interrupt, in nanoseconds after boot.
TIMERS = "awk '/expires_next/ {print $3}' /proc/timer_list"


def test_the_host_is_what_the_other_tests_rely_on(host):
    host.run("""
        set -x
        test -c /dev/kvm
        test "$(systemctl is-system-running)" = running
        grep -x 'libvirtd (enforce)' /sys/kernel/security/apparmor/profiles
        test -z "$(command -v cc gcc clang tuned)"
        test -z "$(ip route show default)"
    """)
    for device in (NIC, NVME):
        said = host.run(f"cd /sys/bus/pci/devices/{device}; cat numa_node; ls iommu_group/devices")
        assert said.stdout.split() == ["1", device]


def test_no_cpu_loses_its_timer_while_a_device_is_switched_on_and_off(host):
    host.write("switch.py", SWITCH)
    script = f"taskset -c 1 python3 switch.py; cut -d' ' -f1 /proc/uptime; sleep 2; {TIMERS}"
    ended, *due = map(float, host.run(script, seconds=180).stdout.split())
    assert len(due) == 12 and min(due) / 1e9 > ended
