"""The boot arguments that a plan needs, for Linux or for Xen."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from vmplace.host.bootargs import (
    MAX_LENGTH,
    kernel_words,
    key_of,
    parse_bootargs,
    takes_node_counts,
)
from vmplace.host.model import Host
from vmplace.host.shares import RECORD_KEYS, Shares, page_counts, recorded_shares
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.tuning.isolation import isolation_arguments
from vmplace.tuning.pools import Arguments, described, guests, pool_arguments
from vmplace.tuning.sharing import Pools, others_pages, pools_for
from vmplace.units import MIB

_OWN_ARGUMENTS = 256  # bytes left for root= and the like where the present line is unknown


class BootNeeds(NamedTuple):
    """What a host needs at every boot."""

    plan: Plan  # without the VMs that need nothing then
    shares: Shares  # what is vmplace's own on the host now
    pools: Pools


def boot_needs(plan: Plan, *, hook: bool = False, replacing: bool = False) -> BootNeeds:
    """The needs of a plan, whose VMs get their pages and CPUs at their start if there is a `hook`.

    With `replacing`, all of the host's pools and isolation count as vmplace's own.
    """
    host = plan.host
    if replacing:
        booted = page_counts(parse_bootargs(host.cmdline or "", host).pages)
        shares = Shares(booted | Counter(host.pool_pages), Counter(), host.cpus | host.offline)
    else:
        shares = host_shares(plan)
    pools = pools_for(plan, shares, others_pages(plan, shares), lent=hook)
    vms = tuple(vm for vm in plan.vms if vm.request.realtime or not hook)
    return BootNeeds(replace(plan, vms=vms), shares, pools)


def host_shares(plan: Plan) -> Shares:
    """What the host's records say. A line without any is vmplace's if it is just the plan's."""
    host, shares = plan.host, recorded_shares(plan.host)
    present = kernel_words(host.cmdline or "")
    if not present or any(key_of(word) in RECORD_KEYS for word in present):
        return shares
    bare, nothing = replace(plan, host=replace(host, cmdline=None)), Shares(Counter(), Counter())
    needs = BootNeeds(bare, nothing, Pools(page_counts(plan.pages)))
    for words in (kernel_arguments(needs, legacy).words for legacy in (False, True)):
        if set(words) <= set(present):
            made = parse_bootargs(" ".join(words), host)
            own = shares.own_pages | page_counts(made.pages)
            return shares._replace(own_pages=own, own_cpus=made.isolated & plan.isolate)
    return shares


def kernel_cmdline(plan: Plan, *, legacy: bool | None = None) -> str:
    """The arguments to set for Linux. `legacy` is for kernels before 5.16; None asks the host."""
    return " ".join(kernel_arguments(boot_needs(plan), legacy).words)


def missing_arguments(
    plan: Plan, host: Host, legacy: bool | None, *, hook: bool
) -> tuple[str, ...]:
    """All the arguments for Linux, unless `host`, as it is now, has booted with them."""
    wanted = kernel_arguments(boot_needs(plan, hook=hook), legacy).words
    present = kernel_words(host.cmdline or "")
    return () if all(w in present or key_of(w) in RECORD_KEYS for w in wanted) else wanted


def xen_cmdline(plan: Plan) -> str:
    """The arguments to add for the Xen hypervisor, which make Dom0 the host's share."""
    return " ".join(xen_arguments(plan).words)


def cmdline_text(plan: Plan, *, legacy: bool | None = None) -> str:
    """One line with the arguments for the plan's hypervisor, and nothing else."""
    xen = plan.hypervisor == "xen"
    return (xen_cmdline(plan) if xen else kernel_cmdline(plan, legacy=legacy)) + "\n"


def cmdline_notices(plan: Plan, *, legacy: bool | None = None) -> list[Notice]:
    """What the operator should know before booting with `cmdline_text`."""
    if plan.hypervisor == "xen":
        text = "these arguments go on the Xen hypervisor's command line, not on Dom0's kernel's"
        where = Notice("xen-arguments", text)
        return [where, *xen_arguments(plan).notices]
    needs = boot_needs(plan)
    arguments = kernel_arguments(needs, legacy)
    notices = list(arguments.notices)
    keys = set(map(key_of, arguments.words))
    present = (word for word in kernel_words(plan.host.cmdline or "") if key_of(word) in keys)
    if stale := [word for word in present if word not in arguments.words]:
        text = f"these arguments take the place of the host's {' '.join(stale)}"
        notices.append(Notice("replaces-arguments", text))
    if needs.pools.shared:
        text = (
            f"the plan uses {described(needs.pools.shared)} that the host has already; if other "
            "programs need them, list them under set_aside"
        )
        notices.append(Notice("uses-present-pages", text))
    if _too_long(arguments):
        text = (
            f"the arguments take {len(' '.join(arguments.words))} of the {MAX_LENGTH} bytes that "
            "the kernel reads; check that the host's own arguments still fit"
        )
        notices.append(Notice("arguments-long", text))
    return notices


