"""What the operator keeps from the VMs: the host's own reserve, and what is set aside.

A policy comes from a file, or else from the records that plans leave in their domains and on the
host. No clock says which record is the last. Each names those that it replaces, as a commit names
its parents, and the records that no other replaces are in force.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, replace
from itertools import combinations, product
from typing import Any, NamedTuple

from vmplace.errors import ContradictionError
from vmplace.frozen import frozen
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.request import RESERVE_PARTS, Reserve, SetAside, Spec
from vmplace.phrases import count_of
from vmplace.units import format_exact

_DEFAULT = Reserve()
_MOST_REPLACED = 32  # ids in one record; those that a domain still has are kept past this
_HOST = "/"  # begins the name of a record that the host itself holds; no domain's name has it


class Conflict(NamedTuple):
    """Two records that are both in force, and that disagree."""

    parts: tuple[str, ...]  # keys of RESERVE_PARTS or names set aside; stating one settles it
    sources: tuple[str, ...]  # the domains that have them
    message: str


SETTLE = (
    "state the reserve and set_aside that you want in a file for --policy, or in the spec; "
    "the next plan that is applied records them in place of both"
)


@frozen
class HostPolicy:
    """The CPUs and memory that no VM may be given."""

    reserve: Reserve = field(default_factory=Reserve)
    set_aside: tuple[SetAside, ...] = ()
    source: str = field(default="", compare=False)  # where it was read, for messages
    remembered: bool = field(default=False, compare=False)  # it is from records, not from a file
    conflicts: tuple[Conflict, ...] = field(default=(), compare=False)
    # What the host's own record holds. A `HostState` adds the domains' records to these.
    on_host: tuple["PolicyRecord", ...] = field(default=(), compare=False)
    enforce: bool = True  # False: vmplace leaves the host's cgroups, interrupts and units alone
    drained: bool = field(default=False, compare=False)  # the host's own record says so

    @property
    def set_aside_cpus(self) -> IdSet:
        """All the CPUs that are set aside."""
        return EMPTY.union(*(item.cpus for item in self.set_aside))

    def with_spec(self, spec: Spec) -> "HostPolicy":
        """The policy for a plan of this spec. Each part that the spec states wins."""
        if self.remembered and spec.reserve.cpus:
            # Naming what is set aside among the host's CPUs is a usual way to keep VMs off it.
            aside = (entry.cpus for entry in self.inherited_by(spec).set_aside)
            own = spec.reserve.cpus.difference(*aside) or None
            spec = replace(spec, reserve=replace(spec.reserve, cpus=own))
        inherited = self.inherited_by(spec)
        if conflict := next(iter(inherited.conflicts), None):
            raise ContradictionError(conflict.message, SETTLE)
        stated = HostPolicy(spec.reserve, spec.set_aside)
        if first := next(_overlaps(stated, inherited), None):
            ours, theirs = first
            raise ContradictionError(
                f"a CPU has two uses: the plan is to keep {_parts(stated)[ours]}, and "
                f"{self.source} keeps {_parts(inherited)[theirs]}",
                "give each CPU one use; a spec's reserve, or its set_aside entry of the same name, "
                "wins, and {name: NAME, cpus: none} lifts an entry",
            )
        entries = (*inherited.set_aside, *(e for e in spec.set_aside if not e.lifts))
        reserve = replace(inherited.reserve, **spec.reserve.stated())
        enforce = self.enforce if spec.enforce is None else spec.enforce
        return HostPolicy(reserve, entries, self.source, self.remembered, enforce=enforce)

    def inherited_by(self, spec: Spec) -> "HostPolicy":
        """The parts of this policy that the spec neither states nor resets."""
        stated = {*_parts(HostPolicy(spec.reserve, spec.set_aside)), *spec.resets}
        if self.remembered and "reserve" in stated:
            stated.update(RESERVE_PARTS)
        if self.remembered and "set_aside" in stated:
            stated.update(map(_aside, self.set_aside))
        dropped = (name for part in stated for name in RESERVE_PARTS.get(part, ()))
        return replace(
            self,
            reserve=replace(self.reserve, **{name: getattr(_DEFAULT, name) for name in dropped}),
            set_aside=tuple(e for e in self.set_aside if _aside(e) not in stated),
            conflicts=tuple(c for c in self.conflicts if stated.isdisjoint(c.parts)),
        )

    def phrases(self) -> list[str]:
        """What it says, such as `CPUs 1-3 set aside for "dpdk"`. Defaults are left out."""
        return [*_parts(self).values(), *([] if self.enforce else ["enforce: false"])]


@frozen
class PolicyRecord:
    """A host's policy as a plan leaves it in the metadata of its domains, and on the host."""

    id: str
    replaces: tuple[str, ...] = ()  # the ids of earlier records
    reserve: Reserve = field(default_factory=Reserve)
    set_aside: tuple[SetAside, ...] = ()
    enforce: bool = True

    @property
    def policy(self) -> HostPolicy:
        """What it says."""
        return HostPolicy(self.reserve, self.set_aside, enforce=self.enforce)


