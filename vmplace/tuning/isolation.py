"""The arguments that divide the CPUs: a plan's isolation, added to the host's own."""

import re
from collections.abc import Iterable, Iterator, Mapping

from vmplace.arithmetic import lists_by_key
from vmplace.host.bootargs import kernel_version, kernel_words, key_of, parse_bootargs, quiet_cpus
from vmplace.host.model import Host, cpus_of
from vmplace.host.shares import KEPT_CPUS, OWN_CPUS, Shares
from vmplace.idset import EMPTY, IdSet, format_ids, kernel_mask
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.tuning.pools import Arguments, guests

_RHEL_8_2 = 193  # the build number of its kernel
_HOUSEKEEPING_KEYS = (
    "irqaffinity",
    "systemd.cpu_affinity",
    "tuned.non_isolcpus",
    "workqueue.unbound_cpus",
    "kthread_cpus",
)
# They change only together.
PARTITION_KEYS = ("isolcpus", "nohz_full", "rcu_nocbs", *_HOUSEKEEPING_KEYS, OWN_CPUS, KEPT_CPUS)
_QUIET_LISTS = ("managed_irq", "domain", "nohz", "rcu_nocbs")


def isolation_arguments(plan: Plan, shares: Shares, legacy: bool | None) -> Arguments:
    """Each of the host's lists keeps its CPUs, but for those that vmplace added to it earlier."""
    host, wanted = plan.host, _wanted(plan, shares)
    if not wanted and not shares.own_cpus:
        return Arguments()
    present = [w for w in kernel_words(host.cmdline or "") if key_of(w) in PARTITION_KEYS]
    if not shares.own_cpus and _serves(plan):
        return Arguments(tuple(present))
    now = parse_bootargs(host.cmdline or "", host).lists
    theirs = {name: now.get(name, EMPTY) - shares.own_cpus for name in _QUIET_LISTS}
    theirs["domain"] |= host.isolated - shares.own_cpus
    lists = _with_isolated(theirs, wanted, host, legacy) if wanted else theirs
    quiet = lists["domain"] | lists["nohz"]
    if not (housekeeping := plan.host_cpus - quiet or host.cpus - quiet):
        text = "no further CPU is isolated, as none would be left for the kernel"
        notice = Notice("no-cpu-for-kernel", text)
        return Arguments(tuple(present), (notice,))
    words = [*_quiet_words(lists), *_housekeeping_words(plan, shares, quiet, housekeeping)]
    if (own := wanted - theirs["domain"]) and host.cmdline is not None:
        words.append(f"{OWN_CPUS}={format_ids(own)}")
        if kept := theirs["domain"] - _in_use(host, guests(plan)):
            words.append(f"{KEPT_CPUS}={format_ids(kept)}")
    text = "CPU 0 boots the kernel and keeps its timer tick; reserve it for the host"
    boot_cpu = Notice("boot-cpu-isolated", text)
    return Arguments(
        tuple(words), (boot_cpu,) if 0 in wanted | lists["nohz"] - theirs["nohz"] else ()
    )


def host_side(plan: Plan, shares: Shares) -> IdSet:
    """The reserved CPUs, less those that the host's own arguments keep its work off."""
    now = parse_bootargs(plan.host.cmdline or "", plan.host)
    quiet = (now.isolated | now.nohz_full | quiet_cpus(plan.host)) - shares.own_cpus
    return plan.host_cpus - quiet or plan.host_cpus


def _wanted(plan: Plan, shares: Shares) -> IdSet:
    """The plan's real-time CPUs, and those that are isolated now for something that stays."""
    staying = [*(guest.dedicated_cpus for guest in plan.taken), *(s.cpus for s in plan.set_aside)]
    isolated = plan.host.isolated if plan.isolate else shares.own_cpus & plan.host.isolated
    return plan.isolate | (isolated & EMPTY.union(*staying))


