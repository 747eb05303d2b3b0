"""A Linux guest that takes the vCPUs and memory that it is given, and says what it has."""

import re
import subprocess
import time
from contextlib import suppress

from tests.support.kernel import guest_kernel
from tests.support.tools import need, which

BASE = """<domain type='{type}'>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>{kernel}</kernel>
    <initrd>{folder}/initrd</initrd>
    <cmdline>console=ttyS0 quiet no_timer_check cryptomgr.notests
      memhp_default_state=online_movable</cmdline>
  </os>
  <features><acpi/><apic/></features>
  <devices>
    <controller type='usb' model='none'/>
    <serial type='file'><source path='{folder}/console'/></serial>
    {devices}
  </devices>
</domain>"""
AGENT = "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>"

# It brings CPUs online as a distribution's udev rule does.
# Each line has the id of its boot, its online CPUs and its KiB of memory.
_INIT = r"""#!/bin/busybox sh
/bin/busybox --install /bin
mount -t sysfs sys /sys; mount -t proc proc /proc; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
[ -x /bin/qemu-ga ] && (sleep 1; qemu-ga -p /dev/vport*p1 -t /) &
read boot </proc/sys/kernel/random/boot_id
while :; do
  for cpu in /sys/devices/system/cpu/cpu*/online; do
    read on <$cpu && [ $on = 0 ] && echo 1 >$cpu
  done 2>/dev/null
  read cpus </sys/devices/system/cpu/online; read _ kib _ </proc/meminfo
  [ "$cpus $kib" = "$last" ] || echo "has $boot $cpus $kib."
  last="$cpus $kib"
  sleep 0.3
done
"""

# Its arguments are options for modprobe.
MAKE_INITRD = f"""
mkdir -p root/bin root/sys root/proc root/dev root/modules
cp $(command -v busybox) root/bin
cat >root/init <<'END'
{_INIT}END
chmod 755 root/init
modprobe "$@" -a --show-depends virtio_pci virtio_mem virtio_console |
  awk '$1 == "insmod" && !seen[$2]++ {{print ++n + 10, $2}}' |
  while read n file; do
    case $file in *.xz) busybox xzcat $file;; *) cat $file;; esac >root/modules/$n.ko
  done
(cd root; find . | cpio --quiet -o -H newc) >initrd
"""


def reports(console):
    """The boot id, online CPUs and KiB of memory in each line that the guest has printed."""
    found = re.findall(r"has (\S+) (\S+) (\d+)\.", console)
    return [(boot, cpus, int(kib)) for boot, cpus, kib in found]


def write_base(folder):
    """Make base.xml, for an emulated guest of this machine that also runs a guest agent."""
    need("busybox", "cpio", "qemu-ga", "modprobe")
    kernel, agent = guest_kernel(), which("qemu-ga")
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", agent], text=True))
    script = f"""PATH=$PATH:/usr/sbin:/sbin; mkdir -p root/bin; cp {agent} root/bin
        cp --parents {" ".join(libraries)} root\n{MAKE_INITRD}"""
    options = ["-d", kernel.root, "-S", kernel.release]
    subprocess.run(["sh", "-ec", script, "sh", *options], cwd=folder, check=True)
    text = BASE.format(type="qemu", kernel=kernel.elf, folder=folder, devices=AGENT)
    (folder / "base.xml").write_text(text)


def booted(domain, folder, cpus):
    """Start a guest, and return its report once these CPUs are online."""
    for _ in range(2):  # threaded emulation hangs a boot now and then
        domain.create()
        with suppress(AssertionError):
            return wait_until_it_has(folder, lambda online, _: online == cpus, 40)
        domain.destroy()
    domain.create()
    return wait_until_it_has(folder, lambda online, _: online == cpus)


def wait_for_agent(domain, seconds=30):
    deadline = time.monotonic() + seconds
    while "state='connected'" not in domain.XMLDesc():
        assert time.monotonic() < deadline, "the guest agent has not started"
        time.sleep(0.2)


def wait_until_it_has(folder, wanted, seconds=120):
    """The guest's last report, once `wanted(cpus, kib)` holds of it."""
    deadline = time.monotonic() + seconds
    while True:
        console = (folder / "console").read_text(errors="replace")
        if (last := reports(console)[-1:]) and wanted(*last[0][1:]):
            return last[0]
        assert time.monotonic() < deadline, console
        time.sleep(0.2)
