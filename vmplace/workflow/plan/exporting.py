"""A spec that states the domains as they are, so that applying it changes nothing."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.capacity.taken import reserve_of
from vmplace.errors import ContradictionError, InputError, NotFoundError, UsageError
from vmplace.host.model import cpus_of
from vmplace.idset import EMPTY, IdSet
from vmplace.inventory.domains import (
    DomainWithXml,
    check_names,
    from_files,
    from_guest,
    sort_targets,
)
from vmplace.inventory.source import Source, read_inventory
from vmplace.inventory.state import inventory_of
from vmplace.model.diff import PINS, domain_diff
from vmplace.model.policy import SETTLE, HostPolicy, next_record
from vmplace.model.request import RESERVE_PARTS
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.planner.request.resolve import natural
from vmplace.spec.load import read_spec
from vmplace.spec.merge import merge
from vmplace.spec.placement import KEEP
from vmplace.spec.scalars import quoted
from vmplace.spec.write import DomainEntry, is_writable, spec_text, stated_keys

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


@dataclass(frozen=True)
class Export:
    """A spec's text, and what it says of each domain."""

    text: str
    entries: Sequence[DomainEntry]
    notices: Sequence[Notice]


def export(source: Source, targets: Sequence[str]) -> Export:
    """The spec for the named domains, files and folders, or else for all of the connection."""
    names, paths = sort_targets(targets)
    found = read_inventory(source.or_default_connection())
    if not found.connected and (names or not paths):
        raise UsageError(
            "there is no connection to libvirt to find the domains on",
            "pass --connect URI, or their XML files, as in ./db.xml",
        )
    check_names(names, found.guests)
    unreadable: list[InputError] = []
    files = from_files(paths, unreadable)
    readable, notices = _readable(found.guests.values())
    notices += (error.as_notice().prefixed("a file is left out: ") for error in unreadable)
    # As in a plan, a domain of the connection stands in for a file of its name.
    state = inventory_of(found.host, (*files.values(), *readable), found.policy).state
    if conflict := next(iter(state.policy.conflicts), None):
        raise ContradictionError(conflict.message, SETTLE)
    entries = []
    for domain in _chosen(state, {*names, *files} or state.by_name):
        if is_writable(origin := domain.file or domain.name):
            entry, doubts = _entry(domain)
            entries.append(entry)
            notices += doubts
        else:
            text = f"{quoted(origin)} is left out, as a spec cannot hold its name: rename it"
            notices.append(Notice("bad-value", text, origin))
    if not entries:
        hint = "check the connection's URI; for new VMs, write a spec such as those in examples/"
        raise NotFoundError("there are no domains to export", "; ".join(notices) or hint)
    return Export(_text(state, entries, notices), entries, notices)


def _readable(guests: Collection["Guest"]) -> tuple[list[DomainWithXml], list[Notice]]:
    """The domains that vmplace can read, and a notice for each other."""
    found, notices = [], []
    for guest in guests:
        try:
            found.append(from_guest(guest))
        except InputError as error:
            notices.append(error.as_notice().prefixed(f"{quoted(guest.name)} is left out: "))
    return found, notices


def _chosen(state: HostState, names: Collection[str]) -> Iterator[ExistingDomain]:
    return (state.by_name[name] for name in sorted(names, key=natural) if name in state.by_name)


def _entry(domain: ExistingDomain) -> tuple[DomainEntry, list[Notice]]:
    """A domain's entry, and notices of what `apply --check` will make of it."""
    switches = {
        "autostart": None if domain.file else domain.autostart,
        "hold": domain.stored.on_hold or None,
    }
    keys = stated_keys(domain.stored)
    placement = keys.pop("placement")
    entry = DomainEntry(domain.name, domain.file, {**keys, **switches, "placement": placement})
    try:
        text = spec_text([entry], HostPolicy(), record=False)
        merge([read_spec(text.encode(), "its entry", Path())])
    except InputError as error:
        notice = f'a spec cannot state "{domain.name}", so it is kept as it is: {error.message}'
        return replace(entry, keys={**switches, "placement": KEEP}), [
            error.about(domain.name).as_notice(notice)
        ]
    if domain.live and domain_diff(domain.live, domain.stored).changes.keys() & PINS:
        text = (
            f'"{domain.name}" runs with other pins than its definition has; the spec states the '
            "definition, so `apply --check` reports drift until a restart or `apply --live`"
        )
        return entry, [Notice("live-pins-differ", text, domain.name)]
    return entry, []


def _text(state: HostState, entries: Sequence[DomainEntry], notices: Sequence[str]) -> str:
    policy = _policy(state)
    recorded = next_record(policy, state.policy_records) in state.policy_records.values()
    about = (
        f"The domains of {state.host.name} as they are: applying this spec changes nothing. Later, "
        "`vmplace apply --check` reports what differs from it, and `vmplace apply` puts that back. "
        "Remove an entry's `placement` to let vmplace place that domain."
    )
    return spec_text(entries, policy, record=recorded, about=[about, *notices])


def _policy(state: HostState) -> HostPolicy:
    """The host's policy. If that names no CPUs for the host, the likeliest ones are written in."""
    policy = state.policy
    if policy.reserve.stated().keys() & RESERVE_PARTS["cpus"]:
        return policy
    usual, by_hand = reserve_of(state).cpus, _emulator_cpus(state)
    planned = any(domain.stored.placed_by_vmplace for domain in state.domains)
    cpus = usual if planned or by_hand <= usual else by_hand
    return replace(policy, reserve=replace(policy.reserve, cpus=cpus)) if cpus else policy


def _emulator_cpus(state: HostState) -> IdSet:
    """The cores where only emulators are pinned: on a host that was tuned by hand, its own."""
    host, placements = state.host, [domain.stored.placement for domain in state.domains]
    aside = (item.cpus for item in state.policy.set_aside)
    used = host.cores_of(host.isolated.union(*(at.cpus for at in placements), *aside))
    return cpus_of(host.cores_of(EMPTY.union(*(at.emulator for at in placements))) - used)
