"""The boot arguments that a plan needs, for Linux or for Xen."""

import re
from collections.abc import Sequence

from vmplace.host.bootargs import (
    MAX_LENGTH,
    kernel_version,
    kernel_words,
    key_of,
    parse_bootargs,
    quiet_cpus,
    takes_node_counts,
)
from vmplace.host.model import Host, Pages
from vmplace.idset import EMPTY, IdSet, format_ids, kernel_mask
from vmplace.model.plan import Plan
from vmplace.tuning.pools import Arguments, guests, pool_arguments
from vmplace.units import MIB

_OWN_ARGUMENTS = 256  # bytes left for root= and the like where the present line is unknown
_RHEL_8_2 = 193  # the build number of its kernel
# The arguments that divide the CPUs between the host and its guests. They change only together.
_HOUSEKEEPING_KEYS = (
    "systemd.cpu_affinity",
    "tuned.non_isolcpus",
    "workqueue.unbound_cpus",
    "kthread_cpus",
)
PARTITION_KEYS = ("isolcpus", "nohz_full", "rcu_nocbs", "irqaffinity", *_HOUSEKEEPING_KEYS)


def kernel_cmdline(plan: Plan, *, legacy: bool | None = None) -> str:
    """The arguments to add for Linux. `legacy` is for kernels before 5.16; None asks the host."""
    return " ".join(kernel_arguments(plan, plan.pages, legacy).words)


def xen_cmdline(plan: Plan) -> str:
    """The arguments to add for the Xen hypervisor, which make Dom0 the host's share."""
    return " ".join(xen_arguments(plan).words)


def cmdline_text(plan: Plan, *, legacy: bool | None = None) -> str:
    """One line with the arguments for the plan's hypervisor, and nothing else."""
    xen = plan.hypervisor == "xen"
    return (xen_cmdline(plan) if xen else kernel_cmdline(plan, legacy=legacy)) + "\n"


def cmdline_notices(plan: Plan, *, legacy: bool | None = None) -> list[str]:
    """What the operator should know before booting with `cmdline_text`."""
    if plan.hypervisor == "xen":
        where = "these arguments go on the Xen hypervisor's command line, not on Dom0's kernel's"
        return [where, *xen_arguments(plan).notices]
    arguments = kernel_arguments(plan, plan.pages, legacy)
    notices = list(arguments.notices)
    if _too_long(arguments):
        notices.append(
            f"the arguments take {len(' '.join(arguments.words))} of the {MAX_LENGTH} bytes that "
            "the kernel reads; check that the host's own arguments still fit"
        )
    return notices


def kernel_arguments(plan: Plan, pages: Sequence[Pages], legacy: bool | None) -> Arguments:
    """Arguments for Linux with these pools. Under Xen there are none: Dom0 backs no guest."""
    if plan.hypervisor == "xen":
        return Arguments()
    nodes = frozenset(pool.node for pool in pages)
    per_node = takes_node_counts(plan.host, nodes) if legacy is None else not legacy
    rest = (_page_movers(plan), _isolation(plan, legacy), _idle_limit(plan))
    arguments = _joined(pool_arguments(plan, pages, per_node), *rest)
    if per_node and _too_long(arguments):
        arguments = _joined(pool_arguments(plan, pages, per_node=False), *rest)
    if _too_long(arguments):  # nohz_full implies it
        words = tuple(word for word in arguments.words if not word.startswith("rcu_nocbs="))
        arguments = Arguments(words, arguments.notices)
    return arguments