def held_by_host(records: Iterable[PolicyRecord]) -> dict[str, PolicyRecord]:
    """The host's own records, under names that can stand beside those of domains."""
    return {f"{_HOST}{number}": record for number, record in enumerate(records)}


def worth_keeping(records: Iterable[PolicyRecord | None]) -> tuple[PolicyRecord, ...]:
    """Those of the records that a host must hold to remember what all of them come to."""
    latest = _in_force(held_by_host(filter(None, records))).values()
    telling = (record for record in latest if record.replaces or record.policy != HostPolicy())
    return tuple(sorted(telling, key=lambda record: record.id))


def remembered_policy(records: Mapping[str, PolicyRecord]) -> HostPolicy:
    """What the records of these holders come to. Those in force add up, or else conflict."""
    policies = {name: record.policy for name, record in _in_force(records).items()}
    if not policies:
        return HostPolicy()
    reserve = _DEFAULT
    for policy in policies.values():
        reserve = HostPolicy(reserve).with_spec(Spec((), policy.reserve)).reserve
    entries = dict.fromkeys(entry for policy in policies.values() for entry in policy.set_aside)
    source = "the metadata of " + " and ".join(dict.fromkeys(map(_holder, policies)))
    conflicts = (c for a, b in combinations(policies, 2) for c in _conflicts(a, b, policies))
    enforce = all(policy.enforce for policy in policies.values())
    return HostPolicy(reserve, tuple(entries), source, True, tuple(conflicts), enforce=enforce)


def next_record(policy: HostPolicy, records: Mapping[str, PolicyRecord]) -> PolicyRecord:
    """The record for a plan under this policy: the one in force, unless the plan changes it."""
    entries = tuple(sorted(policy.set_aside, key=lambda entry: entry.name))
    policy = HostPolicy(policy.reserve, entries, enforce=policy.enforce)
    if not records and policy == HostPolicy():
        return PolicyRecord("00000000")
    latest = list(_in_force(records).values())
    if len(latest) == 1 and latest[0].policy == policy:
        return latest[0]
    present = sorted({record.id for record in records.values()})
    earlier = dict.fromkeys([*present, *(old for record in latest for old in record.replaces)])
    replaces = tuple(earlier)[: max(_MOST_REPLACED, len(present))]
    from vmplace.model.policyid import policy_id  # hashlib is slow to import, and seldom needed

    new_id = policy_id(policy.reserve, _entries(policy).values(), replaces, policy.enforce)
    return PolicyRecord(new_id, replaces, policy.reserve, entries, policy.enforce)


