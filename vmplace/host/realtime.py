"""Whether a host's kernel lets guests have real-time vCPUs."""

import re

from vmplace.host.tree import Dump

ARCHIVED = (r"boot/config-[^/]*$",)


def denies_realtime(dump: Dump, kernel: str | None, cmdline: str | None) -> bool:
    """Whether a thread in a guest's cgroup is known to get EPERM when it asks for FIFO.

    A kernel with CONFIG_RT_GROUP_SCHED gives a new cgroup no real-time budget, and libvirt gives it
    none either. The kernel skips that check when real-time throttling is off.
    """
    if dump.text("proc/sys/kernel/sched_rt_runtime_us") in (None, "-1"):
        return False
    config = dump.text(f"boot/config-{kernel}") or ""
    in_cgroup_v1 = dump.text("sys/fs/cgroup/cpu/cpu.rt_runtime_us") is not None
    if "CONFIG_RT_GROUP_SCHED=y" not in config and not in_cgroup_v1:
        return False
    if switches := re.findall(r"(?<!\S)rt_group_sched=([01])", cmdline or ""):
        return bool(switches[-1] == "1")
    return "CONFIG_RT_GROUP_SCHED_DEFAULT_DISABLED=y" not in config
