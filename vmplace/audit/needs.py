"""What a rule may lack. Each function gives the reason to skip it, or None."""

from vmplace.audit.scene import Scene
from vmplace.host import gaps

_LIVE = "audit on the host itself, or give --host a copy of its /sys and /proc"


def memory(scene: Scene) -> str | None:
    """The size of every node."""
    if any(node.memory_kib is None for node in scene.host.nodes):
        return "the host's description has no memory sizes; give them with --node-memory"
    return None


def pools(scene: Scene) -> str | None:
    """The pools of huge pages, be they empty."""
    if not scene.host.pool_pages:
        return "the host's description does not list pools of huge pages"
    return None


def siblings(scene: Scene) -> str | None:
    """Which CPUs share a core."""
    lacking = gaps.lacks(scene.host, gaps.SIBLINGS)
    return "the host's description does not list siblings" if lacking else None


def caches(scene: Scene) -> str | None:
    """The L3 groups."""
    return None if scene.host.l3_kib else "the host's description does not list L3 caches"


def core_kinds(scene: Scene) -> str | None:
    """Which cores are fast."""
    lacking = gaps.lacks(scene.host, gaps.CORE_KINDS)
    return "the host's description does not list kinds of core" if lacking else None


def vendor(scene: Scene) -> str | None:
    """Who made an x86 CPU."""
    if scene.host.arch == "x86_64" and not scene.host.vendor:
        return "the host's description does not name the CPU vendor"
    return None


def devices(scene: Scene) -> str | None:
    """The PCI devices, where there is more than one node for them to be on."""
    if len(scene.host.node_cores) > 1 and not scene.host.devices:
        return "the host's description does not list PCI devices"
    return None


def isolation(scene: Scene) -> str | None:
    """Which CPUs the kernel isolates."""
    lacking = gaps.lacks(scene.host, gaps.ISOLATION)
    return "the host's description does not list isolated CPUs" if lacking else None


def cmdline(scene: Scene) -> str | None:
    """The kernel's command line."""
    return f"the kernel's settings are unknown; {_LIVE}" if scene.host.cmdline is None else None


def interrupts(scene: Scene) -> str | None:
    """/proc/interrupts."""
    lacking = scene.system.interrupts is None
    return f"the kernel's settings are unknown; {_LIVE}" if lacking else None


def page_movers(scene: Scene) -> str | None:
    """The state of at least one of KSM, NUMA balancing and numad."""
    system = scene.system
    lacking = (system.ksm_across_nodes, system.numa_balancing, system.numad) == (None,) * 3
    return f"the kernel's settings are unknown; {_LIVE}" if lacking else None


def governors(scene: Scene) -> str | None:
    """The cpufreq governors."""
    return None if scene.system.governors else "no cpufreq governor can be read"


def connection(scene: Scene) -> str | None:
    """Domains that run."""
    if scene.connected or any(vm.running for vm in scene.vms):
        return None
    return "there is no connection, so no domain is known to run"


def processes(scene: Scene) -> str | None:
    """The QEMU process of at least one domain, if any runs."""
    running = [vm for vm in scene.vms if vm.running]
    if running and not any(vm.name in scene.threads for vm in running):
        return "the guests' processes cannot be read; audit as root on the host itself"
    return None
