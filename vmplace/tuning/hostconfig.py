"""The files that prepare a host for a plan. Nothing here installs them."""

import re
from dataclasses import dataclass

from vmplace.errors import UsageError
from vmplace.model.plan import Plan
from vmplace.templating import render
from vmplace.tuning.cmdline import boot_needs
from vmplace.tuning.hook import hook_part
from vmplace.tuning.linux import linux_parts
from vmplace.tuning.merge import BootChange, merge_cmdline
from vmplace.tuning.parts import Part
from vmplace.tuning.xen import xen_boot_change, xen_parts


@dataclass(frozen=True)
class HostConfig:
    """A change of boot arguments, and the parts that an operator chooses from."""

    boot: BootChange
    parts: tuple[Part, ...]
    xen: bool
    least_kib: int = 0  # with less memory, the pools would leave a host too little to boot
    unsuited: frozenset[str] = frozenset()  # the names of the parts for other kinds of host

    @property
    def instructions(self) -> str:
        """What each part is for, with the commands to install it and to remove it."""
        return self._described(whole=True)

    @property
    def recommendation(self) -> str:
        """The commands that install the parts that suit this host."""
        return self._described(whole=False)

    def _described(self, *, whole: bool) -> str:
        suited = [part for part in self.parts if part.name not in self.unsuited]
        others = [part for part in self.parts if part.name in self.unsuited]
        values = {"boot": self.boot, "xen": self.xen, "whole": whole}
        return render("host/README.txt.j2", parts=suited, others=others, **values)

    @property
    def files(self) -> dict[str, str]:
        """Every file, by its path in the output folder."""
        installer = render("host/files.sh.j2", least_kib=self.least_kib)
        files = {"README.txt": self.instructions, "files.sh": installer}
        for part in self.parts:
            files |= {**part.tools, **part.files}
        return files


def is_own_file(content: bytes) -> bool:
    """Whether a file has the heading that each of a configuration's files has."""
    heading = rb"^(# From vmplace host-config|Host configuration from vmplace$)"
    return bool(re.search(heading, content, re.MULTILINE))


def host_config(
    plan: Plan, *, legacy: bool | None = None, hook: bool = False, replacing: bool = False
) -> HostConfig:
    """The configuration for a plan. `legacy` is as for `kernel_cmdline`.

    With `hook`, the plan's VMs take their huge pages from the host only while they run.
    With `replacing`, the pools and isolation that the host has are not kept.
    """
    if hook and plan.hypervisor == "xen":
        raise UsageError(
            "--hook is for KVM, as Dom0 has none of a guest's CPUs or memory", "drop it"
        )
    if plan.hypervisor == "xen":
        boot = xen_boot_change(plan, replacing=replacing)
        return HostConfig(boot, tuple(xen_parts(plan, boot)), xen=True)
    needs = boot_needs(plan, hook=hook, replacing=replacing)
    boot = merge_cmdline(needs, legacy)
    pooled_kib = sum(pool.count * pool.page_kib for pool in needs.pools.pages)
    least_kib = pooled_kib and pooled_kib + sum(budget.host_kib for budget in plan.budgets) // 4
    parts = tuple(linux_parts(needs, boot, hook_part(plan, needs.pools, boot) if hook else None))
    return HostConfig(boot, parts, xen=False, least_kib=least_kib, unsuited=_unsuited(plan, hook))


def _unsuited(plan: Plan, hook: bool) -> frozenset[str]:
    """The parts that do the job of another part, which suits this host better."""
    if plan.host.runs_tuned and not hook:
        return frozenset({"grub", "grubby", "settings", "confine"})
    other_boot_part = "grub" if plan.host.uses_grubby else "grubby"
    fenced = not plan.policy_record or plan.policy_record.enforce
    return frozenset({"tuned", other_boot_part, *["confine"] * fenced})
