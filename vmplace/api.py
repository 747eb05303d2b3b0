"""Planning, auditing, applying and migrating as functions. Import them from `vmplace`."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from vmplace.audit.findings import Report as AuditReport
from vmplace.domain.write import to_text
from vmplace.errors import UsageError, suggest
from vmplace.files import read_bytes
from vmplace.host.model import Host
from vmplace.inventory.source import Source, find_host
from vmplace.limits import RESIZE_SECONDS
from vmplace.model.migration import DEFAULT_TIMEOUT, MOST_SECONDS_OR_MIB, MigrationOptions
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.notice import Notice
from vmplace.report.applyresult import ApplyResult, result_of
from vmplace.report.migration import MigrationResult, migration_result
from vmplace.spec.load import load_profile, read_spec, read_spec_file
from vmplace.spec.merge import merge
from vmplace.spec.scalars import parse_forget, parse_whole
from vmplace.tuning.cmdline import cmdline_text
from vmplace.workflow.apply.applying import Apply
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.auditing import AuditInputs, audit_host, check_names, waivers_in
from vmplace.workflow.migrate import commands
from vmplace.workflow.migrate.moving import Run
from vmplace.workflow.migrate.order import Order
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.planning import PlanRequest

StrPath = str | os.PathLike[str]
# The options of a migration that have the same name and value in `MigrationOptions`.
_PASSED_ON = {"migrate_uri", *(f.name for f in fields(MigrationOptions) if f.default is False)}


def probe(source: StrPath | None = None, *, uri: str | None = None) -> Host:
    """The host that `source` describes, as for `--host`; else the one behind `uri`; else this."""
    return find_host(Source(uri, None if source is None else os.fspath(source)))


def load_spec(path: StrPath, *, profiles: Sequence[str] = ()) -> Spec:
    """The spec in a file, over these profiles."""
    file = Path(path)
    return merge([*map(load_profile, profiles), read_spec_file(read_bytes(file), file)])


def parse_spec(text: str = "{}", *, profiles: Sequence[str] = ()) -> Spec:
    """The spec in YAML or JSON text, over these profiles. Paths start at the working folder."""
    return merge([*map(load_profile, profiles), read_spec(text.encode(), "the spec", Path())])


def plan(
    host: Host,
    spec: Spec,
    *,
    existing: Sequence[StrPath] = (),
    uri: str | None = None,
    move_others: bool = False,
    ignore_stopped: bool = False,
    policy: StrPath | None = None,
) -> Plan:
    """Place the spec's VMs, around the domains in the `existing` files and those behind `uri`.

    With `move_others`, those may move to make room. With `ignore_stopped`, the VMs may use what
    stopped domains are pinned or bound to. `policy` is as for `--policy`. This machine's own file
    is the default only if `uri` is local.
    """
    spec = replace(spec, ignore_stopped=True) if ignore_stopped else spec
    source = Source(uri, host, files=[Path(path) for path in existing], policy=_path(policy))
    request = PlanRequest(spec, source, move_others)
    return request.plan(request.read())


def domain_xml(plan: Plan, *, uri: str | None = None) -> dict[str, str]:
    """Each VM's XML by name, with any passwords. `uri` is the one that `plan` was given."""
    return {name: to_text(tree) for name, tree in domain_trees(plan, uri).items()}


def kernel_cmdline(plan: Plan, *, legacy: bool | None = None) -> str:
    """The boot arguments to add. `legacy` is for Linux before 5.16; None goes by the host's."""
    return cmdline_text(plan, legacy=legacy).rstrip("\n")


def audit_domains(
    domains: Sequence[StrPath] = (),
    *,
    host: StrPath | None = None,
    uri: str | None = None,
    waivers: Sequence[StrPath] = (),
    policy: StrPath | None = None,
) -> AuditReport:
    """As `vmplace audit`. `domains` are names, XML files or folders; `host` is as for `--host`."""
    inputs = AuditInputs(
        targets=[os.fspath(domain) for domain in domains],
        host_source=None if host is None else os.fspath(host),
        waivers=waivers_in([Path(path) for path in waivers]),
        policy=_path(policy),
    )
    found = audit_host(inputs, uri)
    check_names(inputs, [found])
    return found.report


