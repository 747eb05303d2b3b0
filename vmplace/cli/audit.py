"""`vmplace audit`."""

import sys
from pathlib import Path

import click
from click.core import ParameterSource

from vmplace.audit.catalog import RULES, find_rule
from vmplace.cli.options import (
    PATH,
    fleet_option,
    format_option,
    host_option,
    names_or_files,
    node_memory_option,
    policy_option,
)
from vmplace.cli.output import notice, print_result, say, terminal
from vmplace.cli.progress import working
from vmplace.cli.saving import file_option, spare_inputs
from vmplace.errors import SystemFailureError, UsageError
from vmplace.files import write_files
from vmplace.phrases import SEE_FULL, abridged, count_of
from vmplace.report import audittext, auditview
from vmplace.workflow.auditing import (
    Audit,
    AuditInputs,
    Audits,
    audit_hosts,
    audit_notices,
    waivers_in,
)

_MOST_OBSTACLES = 10


@click.command("audit")
@click.argument("targets", metavar="[NAME|FILE]...", nargs=-1, shell_complete=names_or_files(tuple))
@host_option
@click.option(
    "-c",
    "--connect",
    "uris",
    metavar="URI",
    multiple=True,
    help="The libvirt connection, such as qemu:///system. Repeatable, for a fleet.",
)
@fleet_option
@node_memory_option
@policy_option
@format_option("table", "json", "html", "prometheus")
@file_option("-o", "--output", help="Save the result here instead.")
@click.option(
    "--waivers",
    "waiver_files",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="YAML that lists accepted findings, with reasons. Repeatable.",
)
@click.option("--fix", is_flag=True, help="Make a plan for `vmplace apply` that clears findings.")
@click.option(
    "--explain",
    metavar="RULE|all",
    shell_complete=lambda _, __, start: [name for name in RULES if name.startswith(start)],
    help="Explain a rule and what to do about it, or list the rules.",
)
def command(
    targets: tuple[str, ...],
    host_source: str | None,
    uris: tuple[str, ...],
    fleet: Path | None,
    node_memory_kib: int | None,
    policy: Path | None,
    output_format: str,
    output: Path | None,
    waiver_files: tuple[Path, ...],
    fix: bool,
    explain: str | None,
) -> None:
    """Check existing domains for mistakes in their placement.

    Nothing changes, and a read-only connection is enough. FILE is domain XML or a folder of it;
    files count as running together. The exit status is 1 if there is a finding above info.

    \b
    Examples:
      vmplace audit                                 every domain on this host
      vmplace audit db web                          just these, among the others
      vmplace audit domains/ --host caps.xml        files, against another host
      vmplace audit --fleet fleet.yaml --format json
      vmplace audit --explain memory-remote
      vmplace audit --fix -o plan.json              then: vmplace apply plan.json
    """
    if explain is not None:
        listing = explain.lower() == "all"
        text = (
            audittext.rule_list(RULES.values())
            if listing
            else audittext.rule_text(find_rule(explain))
        )
        print_result(text)
        return
    uris = tuple(dict.fromkeys(uris))
    if len(uris) > 1 and (fix or host_source):
        raise UsageError(
            f"{'--fix' if fix else '--host'} is for one host, not {len(uris)} connections",
            "run it once for each",
        )
    if fix and output_format not in ("table", "json"):
        raise UsageError(
            f"--fix makes a plan, which has no {output_format} form here", "drop --format"
        )
    inputs = AuditInputs(targets, host_source, node_memory_kib, waivers_in(waiver_files), policy)
    if fleet and (uris or host_source or node_memory_kib or fix):
        raise UsageError(
            "--fleet cannot go with --connect, --host, --node-memory or --fix",
            "drop that option; run --fix once for each host",
        )
    found = audit_hosts(inputs, uris, fleet, terminal(yes=False))
    audits = found.audits
    if output:
        files = (vm.file for audit in audits for vm in audit.scene.vms)
        spare_inputs(output, [host_source, policy, fleet, *waiver_files, *files])
    if fix:
        sys.exit(_fix(audits[0], inputs, output_format, output))
    _deliver(_formatted(found, output_format), output_format, output)
    say(f"audited {auditview.summary(audits)}")
    notice(*audit_notices(audits, inputs))
    if output_format == "table" and len(audits) == 1 and not fleet and audits[0].may_be_fixed:
        say("next: add --fix -o fix.json, for a plan that mends what it can")
    faults = any(audit.report.faults for audit in audits)
    sys.exit(SystemFailureError.exit_status if found.failures else int(faults))


def _formatted(found: Audits, output_format: str) -> str:
    audits, failures, unreached = found
    if output_format == "table":
        return audittext.audit_text(audits)
    if output_format == "html":
        from vmplace.report.auditpage import audit_page

        return audit_page(audits, failures)
    from vmplace.report.auditdata import audit_json, audit_metrics

    if output_format == "json":
        return audit_json(audits, failures)
    return audit_metrics(audits, failures, unreached)


def _deliver(text: str, output_format: str, output: Path | None) -> None:
    if output is None:
        print_result(text, output_format)
    else:
        write_files({output: click.unstyle(text)})


def _fix(audit: Audit, inputs: AuditInputs, output_format: str, output: Path | None) -> int:
    """Make a fix and deliver its plan. Returns the exit status.

    The plan is printed as JSON, or as a table with `--format table` or when `-o` takes the JSON.
    """
    from vmplace.inventory.planfile import dump_plan
    from vmplace.report import auditfix
    from vmplace.report.plantable import plan_table
    from vmplace.workflow.fixing import plan_fix

    with working("looking for the fewest moves"):
        fix = plan_fix(audit, inputs.waivers)
    say(f"audited {auditview.summary([audit])}")
    if fix.plan is None:
        notice("no plan was found that helps" if fix.left else "no plan: no domain needs to move")
    else:
        source = click.get_current_context().get_parameter_source("output_format")
        as_table = output_format == "table" and (output or source != ParameterSource.DEFAULT)
        if output or not as_table:
            _deliver(dump_plan(fix.plan), "json", output)
        if as_table:
            print_result(plan_table(fix.plan))
        say(*auditfix.changed_lines(fix.plan))
        notice(*fix.plan.notices)
        say(*auditfix.next_steps(audit, fix, output))
    obstacles, more = abridged(fix.obstacles, _MOST_OBSTACLES)
    notice(*obstacles)
    if more:
        notice(f"{count_of(more, 'more domain')} cannot move {SEE_FULL}")
    if fix.left:
        say(f"\nthis leaves {count_of(len(fix.left), 'finding')}:\n")
        say("\n".join(audittext.finding_lines(fix.left)).rstrip())
    return int(bool(fix.left))
