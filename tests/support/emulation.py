"""What the two emulated hosts have in common: the quick one (lab.py) and the whole one."""

import itertools
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]

# Before a command, this has the kernel kill it when the thread that started it ends.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")

# Kernel arguments for a serial console, and to make emulation quicker. None affects placement.
KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests "
    "no_timer_check tsc=reliable nowatchdog"
)

# Scripts that stop every guest, and that also remove them all. Xen lists its host as Domain-0.
STOP_DOMAINS = """
for name in $(virsh list --name | grep -vx Domain-0); do virsh destroy "$name"; done
"""
REMOVE_DOMAINS = f"""{STOP_DOMAINS}
for name in $(virsh list --inactive --name); do virsh undefine --managed-save --nvram "$name"; done
for id in $(virsh -q secret-list | grep /vmplace/ | cut -c2-37); do virsh secret-undefine $id; done
"""


class LabError(Exception):
    """An emulated host could not be built, stopped, or ran out of time."""


def numa_options(nodes, cpus_each, mib_each, distance):
    """QEMU's options for equal nodes, with `distance(a, b)` between them."""
    options = ["-m", f"{nodes * mib_each}M"]
    for node in range(nodes):
        cpus = f"{node * cpus_each}-{(node + 1) * cpus_each - 1}"
        options += ["-object", f"memory-backend-ram,id=m{node},size={mib_each}M"]
        options += ["-numa", f"node,nodeid={node},memdev=m{node},cpus={cpus}"]
    for a, b in itertools.combinations(range(nodes), 2):
        options += ["-numa", f"dist,src={a},dst={b},val={distance(a, b)}"]
    return options


def lay_out(target, checkout=CHECKOUT):
    """Copy a checkout's package to `target`/vmplace, as its wheel would install it."""
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(checkout / "vmplace", target / "vmplace", ignore=skip)
    for data in ("templates", "profiles"):
        shutil.copytree(checkout / data, target / "vmplace" / data, ignore=skip)


def finished(script, code, out, err, status):
    """A script's result, which must have the exit status `status` unless that is None."""
    assert status in (None, code), f"exit status {code} from:\n{script}\n{out}\n{err}"
    return subprocess.CompletedProcess(script, code, out, err)


def last_words(*logs):
    """The end of each of these files, for an error message."""
    return "\n".join(log.read_text(errors="replace")[-3000:] for log in logs if log.exists())