def xen_arguments(plan: Plan) -> Arguments:
    """Arguments for Xen. Without `max:`, Dom0 could balloon back into the guests' memory."""
    mib = -(-sum(budget.host_kib for budget in plan.budgets) // MIB)
    words, notices = [], []
    if not mib:
        notices.append("the plan reserves no memory for Dom0; set reserve.memory to get dom0_mem")
    elif plan.host.arch == "x86_64":
        words.append(f"dom0_mem={mib}M,max:{mib}M")
    else:
        words.append(f"dom0_mem={mib}M")
    if plan.host_cpus:
        words.append(f"dom0_max_vcpus={len(plan.host_cpus)}")
    else:
        notices.append("the plan reserves no CPU for Dom0, which will run on the guests' CPUs")
    if plan.max_cstate is not None and plan.host.arch == "x86_64":
        words.append(f"max_cstate={plan.max_cstate}")
    return Arguments(tuple(words), tuple(notices))


def transparent_hugepage(plan: Plan) -> str | None:
    """`never` when every guest is on huge pages. None leaves the host's setting."""
    huge = all(cell.huge for guest in guests(plan) for cell in guest.cells)
    return "never" if huge and guests(plan) else None


def numa_balancing(plan: Plan) -> bool | None:
    """On for guests left to numad, off when all memory is bound. None leaves the host's setting."""
    if any(vm.placement.automatic for vm in plan.vms):
        return True
    bound = all(cell.nodes for guest in guests(plan) for cell in guest.cells)
    return False if bound and guests(plan) else None


def _isolated_cpus(plan: Plan) -> IdSet:
    """The plan's real-time CPUs, and those that are isolated now for something that stays."""
    staying = [*(guest.dedicated_cpus for guest in plan.taken), *(s.cpus for s in plan.set_aside)]
    return plan.isolate | (plan.host.isolated & EMPTY.union(*staying))


def _joined(*parts: Arguments) -> Arguments:
    return Arguments(
        tuple(word for part in parts for word in part.words),
        tuple(notice for part in parts for notice in part.notices),
    )


def _too_long(arguments: Arguments) -> bool:
    return len(" ".join(arguments.words)) > MAX_LENGTH - _OWN_ARGUMENTS


def _page_movers(plan: Plan) -> Arguments:
    words = []
    if setting := transparent_hugepage(plan):
        words.append(f"transparent_hugepage={setting}")
    if (balancing := numa_balancing(plan)) is not None:
        words.append(f"numa_balancing={'enable' if balancing else 'disable'}")
    return Arguments(tuple(words))


def _isolation(plan: Plan, legacy: bool | None) -> Arguments:
    if not plan.isolate:
        return Arguments()
    isolated = _isolated_cpus(plan)
    present = [w for w in kernel_words(plan.host.cmdline or "") if key_of(w) in PARTITION_KEYS]
    if _serves(plan):
        return Arguments(tuple(present))
    housekeeping = plan.host_cpus - isolated or plan.host.cpus - isolated
    if not housekeeping:
        return Arguments(notices=("no CPU is isolated, as none would be left for the kernel",))
    flags = "managed_irq,domain," if _has_managed_irq(plan.host, legacy) else ""
    cpus = format_ids(isolated)
    words: tuple[str, ...] = (
        f"isolcpus={flags}{cpus}",
        f"nohz_full={cpus}",
        f"rcu_nocbs={cpus}",
        f"irqaffinity={format_ids(housekeeping)}",
    )
    ids, mask = format_ids(housekeeping), kernel_mask(housekeeping)
    more = dict.fromkeys(key for key in map(key_of, present) if key in _HOUSEKEEPING_KEYS)
    words += tuple(f"{key}={mask if key.startswith('tuned') else ids}" for key in more)
    notices = {
        "CPU 0 boots the kernel and keeps its timer tick; reserve it for the host": 0 in isolated,
        f"the host's present partition ({' '.join(present)}) does not isolate what the plan needs, "
        "so all of it is replaced": present and set(present) != set(words),
    }
    return Arguments(words, tuple(text for text, holds in notices.items() if holds))


def _serves(plan: Plan) -> bool:
    """Whether the host's present partition keeps its work off all that is to be isolated."""
    now = parse_bootargs(plan.host.cmdline or "", plan.host)
    return plan.isolate <= (quiet_cpus(plan.host) & now.nohz_full) - now.irqaffinity


def _has_managed_irq(host: Host, legacy: bool | None) -> bool:
    """Where `isolcpus` does not know that flag, it voids the whole argument."""
    if rhel8 := re.match(r"4\.18\.0-([0-9]{1,4})\..*el8", host.kernel or ""):
        return int(rhel8[1]) >= _RHEL_8_2  # which carried it back from Linux 5.6
    version = kernel_version(host)
    return version >= (5, 6) if version else not legacy


def _idle_limit(plan: Plan) -> Arguments:
    if plan.max_cstate is None:
        return Arguments()
    if plan.host.arch != "x86_64":
        return Arguments(notices=(f"max_cstate has no kernel argument on {plan.host.arch}",))
    drivers = ("processor",) if plan.host.vendor == "AMD" else ("processor", "intel_idle")
    return Arguments(tuple(f"{driver}.max_cstate={plan.max_cstate}" for driver in drivers))
