"""The audit's rules, sorted by what must change to clear a finding, and by how much it matters."""

from collections import Counter
from collections.abc import Iterable, Sequence

from vmplace.audit.findings import Finding

# Two VMs have dedicated vCPUs on one core. One of them has to leave it.
OVERLAP = frozenset({"vcpu-pin-overlap", "core-shared-across-vms"})
# The first domain's pool, emulator or I/O threads are on what the domains after it own.
INTRUSION = frozenset(
    {"shared-on-dedicated", "emulator-on-vcpu", "rt-starves-emulator", "l3-not-own"}
)
# Some thread is on a CPU that it may not have. That may be a vCPU, or only the emulator.
CLOSED_CPU = frozenset({"cpu-unavailable", "vm-on-set-aside"})
# These can be about a pool, the emulator or an I/O thread, which a new pin is enough for.
FLOATING_THREADS = INTRUSION | CLOSED_CPU | {"range-on-isolated-cpus", "emulator-misses-node"}
# Under these, the pins of the emulator or the I/O threads may be the fault.
HELPERS = FLOATING_THREADS | {"mixed-core-types"}
# The vCPUs are on other nodes, or on more nodes, than they should be.
SCATTERED = frozenset({"memory-remote", "guest-numa-mismatch", "socket-straddle"})
# Binding the memory to the nodes of the vCPUs is enough.
BINDING = frozenset({"memory-unbound", "bind-to-unusable-node", "memory-remote"})
# The VM is not on the node of its device or of its virtual switch.
AWAY_FROM_IO = frozenset({"device-remote-node", "vswitch-remote-node"})
# The VM has to go to another node, with its memory.
WRONG_NODE = frozenset({"node-memory-overcommit"}) | AWAY_FROM_IO
# Other cores help, and the guest need not be told anything new.
WRONG_CORES = OVERLAP | CLOSED_CPU | SCATTERED | {"mixed-core-types", "smt-sibling-mismatch"}
# These are about the present fences. A draft does not have them, as the fences follow `apply`.
FENCES = frozenset({"fence-missing", "fence-invalid", "fence-refuses-pins"})

Mark = tuple[str, str]  # a rule, and a domain that is at fault under it; "" stands for the host


def at_fault(finding: Finding) -> Sequence[str]:
    """The domains that a finding counts against. The victims of an intrusion are not at fault."""
    return finding.domains[:1] if finding.rule in INTRUSION else finding.domains


def marks(findings: Iterable[Finding]) -> dict[Mark, Finding]:
    """The first finding of each rule against each domain.

    Findings themselves do not compare from one audit to the next: when one VM leaves an overfull
    node, the finding about the others is a new one, but their marks are the same.
    """
    found: dict[Mark, Finding] = {}
    for finding in findings:
        for name in at_fault(finding) or ("",):
            found.setdefault((finding.rule, name), finding)
    return found


def badness(findings: Iterable[Finding]) -> tuple[int, ...]:
    """The number of findings at each level, worst first, so that less compares as better.

    The levels are errors, overlaps, pools over dedicated cores, other warnings, and minor ones.
    """
    levels = Counter(map(_level, findings))
    return tuple(levels[level] for level in range(5))


def is_minor(finding: Finding) -> bool:
    """Whether a step may leave this finding behind, as a later one is nearly sure to clear it."""
    return finding.rule in ("emulator-on-vcpu", "memory-unbound")


def _level(finding: Finding) -> int:
    if finding.severity == "error":
        return 0
    if finding.rule in OVERLAP:
        return 1
    if finding.rule == "shared-on-dedicated":
        return 2
    return 4 if is_minor(finding) else 3


def because(findings: Sequence[Finding]) -> str:
    """Words that name these findings, to follow "as" in a reason."""
    first = findings[0]
    others = list(dict.fromkeys(f.rule for f in findings if f.rule != first.rule))
    also = f", and also {', '.join(others)}" if others else ""
    return f"the audit finds {first.rule} ({first.message}){also}"
