"""The files that prepare a host for a plan. Nothing here installs them."""

from dataclasses import dataclass, replace

from vmplace.errors import InputError
from vmplace.model.plan import Plan
from vmplace.templating import render
from vmplace.tuning.cmdline import boot_needs
from vmplace.tuning.hook import hook_notices, hook_part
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

    @property
    def instructions(self) -> str:
        """What each part is for, with the commands to install it and to remove it."""
        return render("host/README.txt.j2", boot=self.boot, parts=self.parts, xen=self.xen)

    @property
    def files(self) -> dict[str, str]:
        """Every file, by its path in the output folder."""
        files = {"README.txt": self.instructions, "files.sh": render("host/files.sh.j2")}
        for part in self.parts:
            files |= {**part.tools, **part.files}
        return files


def host_config(
    plan: Plan, *, legacy: bool | None = None, hook: bool = False, replacing: bool = False
) -> HostConfig:
    """The configuration for a plan. `legacy` is as for `kernel_cmdline`.

    With `hook`, the plan's VMs take their CPUs and huge pages from the host only while they run.
    With `replacing`, the pools and isolation that the host has are not kept.
    """
    if hook and plan.hypervisor == "xen":
        raise InputError(
            "--hook is for KVM, as Dom0 has none of a guest's CPUs or memory", "drop it"
        )
    if plan.hypervisor == "xen":
        boot = xen_boot_change(plan)
        return HostConfig(boot, tuple(xen_parts(plan, boot)), xen=True)
    needs = boot_needs(plan, hook=hook, replacing=replacing)
    boot = merge_cmdline(needs, legacy)
    if not hook:
        return HostConfig(boot, tuple(linux_parts(needs, boot)), xen=False)
    parts = tuple(linux_parts(needs, boot, hook_part(plan, needs.pools, boot)))
    return HostConfig(replace(boot, notices=boot.notices + hook_notices(plan)), parts, xen=False)
