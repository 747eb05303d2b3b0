"""What an operator does on a whole host, and looks at there."""

import json
import re

from tests.support.emulation import REMOVE_DOMAINS
from tests.support.fenced import REMOVE_UNITS
from tests.support.wholehost.shell import WORK

RESET = f"""
{REMOVE_UNITS}
{REMOVE_DOMAINS}
echo 0 | tee /sys/devices/system/node/node*/hugepages/*/nr_hugepages
rm -rf /var/lib/vmplace {WORK}/*
"""

# A small running VM that vmplace did not make. It has a secret, and sits on a core of the host's.
FOREIGN = """<domain type='kvm'>
  <name>theirs</name>
  <memory unit='MiB'>64</memory>
  <vcpu cpuset='6-7'>1</vcpu>
  <numatune><memory mode='strict' nodeset='1'/></numatune>
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <devices><graphics type='vnc' passwd='secret'><listen type='none'/></graphics></devices>
</domain>"""

_FOREIGN_STATE = """
virsh 'dumpxml --security-info theirs; dumpxml --security-info --inactive theirs'
pid=$(</run/libvirt/qemu/theirs.pid)
echo $pid; grep -sh _allowed_list /proc/$pid/task/*/status | sort -u
"""

# The kernel's settings that vmplace can change, and the failed units.
_SETTINGS = """
cut -d' ' -f2- /proc/cmdline  # without BOOT_IMAGE, which is a link in the image's first menu
grep . /sys/devices/system/node/node*/hugepages/*/nr_hugepages /sys/devices/system/cpu/isolated \
  /sys/kernel/mm/{ksm/merge_across_nodes,transparent_hugepage/enabled} \
  /sys/devices/virtual/workqueue/cpumask /proc/irq/default_smp_affinity
sysctl kernel.sched_rt_runtime_us kernel.numa_balancing vm.stat_interval vm.zone_reclaim_mode
grep hugetlbfs /proc/mounts
grep Cpus_allowed_list /proc/1/status
systemctl --failed --no-legend
"""

# libvirt writes AppArmor profiles for running guests, with ids that differ from boot to boot.
# The secret that holds the host's id stays, like the journals that it belongs to.
_FILES = """
find /etc /boot/grub/grub.cfg -path /etc/apparmor.d/libvirt -prune -o \\
  -type f -path '/etc/libvirt/secrets/*' -exec grep -q '>/vmplace/id<' {} ';' -o \\
  -printf '%p %y %m %l\\n' -type f -exec md5sum {} +
"""


def start_foreign(host):
    """Define and start the VM `theirs`, which also starts at every boot."""
    host.write("theirs.xml", FOREIGN)
    host.run("virsh define theirs.xml; virsh autostart theirs; virsh start theirs")


def foreign_state(host):
    """The definitions, process and affinities of `theirs`."""
    return host.run(_FOREIGN_STATE).stdout


def settings(host):
    """Lines that show the running kernel's settings."""
    return host.run(_SETTINGS).stdout.splitlines()


def files(host):
    """Lines with the name, mode and content of all that is in /etc, and of GRUB's menu."""
    return set(host.run(_FILES).stdout.splitlines())


def domains(host, options="--all"):
    """The names that `virsh list` gives."""
    return sorted(host.run(f"virsh list --name {options}").stdout.split())


def audit(host):
    """The audit's report, whatever it finds."""
    done = host.run("vmplace audit --format json", status=None)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def faults(report):
    """A report's errors and warnings, as {(rule, domain...): message}."""
    findings = [finding for finding in report["findings"] if finding["severity"] != "info"]
    return {(f["rule"], *f["domains"]): f["message"] for f in findings}


def follow(host, step, wanted):
    """Run the "Install" or "Remove" commands of host/README.txt, exactly as they are printed.

    `wanted` is a regular expression that picks parts by their titles.
    """
    readme = host.run("cat host/README.txt").stdout
    parts = re.findall(r"^\d+\. (.*)\n((?: .*\n)+)", readme, re.M)
    bodies = [body for title, body in parts if re.search(wanted, title)]
    assert bodies, readme
    commands = [re.search(rf"^  {step}:\n((?:    .*\n)+)", body, re.M)[1] for body in bodies]
    host.run("cd host\n" + "".join(commands))
