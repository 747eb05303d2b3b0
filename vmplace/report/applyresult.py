"""Each change of an apply as a value, for its table, its JSON and the Python API.

No secret is in any of them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from vmplace.domain.attached import host_resources
from vmplace.domain.read import parse_domain
from vmplace.domain.secrets import hide_secrets
from vmplace.domain.write import to_text
from vmplace.errors import VmplaceError
from vmplace.formats.codec import dump_document, to_json
from vmplace.hypervisor.definitions import Define
from vmplace.hypervisor.hostrecord import RecordPolicy
from vmplace.hypervisor.journal import JournalFile
from vmplace.hypervisor.pinning import Repin
from vmplace.hypervisor.resizing import Resize
from vmplace.idset import format_ids
from vmplace.model.diff import PINS, Aspect, Diff, When
from vmplace.notice import Notice
from vmplace.report.fleet import unreachable_json
from vmplace.report.plansummary import concessions
from vmplace.workflow.apply.applying import Apply, HostRun
from vmplace.workflow.apply.proposal import Proposal

VERSION = 1
LIVE, NEXT_START, NEXT_BOOT = When.LIVE.value, When.NEXT_START.value, "next host boot"


@dataclass(frozen=True)
class Change:
    """One thing that differs from the plan. `before` and `after` hold no secrets.

    The kinds of change are `pool`, `define`, `redefine`, `repin`, `resize`, `start`, `autostart`,
    `hold`, `prune`, `units` for those of `enforce`, `policy` where only the host's record changes,
    and `recover` for an earlier run that was killed. What is pending is a `restart`, `kernel`
    arguments, or with `--check` but no `--live`, a `repin` or a `resize`. Once a `resize` is made,
    its `after` is what the guest really has.
    """

    kind: str
    name: str  # of a domain, a pool or a journal, or "kernel"
    description: str
    when: str  # it takes effect: "live", "next VM start" or "next host boot"
    before: str | None = None
    after: str | None = None
    made: bool = False


@dataclass(frozen=True)
class ApplyResult:
    """What an apply did, or after a check or a dry run, what it would do."""

    changed: bool = False
    drift: bool = False  # there is something to change, with these options or with --live
    changes: tuple[Change, ...] = ()
    pending: tuple[Change, ...] = ()  # what is left for a restart, a reboot or --live
    unmade: tuple[Notice, ...] = ()  # what was asked for and apply does not do, with the reason
    notices: tuple[Notice, ...] = ()
    journal: int | None = None  # the number for `vmplace rollback`


def result_of(host: HostRun) -> ApplyResult:
    """What a run did on a host, or would do. A run that failed lists its changes as not made."""
    recovered = tuple(replace(_recovery(entry), made=True) for entry in host.recovered)
    if (proposal := host.proposal) is None:
        return ApplyResult(changed=bool(recovered), changes=recovered)
    done, committed = host.stage == "done", host.committed
    resizes = committed.resizes if committed else ()
    if resizes:
        proposal = replace(proposal, changes=replace(proposal.changes, resizes=resizes))
    proposed = (*map(_recovery, proposal.unfinished), *changes_of(proposal))
    changes = (*recovered, *(replace(change, made=done) for change in proposed))
    declined = any(step.taken and step.taken.vcpus != step.after.vcpus for step in resizes)
    return ApplyResult(
        changed=bool(recovered if host.stage == "waiting" else changes),
        drift=bool(proposal.stray_pins or declined) if done else proposal.drift,
        changes=changes,
        pending=tuple(pending_of(proposal)),
        unmade=proposal.unmade,
        notices=notices_of(proposal) + (committed.notices if committed else ()),
        journal=committed.entry.number if committed else None,
    )


def result_json(run: Apply, error: VmplaceError | None = None) -> str:
    """The document of `apply --format json`, which is printed after a failure too.

    Beside the result's keys, `error` is null, or has `message`, `hint`, `status`, `code` and
    `subjects`. The message says if something could not be undone.
    """
    return dump_document("apply", VERSION, {**vars(result_of(run.hosts[""])), "error": error})


def fleet_result_json(run: Apply, error: VmplaceError | None = None) -> str:
    """The document of `apply --format json`, with a `host` in each change."""
    results = {n: result_of(h) for n, h in run.hosts.items() if h.proposal or h.recovered}

    def of_all(field: str) -> list[dict[str, object]]:
        return [
            {"host": name, **to_json(change)}
            for name, result in results.items()
            for change in getattr(result, field)
        ]

    body = {
        "changed": any(result.changed for result in results.values()),
        "drift": any(result.drift for result in results.values()),
        "changes": of_all("changes"),
        "pending": of_all("pending"),
        "unmade": [n.prefixed(f"{name}: ", name) for name, r in results.items() for n in r.unmade],
        "notices": [
            n.prefixed(f"{name}: ", name) for name, r in results.items() for n in r.notices
        ],
        "hosts": [
            {"name": name, "changed": result.changed, "journal": result.journal}
            for name, result in results.items()
        ],
        "unreachable": unreachable_json(run.unreachable),
        "error": error,
    }
    return dump_document("apply", VERSION, body)


def notices_of(proposal: Proposal) -> tuple[Notice, ...]:
    """The notices of the plan and of apply, each once, as both make some of the same checks."""
    plan = proposal.plan
    return tuple(dict.fromkeys((*plan.notices, *concessions(plan), *proposal.notices)))


def public_xml(name: str, xml: str | None) -> str | None:
    """A definition with its secrets hidden. None is no domain."""
    return xml and to_text(hide_secrets(parse_domain(xml.encode(), name)))


def changes_of(proposal: Proposal) -> Iterator[Change]:
    """The proposal's steps, with those first that take effect at once."""
    changes = proposal.changes
    if changes.steps == changes.policies:  # otherwise it follows what the domains record
        yield from map(_policy, changes.policies)
    lasting = "" if proposal.enforced else ", until a reboot"
    for grow in changes.pools:
        text = f"grow the pool from {grow.before} to {grow.after}{lasting}"
        yield Change("pool", grow.name, text, LIVE, str(grow.before), str(grow.after))
    for units in changes.units:
        text = "install them, to fence dedicated cores and to make the pools at every boot"
        yield Change("units", units.name, text, LIVE)
    for prune in changes.prunes:
        before = public_xml(prune.name, prune.before)
        yield Change("prune", prune.name, "undefine it; its disks stay", LIVE, before)
    for hold in changes.holds:
        text = "put it on hold" if hold.after else "lift its hold"
        old, new = ("false", "true") if hold.after else ("true", "false")
        yield Change("hold", hold.name, text, LIVE, f"hold: {old}", f"hold: {new}")
    for repin in changes.repins:
        yield from _moves(repin)
    yield from map(_resize, changes.resizes)
    starting = [start.name for start in changes.starts]
    definitions = [_definition(step, step.name in starting) for step in changes.definitions]
    yield from (change for change in definitions if change.when == LIVE)
    yield from (Change("start", name, "start it", LIVE, "shut off", "running") for name in starting)
    yield from (change for change in definitions if change.when != LIVE)
    for step in changes.autostarts:
        old, new = ("off", "on") if step.after else ("on", "off")
        sides = f"autostart: {old}", f"autostart: {new}"
        yield Change("autostart", step.name, f"turn autostart {new}", NEXT_BOOT, *sides)


