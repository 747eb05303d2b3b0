"""What every form of an audit's report shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vmplace.arithmetic import grouped, lists_by_key
from vmplace.audit.findings import SEVERITIES, Finding, Report, Severity
from vmplace.audit.scene import Scene
from vmplace.capacity.devices import device_owners, exclusives
from vmplace.capacity.taken import reserve_of
from vmplace.model.placement import Placement
from vmplace.phrases import count_of, listed
from vmplace.report import owners
from vmplace.report.hostlayout import Occupancy
from vmplace.runtime.process import node_kib
from vmplace.workflow.auditing import Audit

_MOST_OWNERS = 100  # past this, a key to the map would be longer than the map
# The rules whose message names the domains if a finding is about several.
_NAME_BOTH_SIDES = {
    "vcpu-pin-overlap",
    "core-shared-across-vms",
    "shared-on-dedicated",
    "emulator-on-vcpu",
    "device-shared",
    "disk-shared",
    "fleet-rule-broken",
}


class Group(NamedTuple):
    """Findings that have one rule, severity and fix."""

    severity: Severity
    rule: str
    cost: str
    fix: str
    findings: list[Finding]


def groups(findings: Iterable[Finding]) -> list[Group]:
    """The findings in their order, with like ones together."""
    found = grouped(findings, lambda f: (f.severity, f.rule, f.cost, f.fix))
    return [Group(*key, members) for key, members in found.items()]


def evidence(finding: Finding) -> str:
    """The message, after its domains unless it names them itself."""
    named = len(finding.domains) > 1 and finding.rule in _NAME_BOTH_SIDES
    if named or not finding.domains or finding.rule == "domain-unreadable":
        return finding.message
    return f"{listed(finding.domains, most=6)}: {finding.message}"


def not_checked(report: Report) -> dict[str, list[str]]:
    """The rules that did not run, wholly or in part, by reason."""
    wholly = [(skipped.reason, skipped.rule) for skipped in report.skipped]
    partly = [(skipped.reason, f"{skipped.rule} (in part)") for skipped in report.partly_skipped]
    return lists_by_key(wholly + partly)


def title(audit: Audit) -> str:
    """The host, and how it was reached."""
    return audit.scene.host.name + (f" ({audit.uri})" if audit.uri else "")


def summary(audits: Sequence[Audit]) -> str:
    """`3 domains: 1 error, 2 warnings, 0 info; 4 rules skipped`."""
    counts = Counter(finding.severity for audit in audits for finding in audit.report.findings)
    domains = count_of(sum(len(audit.only or audit.scene.vms) for audit in audits), "domain")
    hosts = f" on {len(audits)} hosts" if len(audits) > 1 else ""
    tally = (f"{counts[s]} info" if s == "info" else count_of(counts[s], s) for s in SEVERITIES)
    waived = sum(len(audit.report.waived) for audit in audits)
    skipped = len({entry.rule for audit in audits for entry in audit.report.skipped})
    extras = [f"{waived} waived"] * bool(waived) + [f"{count_of(skipped, 'rule')} skipped"] * bool(
        skipped
    )
    return "; ".join([f"{domains}{hosts}: {', '.join(tally)}", *extras])


def _labelled(scene: Scene) -> list[tuple[str, Placement]]:
    active = {vm.name: vm.placement for vm in scene.vms if not vm.dormant}
    return owners.labelled(active, _MOST_OWNERS)


def occupancy(scene: Scene) -> Occupancy:
    """Who holds each part of the host now. A stopped domain holds only its devices."""
    devices = device_owners({vm.name: exclusives(vm.domain) for vm in scene.vms})
    bound = owners.bound_kib(scene.host, _labelled(scene))
    return Occupancy(cpu_owners(scene), memory_owners(scene), devices, bound)


def cpu_owners(scene: Scene) -> dict[int, str]:
    """Who holds each CPU. An emulator does not hold the host's own cores that it runs on."""
    state = scene.state
    return owners.cpu_owners(
        state.host, _labelled(scene), reserve_of(state).cpus, state.policy.set_aside
    )


def memory_owners(scene: Scene) -> dict[int, Counter[str]]:
    """KiB on each node, by owner. Memory that is not bound shows where it was seen, if it was."""
    vms = _labelled(scene)
    seen = {at.name for _, at in vms if scene.guest_ram.get(at.name) and not at.memory_nodes}
    expected = (vm for vm in vms if vm[1].name not in seen)
    held = owners.memory_owners(scene.host, expected, scene.state.policy.set_aside)
    for label, placement in (vm for vm in vms if vm[1].name in seen):
        for node, kib in node_kib(scene.guest_ram[placement.name]).items():
            held.get(node, Counter())[label] += kib
    return held
