"""`vmplace audit`."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from vmplace.audit.catalog import RULES, any_remedy, find_rule
from vmplace.audit.waivers import Waiver
from vmplace.cli.fleet_option import fleet_option
from vmplace.cli.options import (
    PATH,
    format_option,
    host_option,
    names_or_files,
    node_memory_option,
    policy_option,
)
from vmplace.cli.output import notice, working
from vmplace.cli.saving import file_option, spare_inputs
from vmplace.errors import SystemFailureError, UsageError
from vmplace.files import write_files
from vmplace.phrases import SEE_FULL, abridged, count_of, name_list
from vmplace.report import audittext, auditview
from vmplace.workflow.auditing import Audit, AuditInputs, audit_host, check_names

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
    help="Say what a rule finds, costs and spares, or list the rules.",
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
        click.echo(text, nl=False)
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
    waivers: list[Waiver] = []
    for path in waiver_files:
        from vmplace.inventory.waiverfile import read_waivers  # YAML is slow to import

        waivers += read_waivers(path)
    inputs = AuditInputs(targets, host_source, node_memory_kib, waivers, policy)
    if fleet and (uris or host_source or node_memory_kib or fix):
        raise UsageError(
            "--fleet cannot go with --connect, --host, --node-memory or --fix",
            "drop that option; run --fix once for each host",
        )
    audits, failures, unreached = (
        _audit_fleet(inputs, fleet) if fleet else (*_audit_all(inputs, uris), None)
    )
    if output:
        files = (vm.file for audit in audits for vm in audit.scene.vms)
        spare_inputs(output, [host_source, policy, fleet, *waiver_files, *files])
    if fix:
        sys.exit(_fix(audits[0], inputs, output_format, output))
    _deliver(_formatted(audits, failures, unreached, output_format), output)
    click.echo(f"audited {auditview.summary(audits)}", err=True)
    _notices(audits, inputs)
    if output_format == "table" and len(audits) == 1 and not fleet and _may_be_fixed(audits[0]):
        click.echo("next: add --fix -o fix.json, for a plan that mends what it can", err=True)
    faults = any(audit.report.faults for audit in audits)
    sys.exit(SystemFailureError.exit_status if failures else int(faults))


def _audit_fleet(
    inputs: AuditInputs, fleet: Path
) -> tuple[list[Audit], dict[str, str], dict[str, str] | None]:
    from vmplace.workflow.fleet_audit import audit_fleet

    with working("auditing the hosts"):
        found = audit_fleet(inputs, fleet)
    for text in found.failures.values():
        notice(text)
    return found


def _audit_all(inputs: AuditInputs, uris: Sequence[str]) -> tuple[list[Audit], dict[str, str]]:
    """In a fleet, a host that is down does not stop the others."""
    audits, failures = [], {}
    for uri in uris or (None,):
        try:
            audits.append(audit_host(inputs, uri))
        except SystemFailureError as error:
            if uri is None:
                offline = "or audit files, as in: vmplace audit FILE... --host SRC"
                raise error.reworded(error.message, f"{error.hint}; {offline}") from error
            if len(uris) == 1:
                raise
            failures[uri] = error.message
            notice(f"{error.message}; {error.hint}")
    if not failures:
        check_names(inputs, audits)
    return audits, failures


def _formatted(
    audits: Sequence[Audit],
    failures: Mapping[str, str],
    unreached: Mapping[str, str] | None,
    output_format: str,
) -> str:
    if output_format == "table":
        return audittext.audit_text(audits)
    if output_format == "html":
        from vmplace.report.auditpage import audit_page

        return audit_page(audits, failures)
    from vmplace.report.auditdata import audit_json, audit_metrics

    if output_format == "json":
        return audit_json(audits, failures)
    return audit_metrics(audits, failures, unreached)


def _deliver(text: str, output: Path | None) -> None:
    if output is None:
        click.echo(text, nl=False)
    else:
        write_files({output: click.unstyle(text)})


def _notices(audits: Sequence[Audit], inputs: AuditInputs) -> None:
    if inputs.host_source and not inputs.targets and audits[0].uri is None:
        notice("only the host was audited; name domain XML files, or pass --connect URI")
    for waiver in inputs.waivers:
        used = (
            waiver.covers(w.finding, a.scene.host.name) for a in audits for w in a.report.waived
        )
        if not any(used):
            notice(f"{waiver.where}: this waiver of {waiver.rule} matches no finding")


def _may_be_fixed(audit: Audit) -> bool:
    whole = all(vm.fragment is None for vm in audit.scene.vms)
    return whole and any_remedy(audit.report.faults)


def _fix(audit: Audit, inputs: AuditInputs, output_format: str, output: Path | None) -> int:
    """Deliver the plan as JSON, unless a table is asked for or there is room for both."""
    from vmplace.inventory.planfile import dump_plan
    from vmplace.planner.moves.result import has_moved
    from vmplace.report.plantable import plan_table
    from vmplace.workflow.fixing import plan_fix

    with working("looking for the fewest moves"):
        fix = plan_fix(audit, inputs.waivers)
    click.echo(f"audited {auditview.summary([audit])}", err=True)
    if fix.plan is None:
        notice("no plan was found that helps" if fix.left else "no plan: no domain needs to move")
    else:
        source = click.get_current_context().get_parameter_source("output_format")
        as_table = output_format == "table" and (output or source != ParameterSource.DEFAULT)
        if output or not as_table:
            _deliver(dump_plan(fix.plan), output)
        if as_table:
            click.echo(plan_table(fix.plan))
        for verb, moved in (("moves", True), ("completes or repins", False)):
            if names := [vm.name for vm in fix.plan.vms if has_moved(vm) == moved]:
                click.echo(f"the plan {verb} {name_list(names)}", err=True)
        notice(*fix.plan.notices)
        live = " --live" if any(vm.running for vm in audit.scene.vms) else ""
        short = any(finding.rule == "hugepage-node-shortfall" for finding in fix.left)
        options = live + " --allocate-hugepages" * short
        saved = shlex.quote(str(output or "PLAN.json"))
        if audit.uri is None:
            click.echo(f"to write the mended XML: vmplace plan {saved} --out-dir DIR", err=True)
        if output is None:
            click.echo("no file was written; -o PLAN.json saves the plan", err=True)
        click.echo(f"next: vmplace apply {saved}{options}", err=True)
    obstacles, more = abridged(fix.obstacles, _MOST_OBSTACLES)
    notice(*obstacles)
    if more:
        notice(f"{count_of(more, 'more domain')} cannot move {SEE_FULL}")
    if fix.left:
        click.echo(f"\nthis leaves {count_of(len(fix.left), 'finding')}:\n", err=True)
        click.echo("\n".join(audittext.finding_lines(fix.left)).rstrip(), err=True)
    return int(bool(fix.left))
