"""A guest that boots Linux with real vfio-pci devices, on what the hook and `enforce` lend it."""

import pytest

from tests.support.fenced import SETTLE
from tests.support.wholehost.machine import NIC, NVME
from tests.support.wholehost.operator import audit, faults, follow
from tests.support.wholehost.shell import WORK

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]

BASE = f"""<domain type='kvm'>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>{WORK}/kernel</kernel>
    <initrd>{WORK}/initrd</initrd>
    <cmdline>console=ttyS0 quiet no_timer_check cryptomgr.notests</cmdline>
  </os>
  <features><acpi/><apic/></features>
  <devices>
    <controller type='usb' model='none'/>
    <serial type='file'><source path='{WORK}/console'/></serial>
  </devices>
</domain>"""

# One line for each PCI device: its vendor and device ids, its node, and the CPUs near it.
INIT = """#!/bin/busybox sh
/bin/busybox mount -t sysfs sysfs /sys
for device in /sys/bus/pci/devices/*; do
  cd $device
  echo seen $(/bin/busybox cat vendor device numa_node local_cpulist)
done
echo that is all
/bin/busybox sleep 1000
"""

SPEC = f"""
reserve: {{cores_per_node: 2}}  # which leaves one core a node, so that the VM spans both
vms:
  - {{name: wide, vcpus: 4, memory: 512MiB, hugepages: 2M, base: base.xml,
     hostdev: ["{NIC}", {{class: nvme}}]}}
"""

RUN = """
mkdir -p root/bin root/sys root/dev
cp /bin/busybox root/bin; install init root; mknod root/dev/console c 5 1
(cd root; find . | cpio --quiet -o -H newc) >initrd
cp -L /vmlinuz kernel; chmod 644 kernel initrd
vmplace apply spec.yaml --start --yes >&2
timeout 400 sh -c 'until grep -q "that is all\\|Kernel panic" console; do sleep 2; done' || true
cat console
"""


LENT = """
cat /sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages
cat /sys/fs/cgroup/{system.slice,user.slice,init.scope}/cpuset.cpus.effective 2>/dev/null || true
awk '/^Cpus_allowed_list/ {print $2}' /proc/1/status /proc/$(pgrep -ox sshd)/status
"""
THEIR_HOOK = "/etc/libvirt/hooks/qemu"


@pytest.fixture
def hooked(host):
    """The host with vmplace's hook, beside one of the operator's own."""
    for name, text in {"base.xml": BASE, "init": INIT, "spec.yaml": SPEC}.items():
        host.write(name, text)
    host.write("theirs", f"#!/bin/sh\necho $2 >>{WORK}/calls\n")
    host.run(f"install -D theirs {THEIR_HOOK}; vmplace host-config spec.yaml --hook --out-dir host")
    follow(host, "Install", "hook")
    yield host
    follow(host, "Remove", "hook")
    assert host.run(f"rm {THEIR_HOOK}; ls -A /etc/libvirt/hooks").stdout == ""


def lent(host):
    """The pages of each node, and the different sets of CPUs that the host's processes have."""
    words = host.run(SETTLE + LENT).stdout.split()
    return words[:2], set(words[2:])


def test_a_guest_sees_its_devices_on_their_cell_and_the_host_gets_back_what_it_lent(hooked):
    host, idle = hooked, (["0", "0"], {"0-11"})
    assert lent(host) == idle
    console = host.run(RUN, seconds=900).stdout
    print(console)
    assert lent(host) == (["128", "128"], {"0-3,6-9"})
    rows = (line.split()[1:] for line in console.splitlines() if line.startswith("seen "))
    seen = {(vendor, device): (node, cpus) for vendor, device, node, cpus in rows}

    for address in (NIC, NVME):
        script = f"cd /sys/bus/pci/devices/{address}; cat vendor device; readlink driver"
        vendor, device, driver = host.run(script).stdout.split()
        assert driver.endswith("/vfio-pci")
        assert seen[vendor, device] == ("1", "2-3")
    assert seen["0x8086", "0x29c0"][0] == "-1"  # the host bridge, like all that is on bus 0

    # The guest's cell 1 is really the host's node 1, which has CPUs 6-11.
    pins = host.run("virsh 'vcpupin wide 2; vcpupin wide 3' | awk '$1 ~ /^[23]$/ {print $2}'")
    assert [6 <= int(cpu) <= 11 for cpu in pins.stdout.split()] == [True, True]
    assert (
        "<memnode cellid='1' mode='strict' nodeset='1'/>" in host.run("virsh dumpxml wide").stdout
    )

    host.run("virsh destroy wide")
    assert lent(host) == idle
    assert faults(audit(host)) == {}  # though the pools are empty now

    failed = host.run("rm kernel calls; virsh start wide", status=1)
    assert "kernel" in failed.stderr and lent(host) == idle
    calls = host.run("cat calls").stdout.split()
    assert (calls[0], calls[-1]) == ("prepare", "release")
