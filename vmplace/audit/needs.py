"""What a rule needs to know of a host. Each need gives the reason to skip the rule, or None."""

from collections.abc import Callable

from vmplace.audit.rule import Need
from vmplace.audit.scene import Scene
from vmplace.host import gaps
from vmplace.host.abilities import has_mount
from vmplace.host.model import Host
from vmplace.notice import Notice

_KERNEL_UNKNOWN = (
    "the kernel's settings are unknown; "
    "audit on the host itself, or give --host a copy of its /sys and /proc"
)
_SNAPSHOT = "or give --host a snapshot from `vmplace probe -o` there"


def need(reason: str, is_met: Callable[[Scene], object]) -> Need:
    """The need that skips a rule for this reason, unless the scene meets it."""
    return lambda scene: None if is_met(scene) else reason


def described(lack: str, is_met: Callable[[Host], object]) -> Need:
    """A need of the host's description. `lack` completes the words "the host's description"."""
    return need(f"the host's description {lack}", lambda scene: is_met(scene.host))


def _listed(what: str, notes: frozenset[Notice]) -> Need:
    return described(f"does not list {what}", lambda host: not gaps.lacks(host, notes))


def _knows_page_movers(scene: Scene) -> bool:
    system = scene.system
    return (system.ksm_across_nodes, system.numa_balancing, system.numad) != (None,) * 3


def _can_read_processes(scene: Scene) -> bool:
    running = {vm.name for vm in scene.vms if vm.running}
    return not running or not running.isdisjoint(scene.threads)


def _knows_mounts(scene: Scene) -> bool:
    wanted = any(vm.placement.on_huge_pages for vm in scene.vms)
    return not wanted or has_mount(scene.host, 0) is not None


def _knows_groups(scene: Scene) -> bool:
    wanted = any(vm.domain.hostdevs for vm in scene.vms)
    return not wanted or any(device.iommu_group is not None for device in scene.host.devices)


memory = described(
    "has no memory sizes; give them with --node-memory",
    lambda host: all(node.memory_kib is not None for node in host.nodes),
)
pools = described("does not list pools of huge pages", lambda host: host.pool_pages)
caches = described("does not list L3 caches", lambda host: host.l3_kib)
vendor = described("does not name the CPU vendor", lambda h: h.vendor or h.arch != "x86_64")
devices = described("does not list PCI devices", lambda h: h.devices or len(h.node_cores) < 2)
siblings = _listed("siblings", gaps.SIBLINGS)
core_kinds = _listed("kinds of core", gaps.CORE_KINDS)
isolation = _listed("isolated CPUs", gaps.ISOLATION)
cmdline = need(_KERNEL_UNKNOWN, lambda scene: scene.host.cmdline is not None)
interrupts = need(_KERNEL_UNKNOWN, lambda scene: scene.system.interrupts is not None)
page_movers = need(_KERNEL_UNKNOWN, _knows_page_movers)
governors = need("no cpufreq governor can be read", lambda scene: scene.system.governors)
connection = need(
    "there is no connection, so no domain is known to run",
    lambda scene: scene.connected or any(vm.running for vm in scene.vms),
)
processes = need(
    "the guests' processes cannot be read; audit as root on the host itself", _can_read_processes
)
cache_ids = need(
    "the host's description does not give the ids of its L3 caches",
    lambda s: s.host.cache_ids or not any(vm.domain.settings.cache_shares for vm in s.vms),
)
security_driver = described(
    "does not name libvirt's security driver; use --connect", lambda host: host.security_driver
)
mounts = need("the host's description does not list its hugetlbfs mounts", _knows_mounts)
iommu_groups = need("the host's description does not list IOMMU groups", _knows_groups)
cpupools = need(
    f"the cpupools are unknown; audit as root on the host itself, {_SNAPSHOT}",
    lambda s: (s.host.xen and s.host.xen.cpupools) or not any(vm.xen for vm in s.vms),
)
xen_memory = need(
    f"the nodes' free memory is unknown; --connect to the host, {_SNAPSHOT}",
    lambda scene: scene.host.xen or not any(vm.xen for vm in scene.vms),
)