def others_cpus(plan: Plan, shares: Shares) -> IdSet:
    """The CPUs that vmplace did not isolate, and that no existing domain is pinned to."""
    host = plan.host
    isolated = host.isolated | parse_bootargs(host.cmdline or "", host).isolated
    present = (vm.request.current for vm in plan.vms if vm.request.current)
    return isolated - shares.own_cpus - _in_use(host, [*plan.taken, *present])


def _in_use(host: Host, placements: Iterable[Placement]) -> IdSet:
    """The CPUs of the cores that any thread of these guests is pinned to."""
    pins = (pin for at in placements for pin in (at.cpus, at.emulator, *at.iothreads.values()))
    return cpus_of(host.cores_of(EMPTY.union(*(pin for pin in pins if not pin >= host.cpus))))


def _serves(plan: Plan) -> bool:
    """Whether the host's present partition keeps its work off all that is to be isolated."""
    now = parse_bootargs(plan.host.cmdline or "", plan.host)
    return plan.isolate <= (quiet_cpus(plan.host) & now.nohz_full) - now.irqaffinity


def _with_isolated(
    theirs: Mapping[str, IdSet], wanted: IdSet, host: Host, legacy: bool | None
) -> dict[str, IdSet]:
    """The lists with `wanted` added. A CPU that is out of load balancing is in all of them."""
    isolated = theirs["domain"] | wanted
    if (kernel_version(host) or (99, 0)) < (5, 18):  # it ignores a list that differs from the first
        isolated |= theirs["nohz"] | theirs["managed_irq"]
    lists = {name: cpus | isolated for name, cpus in theirs.items()}
    if not theirs["managed_irq"] and not _has_managed_irq(host, legacy):
        lists["managed_irq"] = EMPTY
    return lists


def _quiet_words(lists: Mapping[str, IdSet]) -> Iterator[str]:
    flags = lists_by_key((lists[flag], flag) for flag in ("managed_irq", "domain") if lists[flag])
    for cpus, names in flags.items():
        yield f"isolcpus={','.join([*([] if names == ['domain'] else names), format_ids(cpus)])}"
    for key, name in (("nohz_full", "nohz"), ("rcu_nocbs", "rcu_nocbs")):
        if lists[name]:
            yield f"{key}={format_ids(lists[name])}"


def _housekeeping_words(
    plan: Plan, shares: Shares, quiet: IdSet, housekeeping: IdSet
) -> Iterator[str]:
    """The host's lists of where its work may run. They only lose CPUs, unless none is left."""
    host = plan.host
    now = parse_bootargs(host.cmdline or "", host).lists
    keys = [key for key in map(key_of, kernel_words(host.cmdline or "")) if key in now]
    closed = quiet.union(*(guest.dedicated_cpus for guest in guests(plan)))
    isolating = bool(_wanted(plan, shares))
    for key in dict.fromkeys(["irqaffinity"] * isolating + keys):
        if key not in _HOUSEKEEPING_KEYS:
            continue
        theirs = EMPTY if shares.own_cpus >= host.cpus else now.get(key, EMPTY) & host.cpus
        if isolating:
            cpus = theirs - (closed if key == "irqaffinity" else quiet) or housekeeping
        elif key == "irqaffinity" and theirs == housekeeping:
            continue  # vmplace wrote it
        else:
            cpus = theirs
        if cpus:
            yield f"{key}={kernel_mask(cpus) if key.startswith('tuned') else format_ids(cpus)}"


def _has_managed_irq(host: Host, legacy: bool | None) -> bool:
    """Where `isolcpus` does not know that flag, it voids the whole argument."""
    if rhel8 := re.match(r"4\.18\.0-([0-9]{1,4})\..*el8", host.kernel or ""):
        return int(rhel8[1]) >= _RHEL_8_2  # which carried it back from Linux 5.6
    version = kernel_version(host)
    return version >= (5, 6) if version else not legacy
