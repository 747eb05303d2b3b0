"""Whether an emulated host's fences hold, found out without vmplace's help."""

from pathlib import Path

from vmplace.idset import parse_ids

LOAD = Path(__file__).with_name("foreign_load.py").read_text()

# Waits until systemd has nothing more to do for `enforce`. It never runs the command itself.
SETTLE = """
quiet=0
until [ $quiet = 3 ]; do
  sleep 0.3
  busy=$(systemctl list-jobs --no-legend 'vmplace-*')
  if [ -n "$busy" ] || [ -e /run/vmplace-changed ]; then quiet=0; else quiet=$((quiet + 1)); fi
done
"""
REMOVE_UNITS = "test ! -e /etc/systemd/system/vmplace-boot.service || vmplace enforce --remove"

# A boot sector that waits for the ACPI power button of a q35 machine, and then switches it off.
POWER_BUTTON = r"""
printf '\xba\x02\x06\xb8\x00\x01\xef\xfb' >button.img          # enable the button's event
printf '\xf4\xba\x00\x06\xed\xf6\xc4\x01\x74\xf6' >>button.img # halt until its status bit is set
printf '\xba\x04\x06\xb8\x00\x20\xef\xeb\xfe' >>button.img     # enter S5
truncate -s 510 button.img; printf '\x55\xaa' >>button.img; truncate -s 1M button.img
"""


def samples_on(host, cpus, seconds=2, before=""):
    """How often 16 busy processes of the host's found themselves on these CPUs."""
    arguments = " ".join(map(str, (seconds, *cpus)))
    done = host.run(f"{before}\npython3 -S - {arguments} <<'END'\n{LOAD}END")
    there, seen = map(int, done.stdout.split()[-2:])
    print(f"{there} of {seen} samples on CPUs {sorted(cpus)}")
    if seen <= 100 and seconds < 16:  # a busy machine gives too few samples to judge by
        return there + samples_on(host, cpus, 2 * seconds, before)
    assert seen > 100
    return there


def pinned_cpus(host, name):
    """The CPUs that a running guest's vCPUs are pinned to."""
    rows = host.run(f"virsh -q vcpupin {name}").stdout.split()
    return parse_ids(",".join(rows[1::2]))


def allowed_cpus(host, name):
    """The CPUs that any thread of a running guest may use."""
    script = f"grep -sh ^Cpus_allowed_list /proc/$(</run/libvirt/qemu/{name}.pid)/task/*/status"
    return parse_ids(",".join(host.run(f"{script} || true").stdout.split()[1::2]))


def check_fenced(host, *names):
    """Once the units have run, the host's load stays off these guests' CPUs."""
    host.run(SETTLE)
    assert samples_on(host, {cpu for name in names for cpu in pinned_cpus(host, name)}) == 0
