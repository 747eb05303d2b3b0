"""Every rule, by id, worst first."""

from collections.abc import Iterable
from importlib import import_module

from vmplace.audit.findings import SEVERITIES, Finding
from vmplace.audit.rule import Rule
from vmplace.audit.rules.start import START_RULES
from vmplace.errors import NotFoundError, suggest

# The modules of `vmplace.audit.rules`. Rules of one severity are reported in this order.
_SUBJECTS = (
    "sharing",
    "fences",
    "intent",
    "emulator",
    "guest",
    "locality",
    "passthrough",
    "memory",
    "hugepages",
    "hypervisor",
    "kernel",
    "shutdown",
    "state",
    "xen",
    "fleet",
)
_MODULES = [import_module(f"vmplace.audit.rules.{subject}") for subject in _SUBJECTS]
_DECLARED = [one for module in _MODULES for one in vars(module).values() if isinstance(one, Rule)]
RULES = {
    rule.id: rule
    for rule in sorted((*START_RULES, *_DECLARED), key=lambda r: SEVERITIES.index(r.severity))
}


def any_remedy(findings: Iterable[Finding]) -> bool:
    """Whether `--fix` has a way to mend any of these findings."""
    return any(RULES[finding.rule].remedy for finding in findings)


def find_rule(text: str) -> Rule:
    """The rule whose id a user typed."""
    name = text.strip().lower().replace("_", "-")
    if name not in RULES:
        raise NotFoundError(f'there is no rule "{text[:60]}"', suggest(name, RULES))
    return RULES[name]
