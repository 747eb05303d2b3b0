"""The fewest VMs to move, so that each finding has one of its domains moved."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from vmplace.audit.catalog import RULES
from vmplace.audit.findings import Finding
from vmplace.audit.rule import Rule
from vmplace.audit.rules.sharing import shared_on_dedicated
from vmplace.audit.scene import Scene
from vmplace.model.state import ExistingDomain


def suspects(
    scene: Scene, findings: Iterable[Finding], movable: Collection[str]
) -> Iterator[frozenset[str]]:
    """For each finding that a move can help with, the domains worth moving.

    Those are the ones without which it is gone. Where one is not enough, it is the largest.
    """
    vms = {vm.name: vm for vm in scene.vms}
    for finding in findings:
        rule = RULES[finding.rule]
        involved = [vms[name] for name in finding.domains] if rule.remedy == "move" else []
        # An unpinned VM is in the way wherever the others go.
        roams = rule is shared_on_dedicated and not involved[0].pinned
        free = [vm for vm in (involved[:1] if roams else involved) if vm.name in movable]
        if len(free) > 1:
            enough = [vm for vm in free if _gone_without(vm, rule, scene, involved)]
            free = enough or [max(free, key=lambda vm: vm.placement.memory_kib)]
        yield frozenset(vm.name for vm in free)


def _gone_without(
    one: ExistingDomain, rule: Rule, scene: Scene, involved: list[ExistingDomain]
) -> bool:
    others = tuple(vm for vm in involved if vm is not one)
    return not any(rule.check(scene.with_vms(others)))


def cover(choices: Iterable[frozenset[str]], rank: Mapping[str, int]) -> set[str]:
    """A small set with a name from each choice. Among equals, those lowest in `rank` go.

    It is a smallest set wherever the choices overlap in chains or trees, as pins that slip do.
    """
    left = set(filter(None, choices))
    chosen: set[str] = set()
    while left:
        names = _forced(left, rank) or {_busiest(left, rank)}
        chosen |= names
        left = {choice for choice in left if choice.isdisjoint(names)}
    return chosen


def _forced(choices: set[frozenset[str]], rank: Mapping[str, int]) -> set[str]:
    """Names that some smallest cover has: a choice's only one, or its only one in other choices."""
    if alone := {name for choice in choices if len(choice) == 1 for name in choice}:
        return alone
    uses = Counter(name for choice in choices for name in choice)
    shared = (({name for name in choice if uses[name] > 1}, choice) for choice in choices)
    return {
        min(names or choice, key=rank.__getitem__) for names, choice in shared if len(names) < 2
    }


def _busiest(choices: set[frozenset[str]], rank: Mapping[str, int]) -> str:
    uses = Counter(name for choice in choices for name in choice)
    return min(uses, key=lambda name: (-uses[name], rank[name]))