def apply(
    wanted: Spec | Plan,
    *,
    uri: str | None = None,
    check: bool = False,
    live: bool = False,
    start: bool = False,
    prune: bool = False,
    allocate_hugepages: bool = False,
    move_others: bool = False,
    ignore_stopped: bool = False,
    policy: StrPath | None = None,
    timeout: int = RESIZE_SECONDS,
) -> ApplyResult:
    """As `vmplace apply --yes`: all or nothing, with a journal. With `check`, nothing changes.

    `wanted` is a spec, or a plan that was made with this `uri`.
    """
    if isinstance(wanted, Plan) and (prune or move_others or ignore_stopped):
        raise UsageError(
            "prune, move_others and ignore_stopped bear on how a plan is made",
            "pass the Spec itself",
        )
    if isinstance(wanted, Spec) and ignore_stopped:
        wanted = replace(wanted, ignore_stopped=True)
    options = ApplyOptions(
        live=live,
        start=start,
        prune=prune,
        allocate_hugepages=allocate_hugepages,
        check=check,
        timeout=timeout,
    )
    notices: list[Notice] = []  # of the lock and of recovery
    request = PlanRequest(wanted, Source(policy=_path(policy)), move_others)
    result = result_of(Apply(options, Operator(notice=notices.append)).on_host(uri, request))
    return replace(result, notices=(*notices, *result.notices))


def migrate(
    name: str,
    to: str,
    *,
    uri: str | None = None,
    fleet: StrPath | None = None,
    check: bool = False,
    **options: Any,
) -> MigrationResult:
    """As `vmplace migrate --yes`. With `check`, nothing changes, and the hosts may be on paper.

    `to` is a URI, or a host of `fleet`. `options` are the command's long options, with `_` for `-`,
    such as `move_others=True` or `timeout=600`. `copy_disk`, `overwrite_disk` and `forget` take
    lists.
    """
    run = _run(fleet, check, **options)
    commands.migrate(run, name, to, uri)
    return migration_result(run)


def drain(host: str, fleet: StrPath, *, check: bool = False, **options: Any) -> MigrationResult:
    """As `vmplace drain --yes`, with `check` and `options` as for `migrate`.

    It raises unless the host ends empty. The error's `subjects` begin with the domains that stay.
    """
    run = _run(fleet, check, **options)
    commands.drain(run, host)
    return migration_result(run)


def undrain(
    host: str, fleet: StrPath, *, check: bool = False, leave_guests: bool = False, **options: Any
) -> MigrationResult:
    """As `vmplace undrain --yes`, with `check` and `options` as for `migrate`."""
    run = _run(fleet, check, **options)
    commands.undrain(run, host, leave_guests)
    return migration_result(run)


def _run(
    fleet: StrPath | None,
    check: bool,
    *,
    policy: StrPath | None = None,
    forget: Sequence[str] = (),
    move_others: bool = False,
    partial: bool = False,
    bandwidth: int = 0,
    timeout: int = DEFAULT_TIMEOUT,
    copy_disk: Sequence[StrPath] = (),
    overwrite_disk: Sequence[StrPath] = (),
    **others: Any,
) -> Run:
    for name, value in {
        "forget": forget,
        "copy_disk": copy_disk,
        "overwrite_disk": overwrite_disk,
    }.items():
        if isinstance(value, (str, os.PathLike)):
            raise UsageError(f"{name} takes a list", f"write {name}=[{os.fspath(value)!r}]")
    if unknown := sorted(others.keys() - _PASSED_ON):
        raise UsageError(f'there is no option "{unknown[0]}"', suggest(unknown[0], _PASSED_ON))
    options = MigrationOptions(
        bandwidth_mib=parse_whole(str(bandwidth), 0, MOST_SECONDS_OR_MIB),
        timeout=parse_whole(str(timeout), 0, MOST_SECONDS_OR_MIB),
        copy_disks=tuple(os.fspath(path) for path in copy_disk),
        overwrite_disks=tuple(os.fspath(path) for path in overwrite_disk),
        **others,
    )
    lifted = parse_forget(",".join(forget)) if forget else ()
    order = Order(options, _path(fleet), _path(policy), lifted, move_others, partial, check)
    return Run(order, Operator())


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
