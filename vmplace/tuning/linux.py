"""The configuration of a KVM host."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vmplace.capacity.policy import ovs_settings
from vmplace.host.abilities import has_mount
from vmplace.host.bootargs import default_page_kib, parse_bootargs
from vmplace.host.shares import page_counts
from vmplace.idset import EMPTY, IdSet, kernel_mask
from vmplace.model.plan import Plan
from vmplace.model.request import SetAside
from vmplace.templating import render
from vmplace.tuning.cmdline import BootNeeds, numa_balancing, transparent_hugepage
from vmplace.tuning.isolation import host_side
from vmplace.tuning.merge import BootChange
from vmplace.tuning.parts import Part, grub_part, key_pattern, service
from vmplace.tuning.pools import page_sizes
from vmplace.tuning.sharing import Pools
from vmplace.units import format_exact

# TuneD reads only one of these. Its packager chooses which, so its version does not tell.
_TUNED_FOLDERS = ("etc/tuned", "etc/tuned/profiles")


def linux_parts(needs: BootNeeds, boot: BootChange, hook: Part | None = None) -> Iterator[Part]:
    """Every part that the plan has a use for. With a `hook`, the host is not confined for good.

    Where the units of `vmplace enforce` are installed, what they do is left out.
    """
    plan = replace(needs.plan, host_cpus=host_side(needs.plan, needs.shares))
    if boot.keys:
        yield grub_part("Kernel arguments, with a GRUB drop-in", "GRUB_CMDLINE_LINUX", boot)
        yield _grubby(boot)
    if needs.pools.pages and not (_is_enforced(plan) and _boot_makes(plan, needs.pools, boot)):
        yield _pools(plan, needs.pools, boot)
    if plan.vms or not hook:
        yield _settings(plan)
    if hook:
        yield hook
    elif _guest_side(plan):
        yield _confinement(plan)
    yield from (_open_vswitch(plan, item) for item in plan.set_aside if item.cpus and item.pages)
    if not hook:
        yield _tuned(plan, boot)


def _is_enforced(plan: Plan) -> bool:
    return bool(plan.host.enforced) and (not plan.policy_record or plan.policy_record.enforce)


def _boot_makes(plan: Plan, pools: Pools, boot: BootChange) -> bool:
    """Whether the kernel's arguments give just these pools, with no surplus for a unit to free."""
    booted = parse_bootargs(" ".join(boot.added), plan.host).pages
    return page_counts(booted) == page_counts(pools.pages)


def _guest_side(plan: Plan) -> IdSet:
    """The CPUs to keep the host's work away from, unless it has no share or `enforce` does that."""
    return plan.host.cpus - plan.host_cpus if plan.host_cpus and not _is_enforced(plan) else EMPTY


def _grubby(boot: BootChange) -> Part:
    def call(words: tuple[str, ...]) -> tuple[str]:
        remove = f"--remove-args={shlex.quote(' '.join(boot.keys))}"
        add = f" --args={shlex.quote(' '.join(words))}" if words else ""
        return (f"grubby --update-kernel=ALL {remove}{add}",)

    about = "For RHEL and Fedora, instead of the drop-in."
    start = call(boot.added)
    if boot.merged is None:
        about += " Save the output of `grubby --info=ALL` first: removing cannot restore it."
    if boot.unseen:
        about += " It changes nothing if the host has huge pages or isolation among its arguments."
        found = shlex.quote(f'[" ]({key_pattern(boot.unseen)})=')
        start = (f"! grubby --info=ALL | grep -E {found} && {start[0]}",)
    title = "Kernel arguments, with grubby"
    return Part("grubby", title, about, start=start, stop=call(boot.restored))


def _pools(plan: Plan, pools: Pools, boot: BootChange) -> Part:
    sizes, total = page_sizes(pools.pages), page_counts(pools.pages)
    keys = [(node, size) for size in sizes for node in sorted(plan.host.memory_nodes)]
    booted = page_counts(parse_bootargs(" ".join(boot.added), plan.host).pages)
    script = render(
        "host/pools.sh.j2",
        pools=[(*key, total[key]) for key in keys],
        surplus=[(*key, booted[key], total[key]) for key in keys if booted[key] > total[key]],
        shares=[(*key, pools.own[key], pools.kept[key]) for key in keys if total[key]],
    )
    files = {"etc/vmplace/pools.sh": script}
    about = "Grows each node's pools early in every boot, and fails if the kernel grants too few."
    unmounted = unmounted_sizes(plan, boot, sizes)
    files |= mount_units(unmounted)
    if unmounted:
        about += (
            f" It also mounts hugetlbfs for {' and '.join(unmounted)} pages, without which libvirt "
            "cannot use them. To do both without a reboot, start vmplace-pools.service and then "
            "restart libvirtd or virtqemud. If qemu.conf sets hugetlbfs_mount, add "
            f"{' and '.join(f'/dev/hugepages{name}' for name in unmounted)} there."
        )
    return service("pools", "Huge page pools", about, files, "early")


