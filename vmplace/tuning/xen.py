"""The configuration of a Xen host: Dom0 as the host's share, and cpupools for shared VMs."""

from collections.abc import Iterator
from dataclasses import dataclass

from vmplace.arithmetic import lists_by_key
from vmplace.host.bootargs import key_of
from vmplace.host.hook import CPUPOOLS, LIBXL_HOOK, cpupools_text
from vmplace.idset import IdSet
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.templating import render
from vmplace.tuning.cmdline import xen_arguments
from vmplace.tuning.merge import BootChange
from vmplace.tuning.parts import Part, grub_part, service
from vmplace.tuning.pools import guests


@dataclass(frozen=True)
class CpuPool:
    """A Xen cpupool on one node, and the domains that belong in it."""

    name: str
    cpus: IdSet
    domains: tuple[str, ...]


def xen_boot_change(plan: Plan, *, replacing: bool = False) -> BootChange:
    """The change to the hypervisor's command line, which no host description holds."""
    arguments = xen_arguments(plan, replacing=replacing)
    keys = {key_of(word) for word in arguments.words}
    if plan.host_cpus:  # both would fix Dom0's vCPUs to other CPUs than the reserved ones
        keys |= {"dom0_vcpus_pin", "dom0_nodes"}
    notices = list(arguments.notices)
    pooled = {name for pool in cpupools(plan) for name in pool.domains}
    if left := [vm.name for vm in plan.vms if vm.placement.floating and vm.name not in pooled]:
        text = (
            f"no cpupool for {', '.join(left)}, whose pins alone place them: a cpupool takes two "
            "or more CPUs of one node, which neither Dom0 nor a VM outside it uses"
        )
        notices.append(Notice("no-cpupool", text, *left))
    return BootChange(tuple(sorted(keys)), arguments.words, notices=tuple(notices))


def cpupools(plan: Plan) -> list[CpuPool]:
    """A cpupool for each node's shared VMs. A CPU can be in only one, so overlaps get none."""
    users = lists_by_key((guest.cpus, guest.name) for guest in guests(plan))
    pools: dict[int, CpuPool] = {}
    for cpus in sorted({vm.placement.cpus for vm in plan.vms if vm.placement.floating}, key=sorted):
        nodes = plan.host.nodes_of(cpus)
        overlaps = cpus & plan.host_cpus or any(cpus & other for other in users if other != cpus)
        if len(nodes) == 1 and len(cpus) > 1 and not overlaps:
            node = min(nodes)
            pools.setdefault(node, CpuPool(f"vmplace-node{node}", cpus, tuple(users[cpus])))
    return list(pools.values())


def xen_parts(plan: Plan, boot: BootChange) -> Iterator[Part]:
    """Every part that the plan has a use for."""
    if boot.keys:
        yield grub_part("Xen's arguments, with a GRUB drop-in", "GRUB_CMDLINE_XEN", boot)
    if plan.host_cpus:
        order = [cpu for core in plan.host.cores for cpu in core.cpus if cpu in plan.host_cpus]
        files = {"etc/vmplace/dom0.sh": render("host/dom0.sh.j2", cpus=order)}
        about = "Pins each of Dom0's vCPUs to one reserved CPU at boot."
        yield service("dom0", "Dom0's vCPU pins", about, files, "xen")
    if pools := cpupools(plan):
        xen = plan.host.xen  # `xl cpupool-numa-split` renames the first pool
        names = {
            "pools": pools,
            "first": xen.cpupools[0].name if xen and xen.cpupools else "Pool-0",
        }
        files = {
            "etc/vmplace/cpupools.sh": render("host/cpupools.sh.j2", **names),
            CPUPOOLS: cpupools_text((name, p.name, p.cpus) for p in pools for name in p.domains),
            LIBXL_HOOK: render("host/libxl-hook.sh.j2", **names),
        }
        about = (
            "Gives each node's shared VMs a scheduler of their own. libvirt cannot name a "
            "cpupool, so a hook moves each VM into its pool as it starts (libvirt 6.5 or later)."
        )
        yield service("cpupools", "A cpupool per node", about, files, "xen")
