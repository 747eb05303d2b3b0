"""The few lines that go beside a plan in any format."""

from collections import Counter
from collections.abc import Sequence

from vmplace.arithmetic import lists_by_key
from vmplace.capacity.memory import is_hooked
from vmplace.host.abilities import has_mount
from vmplace.host.bootargs import default_page_kib
from vmplace.model.plan import Plan, Score
from vmplace.notice import Notice
from vmplace.phrases import abridged, count_of, name_list
from vmplace.units import format_size


def summary(plan: Plan) -> str:
    """What is planned on which host, in one line."""
    policies = Counter(vm.policy for vm in plan.vms)
    kinds = ", ".join(f"{n} {p}" if len(policies) > 1 else p for p, n in policies.items())
    vcpus = sum(vm.placement.vcpu_count for vm in plan.vms)
    memory = sum(vm.placement.memory_kib for vm in plan.vms)
    parts = [f"{count_of(vcpus, 'vCPU')} and {format_size(memory)} in all"]
    if kept := sum(vm.kept for vm in plan.vms):
        parts.append(f"{kept} kept in place")
    if others := {held.name for held in plan.taken}:
        on_hold = f" ({len(plan.held)} held)" if plan.held else ""
        parts.append(f"beside {count_of(len(others), 'other domain')}{on_hold}")
    if not plan.vms:
        if plan.stated:
            return f"no VMs on {plan.host.name}: {count_of(len(plan.stated), 'domain')} as stated"
        return f"no VMs on {plan.host.name}, {parts[-1]}"
    return f"{count_of(len(plan.vms), 'VM')} ({kinds}) on {plan.host.name}: {', '.join(parts)}"


def verdict(plan: Plan) -> str | None:
    """Whether a better placement can exist. None for a plan with no dedicated VM to score."""
    if plan.score == Score():
        return None
    score, bound = (_score(s, bool(plan.host.l3_kib)) for s in (plan.score, plan.bound))
    parts = "sockets, nodes and L3 caches" if plan.host.l3_kib else "sockets and nodes"
    fewest = f"each dedicated VM is on as few {parts} as it can be"
    if plan.proven:
        together = f"no other way to fit these VMs together puts them on fewer {parts}"
        return f"This plan is proven best: {fewest if score == bound else together}."
    if score == bound:
        return f"This plan is not proven best in every respect, but {fewest}."
    return (
        f"This plan is not proven best. Its dedicated VMs use {score}, where what several VMs use "
        f"counts for each. No plan can use less than {bound}."
    )


def concessions(plan: Plan) -> list[Notice]:
    """What was given up, each thing once, with the VMs that it concerns."""
    names = lists_by_key((given.text, vm.name) for vm in plan.vms for given in vm.given_up)
    return [Notice("given-up", f"{name_list(vms)}: {text}", *vms) for text, vms in names.items()]


def mount_notice(plan: Plan) -> Notice | None:
    """For XML that is to be defined by hand: the page sizes that not every host has mounted."""
    sizes = {demand.page_kib or 0 for vm in plan.vms for demand in vm.placement.demands}
    unusual = sorted(sizes - {0, default_page_kib(plan.host)})
    if unknown := [format_size(kib) for kib in unusual if has_mount(plan.host, kib) is None]:
        text = (
            f"pages of {' and '.join(unknown)} need a hugetlbfs mount that few hosts have; "
            "`vmplace host-config` makes it"
        )
        return Notice("needs-mount", text)
    return None


def pool_notice(plan: Plan) -> Notice | None:
    """How to get the huge pages that the host lacks, if it lacks any."""
    have = plan.host.pool_pages
    needing = (vm.placement for vm in plan.vms if vm.placement.on_huge_pages)
    if all(is_hooked(plan.host, at) for at in needing) and not any(s.pages for s in plan.set_aside):
        return None
    short: Counter[int] = Counter()
    for pool in plan.pages:
        short[pool.page_kib] += max(0, pool.count - have.get((pool.node, pool.page_kib), 0))
    if not short.total():
        return None
    lacking = " and ".join(f"{n} more of {format_size(size)}" for size, n in short.items() if n)
    text = (
        f"the host needs huge pages before these VMs can start ({lacking}); "
        "`vmplace apply --allocate-hugepages` makes them"
    )
    return Notice("needs-pages", text)


def _score(score: Score, has_l3: bool) -> str:
    groups = score.l3_groups if has_l3 else 0
    counts = ((score.sockets, "socket"), (score.nodes, "node"), (groups, "L3 group"))
    return ", ".join(count_of(number, noun) for number, noun in counts if number)


def first_concessions(texts: Sequence[Notice], most: int) -> list[Notice]:
    """At most this many lines, of which the last may count the concessions that are left out."""
    shown, more = abridged(texts, most - 1)
    if more < 2:
        return list(texts)
    text = f"{more} more things were given up; --full or --format table lists them"
    return [*shown, Notice("given-up", text)]
