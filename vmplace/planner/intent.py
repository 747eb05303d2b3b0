"""Intent across plans: the groups that earlier plans recorded, and what this plan records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.policy import policy_for
from vmplace.errors import BadReserveError, ContradictionError, DoesNotFitError, VmplaceError
from vmplace.model.constraints import (
    Group,
    Membership,
    contradictions,
    holders_of,
    recorded_groups,
)
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.policy import next_record, remembered_policy
from vmplace.model.request import Spec, VmRequest
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import listed, name_list
from vmplace.planner.request.expand import may_name

Memberships = Mapping[str, tuple[Membership, ...]]  # by the VM's name


def recalled_groups(state: HostState, spec: Spec, planned: Collection[str]) -> list[Group]:
    """The recorded groups that bind a VM of the spec. `planned` names its VMs that exist."""
    held = _memberships(state, spec, _entries(spec, planned))
    holders, by_name = holders_of(held), {entry.name: entry for entry in spec.vms}
    present = {*planned, *(domain.name for domain in state.domains if domain.holds_resources)}
    sources: dict[Group, str] = dict.fromkeys(spec.groups, "the spec")
    for stated, group in recorded_groups(held).items():
        joining = [entry.name for entry in _joining(by_name, stated, holders[stated])]
        names = sorted({*joining, *present.intersection(group.vms)})
        if joining or any(name in planned for name in names):
            source = f'the metadata of "{holders[stated][0]}"'
            sources.setdefault(replace(group, vms=tuple(names)), source)
    recalled = [group for group in sources if group not in spec.groups]
    if recalled:
        _check_agreement(sources, _entries(spec, planned))
    return [group for group in recalled if len(group.vms) > 1 or group.rule == "together"]


def _check_agreement(sources: Mapping[Group, str], entries: Mapping[str, VmRequest]) -> None:
    expanded = {
        replace(g, vms=(*g.vms, *(n for n, entry in entries.items() if entry.name in g.vms))): where
        for g, where in sources.items()
    }
    if first := next(contradictions(expanded), None):
        apart, together, (a, b) = first
        rule = apart.rule if expanded[apart] != "the spec" else together.rule
        raise ContradictionError(
            f'"{a}" and "{b}" are to be apart by {apart.level}, says {expanded[apart]}, and '
            f"together on one {together.level}, says {expanded[together]}",
            f"list them in the spec with forget: {rule}, as in {{domain: {a}, forget: {rule}}}, "
            "or drop the other rule",
        ).about(a, b)


def _entries(spec: Spec, names: Collection[str]) -> dict[str, VmRequest]:
    """The spec's entry for each of these VMs that has one."""
    single = {entry.name: entry for entry in spec.vms if entry.count == 1 and not entry.numbered}
    many = sorted((e for e in spec.vms if e.name not in single), key=lambda e: e.count is None)
    found = {n: single.get(n) or next((e for e in many if may_name(e, n)), None) for n in names}
    return {name: entry for name, entry in found.items() if entry}


def _memberships(
    state: HostState, spec: Spec, entries: Mapping[str, VmRequest]
) -> dict[str, tuple[Membership, ...]]:
    """Each domain's recorded memberships that outlast the spec.

    An entry with `name:` describes its VM in full. So a spec that has such an entry for every VM
    that records a group also says whether the group still holds.
    """
    held = {}
    for domain in (d for d in state.domains if d.stored.constraints.memberships):
        forget = entries[domain.name].forget if domain.name in entries else ()
        held[domain.name] = domain.stored.constraints.without(forget).memberships
    held |= {e.name: e.constraints.memberships for e in spec.vms if e.constraints.memberships}
    described = {name for name, entry in entries.items() if not entry.domain}
    ended = {group for group, names in holders_of(held).items() if described.issuperset(names)}
    return {name: tuple(m for m in own if m.group not in ended) for name, own in held.items()}


def _joining(
    by_name: Mapping[str, VmRequest], group: Group, holders: Collection[str]
) -> Iterator[VmRequest]:
    """The entries that a recorded group names whole, so that their new VMs join it."""
    for entry in filter(None, map(by_name.get, group.vms)):
        stays = not entry.domain and group.rule not in entry.forget
        if stays and any(may_name(entry, name) for name in holders):
            yield entry


def memberships_after(state: HostState, spec: Spec, names: Collection[str]) -> Memberships:
    """The groups that each of these VMs of the spec is to record."""
    entries = _entries(spec, names)
    held = _memberships(state, spec, entries)
    joins = _joins(spec, entries, held)
    return {n: (*held.get(n, ()), *joins[entry.name], *joins[n]) for n, entry in entries.items()}


def remember(plan: Plan, state: HostState, spec: Spec, groups: Memberships | None = None) -> Plan:
    """The plan of a user's spec, with the intent that its domains are to record.

    For one host's share of a fleet, `groups` has the memberships that the whole spec gives.
    """
    entries = _entries(spec, [vm.name for vm in plan.vms if not vm.makes_way])
    groups = groups or memberships_after(state, spec, entries)
    vms = [
        _with_intent(vm, entries[vm.name], groups[vm.name]) if vm.name in entries else vm
        for vm in plan.vms
    ]
    record = next_record(policy_for(state, spec), state.policy_records)
    says_something = spec.record_policy and bool(record.replaces or record.policy.phrases())
    return replace(
        plan,
        vms=tuple(vms),
        spec_id=spec.id,
        policy_record=record,
        policy_changed=says_something and record not in state.policy_records.values(),
        notices=(*plan.notices, *_policy_notices(state, spec), *_lifted(vms, state)),
    )