def pending_of(proposal: Proposal) -> Iterator[Change]:
    """What still differs once the steps are made."""
    moves = (move for repin in proposal.stray_pins for move in _moves(repin))
    for move in (*moves, *map(_resize, proposal.stray_sizes)):
        text = f"{move.description} (--live sets it now)"
        yield replace(move, description=text, when=NEXT_START)
    stray = {s.name for s in proposal.stray_pins} | {s.name for s in proposal.stray_sizes}
    for name, rest in proposal.waiting.items():
        if rest := rest.without(*rest.at(When.LIVE)) if name in stray else rest:
            text = f"runs on with its present {', '.join(_lacking(rest))}"
            yield Change("restart", name, text, NEXT_START)
    if arguments := " ".join(proposal.boot_arguments):
        text = f"for you to set, with `vmplace host-config`: {arguments}"
        yield Change("kernel", "kernel", text, NEXT_BOOT, after=arguments)


def _recovery(entry: JournalFile) -> Change:
    return Change("recover", str(entry), "recover from this run, which did not finish", LIVE)


def _policy(step: RecordPolicy) -> Change:
    before, after = (
        ", ".join(text for record in records for text in record.policy.phrases()) or "the default"
        for records in (step.before, step.after)
    )
    return Change("policy", step.name, f"record it: {after}", LIVE, before, after)


def _definition(step: Define, starting: bool) -> Change:
    before, after = (public_xml(step.name, xml) for xml in (step.before, step.wanted))
    if before is None:
        return Change("define", step.name, "define it", LIVE, None, after)
    text = "; ".join(["change its definition", *_device_changes(step)])
    return Change("redefine", step.name, text, LIVE if starting else NEXT_START, before, after)


def _device_changes(step: Define) -> Iterator[str]:
    roots = (parse_domain((xml or "").encode(), step.name) for xml in (step.before, step.wanted))
    old, new = map(host_resources, roots)
    for verb, these, others in (("remove", old, new), ("add", new, old)):
        yield from (f"{verb} the {r.kind.value} {r.name}" for r in these if r not in others)


def _resize(step: Resize) -> Change:
    before, after = str(step.before), str(step.taken or step.after)
    return Change(
        "resize", step.name, f"resize it from {before} to {step.after}", LIVE, before, after
    )


def _moves(repin: Repin) -> Iterator[Change]:
    before = repin.before.parts()
    for part, ids in repin.after.parts().items():
        old = "moved behind libvirt's back" if before[part] == ids else format_ids(before[part])
        sides = f"{part}: {old}", f"{part}: {format_ids(ids)}"
        yield Change("repin", repin.name, f"{sides[0]} -> {format_ids(ids)}", LIVE, *sides)


def _lacking(rest: Diff) -> Iterable[str]:
    """Memory first, as it matters most, and one word for the pins of all threads."""
    words = []
    pins_alike = len({when for aspect, when in rest.changes.items() if aspect in PINS}) == 1
    for aspect in sorted(rest.changes, key=lambda aspect: aspect is not Aspect.MEMORY_BINDING):
        word = "pins" if aspect in PINS and pins_alike else aspect.value
        them = "them" if word.endswith("s") else "it"
        live = rest.changes[aspect] is When.LIVE
        words.append(f"{word} (--live sets {them} now)" if live else word)
    return dict.fromkeys(words)
