"""The libvirt hook that takes a guest's CPUs and huge pages from the host only while it runs."""

from collections import Counter
from dataclasses import replace

from vmplace.capacity.cpus import owned_cores
from vmplace.capacity.memory import huge_pages_of
from vmplace.host.hook import PATH
from vmplace.host.model import Pages, cpus_of
from vmplace.model.plan import Plan
from vmplace.templating import render
from vmplace.tuning.linux import mount_units, unmounted_sizes
from vmplace.tuning.merge import BootChange
from vmplace.tuning.parts import Part
from vmplace.tuning.pools import page_sizes


def needed_at_boot(plan: Plan) -> Plan:
    """The plan as far as the host needs it at every boot: without its VMs' pages and settings."""
    counts = Counter({(pool.node, pool.page_kib): pool.count for pool in plan.pages})
    for pool in (pool for vm in plan.vms for pool in huge_pages_of(plan.host, vm.placement)):
        counts[pool.node, pool.page_kib] -= pool.count
    pages = tuple(Pages(*key, count) for key, count in (+counts).items())
    return replace(plan, pages=pages, vms=tuple(vm for vm in plan.vms if vm.request.realtime))


def hook_part(plan: Plan, boot: BootChange) -> Part:
    """The hook for the plan's VMs, with the mounts that their pages need."""
    host = plan.host
    guests = {
        vm.name: (
            sorted(cpus_of(owned_cores(host, vm.placement)) - plan.host_cpus),
            huge_pages_of(host, vm.placement),
        )
        for vm in plan.vms
    }
    sizes = set(page_sizes(plan.pages)).difference(page_sizes(needed_at_boot(plan).pages))
    mounts = mount_units(unmounted_sizes(plan, boot, sorted(sizes)))
    units = " ".join(path.rpartition("/")[2] for path in mounts)
    # libvirt looks for hooks and mounts when its daemon starts. Guests run on through a restart.
    restart = "systemctl try-restart 'libvirtd*.service' 'virtqemud*.service'"
    return Part(
        "hook",
        "A libvirt hook that lends CPUs and huge pages to running guests",
        "When one of the plan's VMs starts, the host's services and logins leave its cores, and "
        "its huge pages are made. Both come back when it stops, or fails to start. It needs no "
        "reboot, and runs beside your own hooks. Write it again whenever the plan changes.",
        {PATH: render("host/qemu-hook.sh.j2", guests=guests, online=host.cpus), **mounts},
        start=(f"systemctl enable --now {units}", restart) if units else (restart,),
        stop=(f"systemctl disable {units}",) if units else (),
        refresh=("systemctl daemon-reload",) if units else (),
    )