def _joins(
    spec: Spec, entries: Mapping[str, VmRequest], held: Mapping[str, Sequence[Membership]]
) -> Mapping[str, list[Membership]]:
    """The groups that each entry or single VM of the spec joins, by its name."""
    joins, holders = defaultdict(list), holders_of(held)
    by_name = {entry.name: entry for entry in spec.vms}
    for group, membership in {m.group: m for own in held.values() for m in own}.items():
        for entry in _joining(by_name, group, holders[group]):
            joins[entry.name].append(membership)
    own_names = {*entries, *by_name}
    for group in spec.groups:
        names = tuple(sorted(group.vms))
        others = tuple(name for name in names if name not in own_names)
        for name in own_names.intersection(names):
            joins[name].append(Membership(replace(group, vms=names), others))
    return joins


def _with_intent(vm: PlannedVm, entry: VmRequest, memberships: Collection[Membership]) -> PlannedVm:
    """The VM with the constraints and groups that its metadata is to record.

    `per` is recorded as what it requires of one VM: to stay in one socket, or in one node.
    """
    request, by_group = vm.request, {membership.group: membership for membership in memberships}
    if entry.per == "socket":
        alone = Group("together", "socket", (vm.name,))
        by_group[alone] = Membership(alone)
    elif entry.per in ("node", "l3"):
        request = request.changed(max_nodes=1, per_l3=entry.per == "l3")
    ordered = tuple(by_group[group] for group in sorted(by_group, key=repr))
    if request is vm.request and ordered == request.constraints.memberships:
        return vm
    return replace(vm, request=request.changed(memberships=ordered))


def _lifted(vms: Collection[PlannedVm], state: HostState) -> Iterator[Notice]:
    """A notice for each recorded constraint that the plan takes away without being told to."""
    losing: dict[str, list[str]] = {}
    for vm in (vm for vm in vms if vm.name in state.by_name and not vm.request.domain):
        now = vm.request.constraints
        kept = {text if key in ("apart", "together") else key for key, text in now.phrases()}
        before = state.by_name[vm.name].stored.constraints.without(vm.request.forget)
        for key, text in before.phrases():
            if kept.isdisjoint((key, text)):
                losing.setdefault(text, []).append(vm.name)
    for text, names in losing.items():
        message = f"{name_list(names)}: `{text}` is lifted, as the spec no longer has it"
        yield Notice("rule-lifted", message, *names)


def _policy_notices(state: HostState, spec: Spec) -> Iterator[Notice]:
    policy, recorded = state.policy, remembered_policy(state.policy_records)
    if policy.remembered and (kept := policy.inherited_by(spec).phrases()):
        text = f"the plan keeps {listed(kept, most=9)}, as recorded in {policy.source}"
        yield Notice("policy-kept", text)
    now = policy_for(state, spec).phrases()
    if ended := [phrase for phrase in recorded.phrases() if phrase not in now]:
        text = f"the plan no longer keeps {listed(ended, most=9)}, as recorded in {recorded.source}"
        yield Notice("policy-ended", text)
    extra = [phrase for phrase in now if phrase not in policy.phrases()]
    if extra and policy.source and not policy.remembered:
        text = (
            f"commands that read {policy.source} go by that file, and will not keep "
            f"{listed(extra, most=9)}; add that to the file"
        )
        yield Notice("policy-file-differs", text)


def inherited_hint(state: HostState, spec: Spec, error: VmplaceError) -> str:
    """What binds a failed plan though the user did not just type it, and how to lift that.

    If the VMs do not fit, that is every recorded rule. Otherwise it is the rules of the error's
    subjects, or the host's policy if the error is about that.
    """
    hints, policy = [], state.policy.inherited_by(spec)
    all_of_it = isinstance(error, DoesNotFitError)
    if (phrases := policy.phrases()) and (all_of_it or isinstance(error, BadReserveError)):
        lift = "`reserve: {}` and `set_aside: []` in a spec lift that"
        lift = lift if policy.remembered else "edit it, or name another with --policy"
        hints.append(f"{policy.source} keeps {', '.join(phrases)} ({lift})")
    existing = _entries(spec, state.by_name)
    for name in (name for name in existing if all_of_it or name in error.subjects):
        entry, recorded = existing[name], state.by_name[name].stored.constraints
        asked = dict.fromkeys(entry.constraints.phrases() if entry.domain else ())
        if binding := [p for p in recorded.phrases() if p in asked and p[0] != "share_devices"]:
            texts = ", ".join(f"`{text}`" for _, text in binding)
            keys = ",".join(dict.fromkeys(key for key, _ in binding))
            hints.append(f'"{name}" records {texts} (--forget {keys} lifts that)')
    for stated, holders in holders_of(_memberships(state, spec, existing)).items():
        outside = not any(name in existing and existing[name].domain for name in holders)
        if (
            all_of_it
            and outside
            and any(name in stated.vms or name in holders for name in existing)
        ):
            lift = f"{{domain: {holders[0]}, forget: {stated.rule}}} in the spec lifts that"
            hints.append(f'"{holders[0]}" records `{stated}` ({lift})')
    return "; ".join(hints)
