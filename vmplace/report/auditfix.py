"""What `audit --fix` says beside its plan."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from vmplace.audit.fix.steps import Fix
from vmplace.model.plan import Plan
from vmplace.phrases import name_list
from vmplace.planner.moves.result import has_moved
from vmplace.workflow.auditing import Audit


def changed_lines(plan: Plan) -> Iterator[str]:
    """The VMs that the plan moves, and those that it changes in their place."""
    for verb, moved in (("moves", True), ("completes or repins", False)):
        if names := [vm.name for vm in plan.vms if has_moved(vm) == moved]:
            yield f"the plan {verb} {name_list(names)}"


def next_steps(audit: Audit, fix: Fix, output: Path | None) -> Iterator[str]:
    """The commands that carry the plan out. `output` is the file that it was saved to."""
    live = " --live" if any(vm.running for vm in audit.scene.vms) else ""
    short = any(finding.rule == "hugepage-node-shortfall" for finding in fix.left)
    saved = shlex.quote(str(output or "PLAN.json"))
    if audit.uri is None:
        yield f"to write the mended XML: vmplace plan {saved} --out-dir DIR"
    if output is None:
        yield "no file was written; -o PLAN.json saves the plan"
    yield f"next: vmplace apply {saved}{live}{' --allocate-hugepages' * short}"
