"""Running the rules. Nothing here reads or changes anything outside its arguments."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from vmplace.audit import fragments
from vmplace.audit.catalog import RULES
from vmplace.audit.findings import SEVERITIES, Finding, Report, Skipped, Waived
from vmplace.audit.rule import Gap, Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.audit.waivers import Waiver
from vmplace.phrases import listed

_NOT_XEN = "it does not apply to Xen"


def audit(scene: Scene, waivers: Sequence[Waiver] = (), only: Collection[str] = ()) -> Report:
    """Every rule's findings. With `only`, those about other domains are left out."""
    report = _run(scene)
    found = [*report.findings, *_after_restart(scene, report)]
    findings, waived = [], []
    for finding in sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)):
        if only and finding.domains and not any(name in only for name in finding.domains):
            continue
        if waiver := next((w for w in waivers if w.covers(finding, scene.host.name)), None):
            waived.append(Waived(finding, waiver.reason))
        else:
            findings.append(finding)
    return replace(report, findings=tuple(findings), waived=tuple(waived))


def _run(scene: Scene) -> Report:
    qemu = tuple(vm for vm in scene.vms if not vm.xen)
    mixed = len(qemu) < len(scene.vms)
    all_xen = not qemu and (mixed or scene.host.hypervisor == "xen")
    without_xen = scene.with_vms(qemu) if mixed else scene
    findings, skipped, gaps = [], [], list[Skipped]()
    has_fragments = any(vm.fragment is not None for vm in scene.vms)
    for rule in RULES.values():
        seen = scene if rule.xen else without_xen
        lacks = next(filter(None, (need(seen) for need in rule.needs)), None)
        if reason := _NOT_XEN if all_xen and not rule.xen else lacks:
            skipped.append(Skipped(rule.id, reason))
            continue
        reasons = [_NOT_XEN] if seen is not scene else []
        doubtful = seen.vms if has_fragments else ()
        if partial := {vm.name: why for vm in doubtful if (why := fragments.lacks(vm, rule.id))}:
            seen = seen.with_vms(vm for vm in seen.vms if vm.name not in partial)
            if not seen.vms:
                skipped.append(Skipped(rule.id, listed(list(partial.values()), "; ")))
                continue
            reasons += partial.values()
        gaps += (
            Skipped(rule.id, f"{why}, so only the other domains were checked") for why in reasons
        )
        for result in rule.check(seen):
            if isinstance(result, Gap):
                gaps.append(Skipped(rule.id, result.reason))
            else:
                findings.append(_finding(rule, result))
    return Report(tuple(findings), tuple(skipped), tuple(gaps))


def _finding(rule: Rule, hit: Hit) -> Finding:
    when = "once started, " if hit.dormant else ""
    severity = "info" if hit.dormant else rule.severity
    domains = tuple(hit.domains)
    return Finding(rule.id, severity, domains, when + hit.message, rule.cost, hit.fix or rule.fix)


def _after_restart(scene: Scene, now: Report) -> Iterator[Finding]:
    """The faults that are new once the running guests start again from their definitions."""
    changed = {vm.name for vm in scene.vms if vm.stored != vm.domain}
    known = {(finding.rule, finding.domains) for finding in now.faults}
    for finding in _run(scene.as_defined()).faults if changed else ():
        if (finding.rule, finding.domains) not in known and changed.intersection(finding.domains):
            yield replace(finding, message=f"after a restart, {finding.message}")
