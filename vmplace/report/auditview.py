"""What every form of an audit's report shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vmplace.audit.findings import SEVERITIES, Finding, Report, Severity
from vmplace.audit.scene import Scene
from vmplace.model.state import ExistingDomain
from vmplace.phrases import count_of, listed
from vmplace.runtime.process import node_kib
from vmplace.workflow.auditing import Audit

_MOST_OWNERS = 100  # past this, a key to the map would be longer than the map
_SHARED, _DEDICATED, _OVERLAP = "shared VMs", "dedicated VMs", "several VMs"


class Group(NamedTuple):
    """Findings that have one rule, severity and fix."""

    severity: Severity
    rule: str
    cost: str
    fix: str
    findings: list[Finding]


def groups(findings: Iterable[Finding]) -> list[Group]:
    """The findings in their order, with like ones together."""
    found: dict[tuple[Severity, str, str, str], list[Finding]] = defaultdict(list)
    for f in findings:
        found[f.severity, f.rule, f.cost, f.fix].append(f)
    return [Group(*key, members) for key, members in found.items()]


def evidence(finding: Finding) -> str:
    """The message, after its domains unless it names them itself."""
    words = f" {finding.message.replace(',', ' ').replace(':', ' ')} "
    if not finding.domains or (len(finding.domains) > 1 and f" {finding.domains[0]} " in words):
        return finding.message
    if finding.rule == "domain-unreadable" and finding.domains[0] in finding.message:
        return finding.message
    return f"{listed(finding.domains, most=6)}: {finding.message}"


def not_checked(report: Report) -> dict[str, list[str]]:
    """The rules that did not run, wholly or in part, by reason."""
    rules = defaultdict(list)
    for skipped in report.skipped:
        rules[skipped.reason].append(skipped.rule)
    for skipped in report.partly_skipped:
        rules[skipped.reason].append(f"{skipped.rule} (in part)")
    return rules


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


def _labelled(scene: Scene) -> Iterator[tuple[str, ExistingDomain]]:
    """The VMs that are not dormant, each with its name in the map."""
    active = [vm for vm in scene.vms if not vm.dormant]
    many = sum(bool(vm.dedicated) for vm in active) > _MOST_OWNERS
    for vm in active:
        own = "host (a VM)" if vm.name == "host" else vm.name
        yield _SHARED if not vm.dedicated else _DEDICATED if many else own, vm


def cpu_owners(scene: Scene) -> dict[int, str]:
    """Who holds each CPU. A dedicated vCPU goes over a pool that floats on it."""
    labelled = list(_labelled(scene))
    pools = {(label, pool): None for label, vm in labelled for pool in vm.pools}
    owners = {cpu: label for label, pool in pools for cpu in pool}
    holders = Counter(cpu for _, vm in labelled for cpu in vm.dedicated)
    for label, vm in labelled:
        owners.update({cpu: label if holders[cpu] == 1 else _OVERLAP for cpu in vm.dedicated})
    return {cpu: owners[cpu] for cpu in sorted(owners) if cpu in scene.host.cpus}


def memory_owners(scene: Scene) -> dict[int, Counter[str]]:
    """KiB on each node, by owner."""
    held: dict[int, Counter[str]] = {node.id: Counter() for node in scene.host.nodes}
    for label, vm in _labelled(scene):
        for node, kib in _memory(scene, vm).items():
            held.get(node, Counter())[label] += kib
    return held


def _memory(scene: Scene, vm: ExistingDomain) -> Mapping[int, int]:
    """Where it is bound; else where it is seen to be; else spread over the nodes of its vCPUs."""
    if scene.guest_ram.get(vm.name) and not vm.placement.memory_nodes:
        return node_kib(scene.guest_ram[vm.name])
    kib: Counter[int] = Counter()
    for cell in vm.placement.cells:
        near = scene.footprint(vm.cpus).nodes & scene.host.memory_nodes or scene.full_nodes
        nodes = cell.nodes or near
        kib.update({node: cell.memory_kib // len(nodes) for node in nodes})
    return kib
