"""The libvirt hook that takes a guest's huge pages from the host only while it runs."""

from vmplace.capacity.memory import huge_pages_of
from vmplace.host.hook import PAGES, QEMU_HOOK, pages_text
from vmplace.model.plan import Plan
from vmplace.templating import render
from vmplace.tuning.linux import mount_units, unmounted_sizes
from vmplace.tuning.merge import BootChange
from vmplace.tuning.parts import Part
from vmplace.tuning.pools import page_sizes
from vmplace.tuning.sharing import Pools


def hook_part(plan: Plan, at_boot: Pools, boot: BootChange) -> Part:
    """The hook for the plan's VMs, with the mounts that their pages need."""
    host = plan.host
    guests = {vm.name: huge_pages_of(host, vm.placement) for vm in plan.vms}
    sizes = {pool.page_kib for pages in guests.values() for pool in pages}
    sizes -= set(page_sizes(at_boot.pages))
    mounts = mount_units(unmounted_sizes(plan, boot, sorted(sizes)))
    units = " ".join(path.rpartition("/")[2] for path in mounts)
    # libvirt looks for hooks and mounts when its daemon starts. Guests run on through a restart.
    restart = "systemctl try-restart 'libvirtd*.service' 'virtqemud*.service'"
    return Part(
        "hook",
        "A libvirt hook that lends huge pages to running guests",
        "When one of the plan's VMs starts, its huge pages are made. They come back when it stops, "
        "or fails to start. `vmplace enforce` does the same with its cores. The hook needs no "
        "reboot, and runs beside your own hooks. Write it again whenever the plan changes. "
        "Where SELinux is enforcing it is not installed, as a hook that libvirt may not run stops "
        "every guest from starting.",
        {PAGES: pages_text(guests), QEMU_HOOK: render("host/qemu-hook.sh.j2"), **mounts},
        start=(f"systemctl enable --now {units}", restart) if units else (restart,),
        stop=(f"systemctl disable {units}",) if units else (),
        refresh=("systemctl daemon-reload",) if units else (),
    )