def kernel_arguments(needs: BootNeeds, legacy: bool | None) -> Arguments:
    """Arguments for Linux. Under Xen there are none: Dom0 backs no guest."""
    plan, shares, pools = needs
    if plan.hypervisor == "xen":
        return Arguments()
    nodes = frozenset(pool.node for pool in pools.pages)
    per_node = takes_node_counts(plan.host, nodes) if legacy is None else not legacy
    if not pools.pages and not shares.own_pages:  # the host's own arguments stay as they are
        pools = Pools()
    rest = (_page_movers(plan), isolation_arguments(plan, shares, legacy), _idle_limit(plan))
    arguments = _joined(pool_arguments(plan, pools, per_node), *rest)
    if per_node and _too_long(arguments):
        arguments = _joined(pool_arguments(plan, pools, per_node=False), *rest)
    if _too_long(arguments):
        implied = {w.replace("nohz_full", "rcu_nocbs") for w in arguments.words if "nohz_full" in w}
        words = tuple(word for word in arguments.words if word not in implied)
        arguments = Arguments(words, arguments.notices)
    return arguments


def xen_arguments(plan: Plan, *, replacing: bool = False) -> Arguments:
    """Arguments for Xen. Without `max:`, Dom0 could balloon back into the guests' memory."""
    mib = -(-sum(budget.host_kib for budget in plan.budgets) // MIB)
    words, notices = [], []
    xen = plan.host.xen
    # The plan counts all that a Dom0 of a fixed size has as taken, and its services may need it.
    if xen and not xen.dom0_balloons and not replacing and xen.dom0_kib // MIB > mib > 0:
        mib = xen.dom0_kib // MIB
        text = f"Dom0 keeps its present {mib} MiB; `host-config --replace-tuning` shrinks it"
        notices.append(Notice("dom0-keeps-memory", text))
    if not mib:
        text = "the plan reserves no memory for Dom0; set reserve.memory to get dom0_mem"
        notices.append(Notice("no-dom0-memory", text))
    elif plan.host.arch == "x86_64":
        words.append(f"dom0_mem={mib}M,max:{mib}M")
    else:
        words.append(f"dom0_mem={mib}M")
    if plan.host_cpus:
        words.append(f"dom0_max_vcpus={len(plan.host_cpus)}")
    else:
        text = "the plan reserves no CPU for Dom0, which will run on the guests' CPUs"
        notices.append(Notice("no-dom0-cpus", text))
    if plan.max_cstate is not None and plan.host.arch == "x86_64":
        words.append(f"max_cstate={plan.max_cstate}")
    return Arguments(tuple(words), tuple(notices))


def transparent_hugepage(plan: Plan) -> str | None:
    """`never` when every guest is on huge pages. None leaves the host's setting."""
    huge = all(demand.huge for guest in guests(plan) for demand in guest.demands)
    chosen = _host_chose(plan, "transparent_hugepage", "never")
    return "never" if huge and guests(plan) and not chosen else None


def numa_balancing(plan: Plan) -> bool | None:
    """On for guests left to numad, off when all memory is bound. None leaves the host's setting."""
    if any(vm.placement.automatic for vm in plan.vms):
        return True
    bound = all(cell.nodes for guest in guests(plan) for cell in guest.cells)
    chosen = _host_chose(plan, "numa_balancing", "disable")
    return False if bound and guests(plan) and not chosen else None


def _host_chose(plan: Plan, key: str, instead_of: str) -> bool:
    """Whether the host boots with another value. That stays, as guests do not depend on it."""
    words = [word for word in kernel_words(plan.host.cmdline or "") if key_of(word) == key]
    return bool(words) and words[-1].partition("=")[2] != instead_of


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


def _idle_limit(plan: Plan) -> Arguments:
    if plan.max_cstate is None:
        return Arguments()
    if plan.host.arch != "x86_64":
        text = f"max_cstate has no kernel argument on {plan.host.arch}"
        return Arguments(notices=(Notice("no-cstate-argument", text),))
    drivers = ("processor",) if plan.host.vendor == "AMD" else ("processor", "intel_idle")
    return Arguments(tuple(f"{driver}.max_cstate={plan.max_cstate}" for driver in drivers))
