"""`vmplace apply --fleet`: all hosts are checked, and then each is changed, all or nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from vmplace.cli.output import confirm, notice, say, working
from vmplace.cli.recovery import recovering_terminal
from vmplace.errors import UsageError, VmplaceError, WrongHostError
from vmplace.fleet.choose import on_host
from vmplace.hypervisor.connection import Connection, connect
from vmplace.hypervisor.identity import identity_of
from vmplace.hypervisor.journal import JournalFile, Journals, any_unfinished, journals_of
from vmplace.hypervisor.steps import Step
from vmplace.hypervisor.transaction import rollback_command
from vmplace.inventory.fleet import ask_each
from vmplace.model.plan import Plan
from vmplace.phrases import count_of, listed
from vmplace.report.applyresult import (
    ApplyResult,
    failed_result,
    notices_of,
    preview_result,
    run_result,
)
from vmplace.report.changes import check_summary, idle_summary, proposal_report, proposal_summary
from vmplace.report.fleet import fleet_result_json, fleet_summary
from vmplace.spec.fleet import read_fleet_file
from vmplace.workflow.apply.applying import Proposal, carry_out, plan_and_propose, preview
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.plan.fleet import plan_fleet
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import PlanSource
from vmplace.workflow.recovery import changing


@contextmanager
def _naming(host: str) -> Iterator[None]:
    try:
        yield
    except VmplaceError as error:
        raise on_host(host, error) from error


class FleetRun:
    """One run of the command. `results` always says how far each host has got."""

    def __init__(
        self,
        inputs: PlanInputs,
        fleet: Path,
        options: ApplyOptions,
        output_format: str,
        progress: Callable[[Step], None],
    ) -> None:
        if output_format == "prometheus":
            raise UsageError("--format prometheus is for one host", "use --format json")
        if options.prune:
            raise UsageError(
                "--prune cannot go with --fleet, as it would miss the hosts that the spec has left",
                "undefine those VMs with virsh; apply names each that it finds",
            )
        self.inputs, self.fleet, self.options, self.progress = inputs, fleet, options, progress
        self.as_json = output_format == "json"
        self.file = read_fleet_file(fleet)
        self.entries = {entry.name: entry for entry in self.file.hosts}
        self.results: dict[str, ApplyResult] = {}
        self.unreachable: dict[str, str] = {}
        self.recovered: dict[str, list[JournalFile]] = {name: [] for name in self.entries}

    def run(self, dry_run: bool, yes: bool) -> None:
        """Apply the spec to the fleet, or show what that would do."""
        try:
            if dry_run or self.options.check:
                self._preview()
            else:
                self._apply(yes)
        except VmplaceError as error:
            self._print_json(error)
            raise
        self._print_json(None)
        if self.options.check and any(result.drift for result in self.results.values()):
            sys.exit(1)

    def _print_json(self, error: VmplaceError | None) -> None:
        if self.as_json:
            click.echo(fleet_result_json(self.results, self.unreachable, error), nl=False)

    def _plan_sources(self) -> dict[str, PlanSource]:
        """Plan the fleet. Each host's source only hands its plan over."""
        with working("planning the fleet"):
            planned = plan_fleet(self.inputs, self.fleet)
        self.unreachable.update(planned.unreachable)
        for entry in (self.entries[name] for name in planned.plans):
            if not entry.uri:
                raise WrongHostError(
                    f'{entry.where}: "{entry.name}" is on paper, and the plan has VMs on it',
                    "give it connect: URI, or keep new VMs off it with closed: true",
                ).about(entry.name)
        say(f"planned {fleet_summary(planned)}")
        for text in planned.notices:
            notice(text)
        return {name: _giving(plan) for name, plan in planned.plans.items()}

    def _preview(self) -> None:
        for name, source in self._plan_sources().items():
            uri = self.entries[name].uri
            with _naming(name), connect(uri, timeout=self.file.timeout):
                proposal = preview(uri, source, self.options)
            self.results[name] = preview_result(proposal)
            for entry in proposal.unfinished:
                notice(f"{name}: {entry} has not finished; a real run would recover first")
            self._show(name, proposal, asking=False)
            if self.options.check:
                say(f"{name}: {check_summary(proposal)}")
            elif proposal.changes.steps:
                say(f"{name}: dry run: would apply {proposal_summary(proposal)}")
            else:
                say(f"{name}: {idle_summary(proposal)}")

    def _apply(self, yes: bool) -> None:
        self._recover(yes)
        # Two runs that take their locks in one order cannot wait for each other.
        identities = ask_each(self.file, identity_of)
        order = sorted(identities, key=identities.__getitem__)
        with ExitStack() as held:
            # Runs that planned at the same time could each give one new VM a host. So they take
            # turns at the fleet's first open host.
            if first := next((name for name in order if not self.entries[name].closed), None):
                self._lock(held, first, yes)
            sources = self._plan_sources()
            in_turn = sorted(sources, key=[*order, *sources].index)
            hosts = {name: self._lock(held, name, yes) for name in in_turn}
            ready: dict[str, tuple[Connection, Journals, Proposal]] = {}
            for name, source in sources.items():
                (connection, journals), recovered = hosts[name], self.recovered[name]
                with _naming(name):
                    proposal = plan_and_propose(connection, source, self.options)
                self._show(name, proposal, asking=not yes)
                if proposal.changes.steps:
                    self.results[name] = failed_result(proposal, recovered)
                    ready[name] = connection, journals, proposal
                else:
                    self.results[name] = run_result(proposal, None, recovered)
                    say(f"{name}: {idle_summary(proposal)}")
            if ready:
                confirm(f"Apply these changes to {count_of(len(ready), 'host')}?", yes)
                self._carry_out(ready)

    def _lock(self, held: ExitStack, name: str, yes: bool) -> tuple[Connection, Journals]:
        """Lock a host, and recover from a killed run there. `held` gives the lock back."""
        uri = self.entries[name].uri
        with _naming(name):
            held.enter_context(connect(uri, readonly=False, timeout=self.file.timeout))
            return held.enter_context(
                changing(uri, recovering_terminal(yes=yes), self.recovered[name].append)
            )

    def _recover(self, yes: bool) -> None:
        """A run that was killed is undone before the hosts are read, as that changes them."""
        if not any_unfinished():
            return
        found = ask_each(self.file, lambda connection: journals_of(connection.uri).unfinished())
        for name in (name for name, unfinished in found.items() if unfinished):
            with ExitStack() as held:
                self._lock(held, name, yes)
                self.results[name] = failed_result(None, self.recovered[name])

    def _carry_out(self, ready: dict[str, tuple[Connection, Journals, Proposal]]) -> None:
        names = list(ready)
        for done, (name, (connection, journals, proposal)) in enumerate(ready.items()):
            try:
                with _naming(name):
                    outcome = carry_out(connection, journals, proposal, self.progress)
            except BaseException:  # Ctrl-C too
                say(
                    f"stopped at {name}; applied: {_all_of(names[:done])}; not started: "
                    f"{_all_of(names[done + 1 :])}; the same command goes on from there"
                )
                raise
            self.results[name] = run_result(proposal, outcome, self.recovered[name])
            for text in outcome.notices:
                notice(f"{name}: {text}")
            undo = f"`{rollback_command(connection, outcome.entry)}` undoes it"
            say(f"{name}: applied {proposal_summary(proposal)}; {undo}")

    def _show(self, name: str, proposal: Proposal, asking: bool) -> None:
        if (asking or not self.as_json) and (report := proposal_report(proposal)):
            click.echo(
                f"{click.style(f'# {name}', bold=True)}\n{report}", nl=False, err=self.as_json
            )
        for text in dict.fromkeys((*notices_of(proposal), *proposal.unmade)):
            notice(f"{name}: {text}")


def _giving(plan: Plan) -> PlanSource:
    return lambda *_: plan


def _all_of(names: list[str]) -> str:
    return listed(names, most=len(names)) or "none"
