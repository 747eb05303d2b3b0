"""The steps of `apply`. One host is applied as a fleet of one.

Every host is locked, read and checked before the first is changed. Each is then changed all or
nothing. The operator is shown a `FleetPlan` once a fleet is planned, a `Rollback` before a killed
run is undone, a `HostRun` when it is proposed and again when it is committed, and each `Step`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from vmplace.errors import UsageError, VmplaceError, WrongHostError
from vmplace.fleet.choose import on_host
from vmplace.hypervisor.connection import Connection, connect, default_uri
from vmplace.hypervisor.identity import identity_of
from vmplace.hypervisor.journal import JournalFile, Journals, any_unfinished, journals_of
from vmplace.hypervisor.transaction import Committed, rollback_command
from vmplace.inventory.fleet import ask_each, source_of
from vmplace.phrases import count_of, listed
from vmplace.spec.fleet import FleetFile, read_fleet_file
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.apply.proposal import Proposal, carry_out, plan_and_propose
from vmplace.workflow.apply.pruning import refuse_unasked
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import PlanRequest, plan_hosts, plan_request
from vmplace.workflow.recovery import changing


@dataclass
class HostRun:
    """How far an apply has got on one host."""

    name: str = ""  # its name in the fleet; a host on its own has none
    uri: str | None = None
    timeout: float | None = None  # for opening the connection
    stage: Literal["waiting", "previewed", "done"] = "waiting"
    recovered: list[JournalFile] = field(default_factory=list)  # killed runs that were undone
    proposal: Proposal | None = None
    committed: Committed | None = None
    undo_command: str = ""

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """In a fleet, an error says which host it is about."""
        try:
            yield
        except VmplaceError as error:
            if self.name:
                raise on_host(self.name, error) from error
            raise


class Apply:
    """One run of the command. `hosts` says how far each host has got, even after a failure."""

    def __init__(self, options: ApplyOptions, operator: Operator) -> None:
        self.options, self.operator = options, operator
        self.hosts = {"": HostRun()}
        self.unreachable: Mapping[str, str] = {}
        self._locks = ExitStack()
        self._locked: dict[str, tuple[Connection, Journals]] = {}

    @property
    def drift(self) -> bool:
        """Whether any host was found to have something to change."""
        return any(host.proposal and host.proposal.drift for host in self.hosts.values())

    def run(self, inputs: PlanInputs, fleet: Path | None) -> None:
        """Apply what the user gave to a fleet, or else to the host that it names."""
        if fleet:
            self._on_fleet(inputs, fleet)
        else:
            inputs = replace(inputs, uri=inputs.uri or default_uri())
            self.on_host(inputs.uri, plan_request(inputs, prune=self.options.prune))

    def on_host(self, uri: str | None, request: PlanRequest) -> HostRun:
        """Apply a request to the host at a URI."""
        self.hosts[""].uri = uri
        with self._locks:
            self._apply({"": request}, order=[""])
        return self.hosts[""]

    def _on_fleet(self, inputs: PlanInputs, path: Path) -> None:
        if self.options.prune:
            raise UsageError(
                "--prune cannot go with --fleet, as it would miss the hosts that the spec has left",
                "undefine those VMs with virsh; apply names each that it finds",
            )
        file = read_fleet_file(path)
        self.hosts = {e.name: HostRun(e.name, e.uri, file.timeout) for e in file.hosts}
        with self._locks:
            order = [] if self.options.previews else self._take_turn(file)
            planned = plan_hosts(inputs, path, self.operator)
            self.unreachable = planned.unreachable
            requests = {}
            for name, plan in planned.plans.items():
                if not (entry := file.entry(name)).uri:
                    raise WrongHostError(
                        f'{entry.where}: "{name}" is on paper, and the plan has VMs on it',
                        "give it connect: URI, or keep new VMs off it with closed: true",
                    ).about(name)
                requests[name] = PlanRequest(plan, source_of(entry, inputs.policy), fresh=True)
            self.operator.show(planned)
            self._apply(requests, [*order, *requests])

    def _take_turn(self, file: FleetFile) -> list[str]:
        """Get a fleet ready to be planned. Returns the order in which its hosts are to be locked.

        Killed runs are undone first, as that changes the hosts. Two runs that planned at the same
        time could each give one new VM a host, so runs take turns at the first open host. As all
        runs lock in one order, no two can wait for each other.
        """
        killed = ask_each(file, lambda c: journals_of(c).unfinished()) if any_unfinished() else {}
        for name in filter(killed.get, killed):
            with self._locks:
                self._lock(self.hosts[name])
        identities = ask_each(file, identity_of)
        order = sorted(identities, key=identities.__getitem__)
        if first := next((name for name in order if not file.entry(name).closed), None):
            self._lock(self.hosts[first])
        return order

    def _apply(self, requests: Mapping[str, PlanRequest], order: Sequence[str]) -> None:
        """The steps that one host and a fleet share. Hosts are locked in `order`."""
        hosts = self.operator.each("checking", {name: self.hosts[name] for name in requests})
        if self.options.previews:
            for host in hosts:
                self._preview(host, requests[host.name])
            return
        for name in sorted(requests, key=order.index):
            self._lock(self.hosts[name])
        proposals = {host.name: self._propose(host, requests[host.name]) for host in hosts}
        if ready := {name: found for name, found in proposals.items() if found.changes.steps}:
            self._ask(ready)
            self._carry_out(ready)

    def _preview(self, host: HostRun, request: PlanRequest) -> None:
        """Show what would change. This takes no lock, writes no file and needs only read access."""
        with host.naming_errors(), connect(host.uri, timeout=host.timeout) as connection:
            unfinished = tuple(journals_of(connection).unfinished())
            proposal = plan_and_propose(connection, request, self.options)
        # The targets hold two trees of XML for each VM, and only a real run needs them.
        host.proposal = replace(proposal, unfinished=unfinished, targets=())
        host.stage = "previewed"
        self.operator.show(host)

    def _lock(self, host: HostRun) -> None:
        """Lock a host until `_locks` closes, and undo any run that was killed there."""
        if host.name not in self._locked:
            lock = changing(host.uri, self.operator, host.recovered.append, host.timeout)
            with host.naming_errors():
                self._locked[host.name] = self._locks.enter_context(lock)
            self._locks.callback(self._locked.pop, host.name)

    def _propose(self, host: HostRun, request: PlanRequest) -> Proposal:
        with host.naming_errors():
            host.proposal = plan_and_propose(self._locked[host.name][0], request, self.options)
        host.stage = "waiting" if host.proposal.changes.steps else "done"
        self.operator.show(host)
        return host.proposal

    def _ask(self, ready: Mapping[str, Proposal]) -> None:
        if (proposal := ready.get("")) is None:
            self.operator.ask(f"Apply these changes to {count_of(len(ready), 'host')}?")
            return
        if self.operator.unattended:
            refuse_unasked(proposal.pruning)
        pruned = ", ".join(step.name for step in proposal.changes.prunes)
        where = self._locked[""][0].uri + (f", and UNDEFINE {pruned}" if pruned else "")
        self.operator.ask(f"Apply {proposal.changes.summary()} to {where}?")

    def _carry_out(self, ready: Mapping[str, Proposal]) -> None:
        names = list(ready)
        for done, name in enumerate(self.operator.each("changing", {n: n for n in names})):
            host, (connection, journals) = self.hosts[name], self._locked[name]
            try:
                with host.naming_errors():
                    committed = carry_out(connection, journals, ready[name], self.operator.show)
            except BaseException:  # Ctrl-C too
                if name:
                    self.operator.say(
                        f"stopped at {name}; applied: {_all_of(names[:done])}; not started: "
                        f"{_all_of(names[done + 1 :])}; the same command goes on from there"
                    )
                raise
            host.committed, host.stage = committed, "done"
            host.undo_command = rollback_command(connection, committed.entry)
            self.operator.show(host)


def _all_of(names: Sequence[str]) -> str:
    return listed(names, most=len(names)) or "none"
