"""The libvirt hook that takes a guest's CPUs and huge pages from the host only while it runs."""

from vmplace.capacity.cpus import owned_cores
from vmplace.capacity.memory import huge_pages_of
from vmplace.host.hook import PATH
from vmplace.host.model import cpus_of
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.templating import render
from vmplace.tuning.linux import mount_units, unmounted_sizes
from vmplace.tuning.merge import BootChange
from vmplace.tuning.parts import Part
from vmplace.tuning.pools import page_sizes
from vmplace.tuning.sharing import Pools


def hook_notices(plan: Plan) -> tuple[Notice, ...]:
    """What the hook cannot do on this host."""
    text = (
        "the host uses cgroup v1, where systemd cannot keep services off a guest's cores, so the "
        "hook only lends huge pages; boot with systemd.unified_cgroup_hierarchy=1 to get both"
    )
    v1 = Notice("hook-on-cgroup-v1", text)
    return (v1,) if plan.host.cgroup_version == 1 else ()


def hook_part(plan: Plan, at_boot: Pools, boot: BootChange) -> Part:
    """The hook for the plan's VMs, with the mounts that their pages need."""
    host = plan.host
    guests = {
        vm.name: (
            sorted(cpus_of(owned_cores(host, vm.placement)) - plan.host_cpus),
            huge_pages_of(host, vm.placement),
        )
        for vm in plan.vms
    }
    sizes = {pool.page_kib for _, pages in guests.values() for pool in pages}
    sizes -= set(page_sizes(at_boot.pages))
    mounts = mount_units(unmounted_sizes(plan, boot, sorted(sizes)))
    units = " ".join(path.rpartition("/")[2] for path in mounts)
    # libvirt looks for hooks and mounts when its daemon starts. Guests run on through a restart.
    restart = "systemctl try-restart 'libvirtd*.service' 'virtqemud*.service'"
    return Part(
        "hook",
        "A libvirt hook that lends CPUs and huge pages to running guests",
        "When one of the plan's VMs starts, the host's services and logins leave its cores, and "
        "its huge pages are made. Both come back when it stops, or fails to start. It needs no "
        "reboot, and runs beside your own hooks. Write it again whenever the plan changes. "
        "Where SELinux is enforcing it is not installed, as a hook that libvirt may not run stops "
        "every guest from starting.",
        {PATH: render("host/qemu-hook.sh.j2", guests=guests, online=host.cpus), **mounts},
        start=(f"systemctl enable --now {units}", restart) if units else (restart,),
        stop=(f"systemctl disable {units}",) if units else (),
        refresh=("systemctl daemon-reload",) if units else (),
    )
