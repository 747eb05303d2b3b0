"""How a rule is declared."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from vmplace.audit.findings import Severity
from vmplace.audit.scene import Scene
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed

# What `audit --fix` does with a finding's domains. To "rewrite" one is to put it in the plan where
# it is, so that `apply` completes its XML and repins its threads.
Remedy = Literal["move", "rewrite"]


@dataclass(frozen=True)
class Hit:
    """The evidence for one finding."""

    domains: Sequence[str]
    message: str
    dormant: bool = False  # it matters only once a dormant domain is started
    fix: str | None = None  # where the rule's own is too general


@dataclass(frozen=True)
class Gap:
    """Why a part of a rule could not run."""

    reason: str


Check = Callable[[Scene], Iterable[Hit | Gap]]
Need = Callable[[Scene], str | None]  # what the scene lacks, if anything


@dataclass(frozen=True)
class Rule:
    """A check, with all that the report, `--explain` and the manual say of it.

    A rule is declared as the decorator of its check, whose docstring says what it finds.
    """

    id: str
    severity: Severity
    cost: str
    fix: str
    spares: str  # the near misses that it does not report
    needs: tuple[Need, ...] = ()
    xen: bool = False  # whether it applies to Xen domains
    remedy: Remedy | None = None
    check: Check = lambda scene: ()
    finds: str = ""

    def __call__(self, check: Check) -> "Rule":
        return replace(self, check=check, finds=" ".join((check.__doc__ or "").split()))


def each_vm(check: Callable[[Scene, ExistingDomain], Iterable[str]]) -> Check:
    """A check of one VM at a time. The phrases that it yields for a VM make one finding."""

    @functools.wraps(check)
    def check_all(scene: Scene) -> Iterator[Hit]:
        for vm in scene.vms:
            if phrases := list(check(scene, vm)):
                yield Hit((vm.name,), listed(phrases, "; "))

    return check_all
