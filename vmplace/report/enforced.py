"""What `enforce` did, as text and as JSON."""

from vmplace.enforce.converge import Enforced
from vmplace.formats.codec import dump_document
from vmplace.formats.codes import code_of
from vmplace.idset import format_ids
from vmplace.report.table import table

VERSION = 1


def enforced_json(result: Enforced) -> str:
    """The document of `enforce --format json`.

    `change_codes` and `failure_codes` have the `code` and `subjects` of each change and failure.
    """
    codes = {"change_codes": result.changes, "failure_codes": result.failures}
    coded = {key: [code_of(notice) for notice in said] for key, said in codes.items()}
    return dump_document("enforce", VERSION, {**vars(result), **coded})


def enforced_text(result: Enforced, *, check: bool, brief: bool) -> str:
    """The changes, and unless `brief` the fences that stand and whether the units are there."""
    lines = [f"{'to do' if check else 'done'}: {change}" for change in result.changes]
    if brief:
        return "\n".join(lines)
    rows = [(f.domain, format_ids(f.cpus) or "none", f.invalid or f.kind) for f in result.fences]
    parts = [
        "\n".join(lines) or ("" if result.failures else "nothing to change"),
        table(("GUEST", "FENCED CPUS", "KIND"), rows) if rows else "",
        f"the units are {'installed' if result.installed else 'not installed'}",
    ]
    return "\n\n".join(filter(None, parts))