def unmounted_sizes(plan: Plan, boot: BootChange, sizes: Iterable[int]) -> list[str]:
    """The page sizes, such as 1G, that need a hugetlbfs mount of vmplace's."""
    return [format_exact(size) for size in sizes if size != _systemd_mount_kib(plan, boot)]


def mount_units(sizes: Iterable[str]) -> dict[str, str]:
    """The unit for each of those sizes, by its path."""
    path = "etc/systemd/system/dev-hugepages{}.mount"
    return {path.format(size): render("host/hugepages.mount.j2", size=size) for size in sizes}


def _open_vswitch(plan: Plan, item: SetAside) -> Part:
    settings = ovs_settings(plan.host, item, plan.host_cpus)
    keys = " ".join(word.partition("=")[0].removeprefix("other_config:") for word in settings)
    return Part(
        f"ovs-{item.name}",
        f'Open vSwitch on what is set aside for "{item.name}"',
        "Only if that is OVS-DPDK. It reads the sizes and its own threads' mask when it restarts.",
        start=(f"ovs-vsctl --no-wait set Open_vSwitch . {' '.join(settings)}",),
        stop=(f"ovs-vsctl --no-wait remove Open_vSwitch . other_config {keys}",),
    )


def _systemd_mount_kib(plan: Plan, boot: BootChange) -> int | None:
    """The page size of systemd's /dev/hugepages after the next boot, if libvirt will have that.

    No other mount that the host has now counts. It may have been made by hand, or by the files of
    an earlier plan, and so be gone after the boot. A second mount of one size does no harm.
    """
    if boot.merged is None or has_mount(plan.host, default_page_kib(plan.host)) is False:
        return None
    return parse_bootargs(boot.merged, plan.host).default_page_kib


def _sysctls(plan: Plan) -> dict[str, int]:
    settings = {"vm.zone_reclaim_mode": 0} if len(plan.host.nodes) > 1 else {}
    if (balancing := numa_balancing(plan)) is not None and len(plan.host.nodes) > 1:
        settings["kernel.numa_balancing"] = int(balancing)
    # Otherwise the kernel stops each real-time vCPU for 50 ms every second.
    if any(vm.request.realtime for vm in plan.vms):
        settings |= {"kernel.sched_rt_runtime_us": -1, "vm.stat_interval": 10}
    return settings


def _settings(plan: Plan) -> Part:
    cpus = EMPTY.union(*(vm.placement.cpus or plan.host.cpus for vm in plan.vms))
    script = render("host/settings.sh.j2", cpus=sorted(cpus), numa=len(plan.host.nodes) > 1)
    files = {"etc/vmplace/settings.sh": script}
    if settings := _sysctls(plan):
        files["etc/sysctl.d/90-vmplace.conf"] = render("host/sysctl.conf.j2", settings=settings)
    about = "Keeps KSM from merging across nodes, and runs the guests' CPUs at full speed."
    return service("settings", "Sysctl, KSM and CPU governor settings", about, files, "late")


def _confinement(plan: Plan) -> Part:
    host, cpus = plan.host, plan.host_cpus
    local = {node: cpus & host.node_cpus(node) for node in sorted(host.nodes_of(cpus))}
    files = {
        "etc/vmplace/confine.sh": render(
            "host/confine.sh.j2", cpus=cpus, mask=kernel_mask(cpus), local=local
        ),
        "etc/systemd/system.conf.d/50-vmplace.conf": render("host/system.conf.j2", cpus=cpus),
        "etc/systemd/system/irqbalance.service.d/50-vmplace.conf": render(
            "host/irqbalance.conf.j2", banned=_guest_side(plan)
        ),
    }
    about = (
        "Only for a host that will not have the units of `vmplace enforce`. Keeps services, "
        "logins, interrupts and kernel work queues on the reserved CPUs."
    )
    return service("confine", "Confinement of the host to its CPUs", about, files, "late")


def _tuned(plan: Plan, boot: BootChange) -> Part:
    profile = render(
        "host/tuned.conf.j2",
        added=" ".join(boot.added),
        settings=_sysctls(plan),
        transparent_hugepage=transparent_hugepage(plan),
        numa=len(plan.host.nodes) > 1,
        cpus=plan.host_cpus,
        banned=_guest_side(plan),
    )
    about = (
        "Where TuneD runs, instead of every other part but the pools. It goes on top of the "
        "active profile. There is a copy for each of the two folders where distributions have "
        "TuneD look."
    )
    if stale := [word for word in boot.restored if word not in boot.added]:
        about += f" TuneD only adds kernel arguments, so take these out: {' '.join(stale)}"
    return Part(
        "tuned",
        "A TuneD profile",
        about,
        {f"{folder}/vmplace/tuned.conf": profile for folder in _TUNED_FOLDERS},
        start=("sh tuned.sh on",),
        stop=("sh tuned.sh off",),
        tools={"tuned.sh": render("host/tuned.sh.j2")},
    )