def _in_force(records: Mapping[str, PolicyRecord]) -> dict[str, PolicyRecord]:
    """Each different record that no other replaces, by its first domain, or else by the host."""
    names = sorted(records, key=lambda name: (name.startswith(_HOST), name), reverse=True)
    holder = {records[name]: name for name in names}
    replaced = {old for record in holder for old in record.replaces}
    latest = [r for r in holder if r.id not in replaced] or list(holder)  # edits can make a cycle
    return {holder[record]: record for record in sorted(latest, key=holder.__getitem__)}


def _holder(name: str) -> str:
    return "the host" if name.startswith(_HOST) else f'"{name}"'


def _conflicts(a: str, b: str, policies: Mapping[str, HostPolicy]) -> Iterator[Conflict]:
    ours, theirs = _parts(policies[a]), _parts(policies[b])
    unlike = [(part, part) for part in ours if theirs.get(part, ours[part]) != ours[part]]
    for our, their in (*unlike, *_overlaps(policies[a], policies[b])):
        message = f"{_holder(a)} records {ours[our]}, but {_holder(b)} records {theirs[their]}"
        domains = tuple(name for name in (a, b) if not name.startswith(_HOST))
        yield Conflict((our, their), domains, message)


def _overlaps(a: HostPolicy, b: HostPolicy) -> Iterator[tuple[str, str]]:
    """Each part of `a` and other part of `b` that claim the same CPU."""
    ours, theirs = (
        {"cpus": policy.reserve.cpus, **{part: e.cpus for part, e in _entries(policy).items()}}
        for policy in (a, b)
    )
    for our, their in product(ours, theirs):
        if our != their and (ours[our] or EMPTY) & (theirs[their] or EMPTY):
            yield our, their


def _aside(entry: SetAside) -> str:
    """The entry's name as a part of a policy, which no key of RESERVE_PARTS can equal."""
    return f"set_aside/{entry.name}"


def _entries(policy: HostPolicy) -> dict[str, SetAside]:
    """What is set aside, by its name as a part. Entries of one name count as one."""
    found: dict[str, SetAside] = {}
    for entry in policy.set_aside:
        first = found.get(_aside(entry), SetAside(entry.name))
        cpus, pages = first.cpus | entry.cpus, first.pages + entry.pages
        found[_aside(entry)] = replace(entry, cpus=cpus, pages=pages)
    return found


def _parts(policy: HostPolicy) -> dict[str, str]:
    """Each part that differs from the default, in words that tell any two values apart."""
    changed = policy.reserve.stated()
    parts = {
        part: _RESERVE_WORDS[name](changed[name])
        for part, names in RESERVE_PARTS.items()
        for name in names
        if name in changed
    }
    for part, entry in _entries(policy).items():
        parts[part] = f'{" and ".join(_holdings(entry))} set aside for "{entry.name}"'
    return parts


def _holdings(entry: SetAside) -> Iterable[str]:
    if entry.cpus:
        yield "isolated " * entry.isolate + _cpus(entry.cpus)
    for pages in entry.pages:
        size = format_exact(pages.page_kib)
        yield f"{count_of(pages.count, 'page')} of {size} on node {pages.node}"


def _cpus(cpus: IdSet) -> str:
    return f"CPU{'s' * (len(cpus) > 1)} {format_ids(cpus)}"


_RESERVE_WORDS: Mapping[str, Callable[[Any], str]] = {
    "cpus": lambda cpus: f"{_cpus(cpus)} for the host",
    "cores_per_node": lambda count: f"{count_of(count, 'core')} of each node for the host",
    "cores_per_socket": lambda count: f"{count_of(count, 'core')} of each socket for the host",
    "memory_percent": lambda percent: f"{percent:.12g}% of each node's memory for the host",
    "memory_kib": lambda kib: f"{format_exact(kib)} of each node's memory for the host",
    "total_memory_kib": lambda kib: f"{format_exact(kib)} of memory for the host",
    "unused_cores": lambda _: "all unused cores for the host",
    "per_vm_kib": lambda kib: f"{format_exact(kib)} for each QEMU",
}
