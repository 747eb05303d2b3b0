"""The steps of `bench`: find the CPUs to use, ask if running VMs have them, and measure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmplace.bench import latency, modes
from vmplace.bench.build import find_harness
from vmplace.bench.machine import CONFINED_HINT, Machine, read_machine
from vmplace.bench.runner import LocalRunner
from vmplace.bench.stream import Stores
from vmplace.errors import InputError, NotOnHostError, SystemFailureError, WrongHostError
from vmplace.hypervisor.connection import Connection, connect, default_available
from vmplace.hypervisor.inventory import Guest, list_guests
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.notice import Notice
from vmplace.workflow.operator import Operator

Tracker = Callable[[Sequence[Any]], Iterable[Any]]  # yields the jobs, and shows how many are done


class Bench:
    """This machine, ready to be measured on the given CPUs, or by default on all usable ones."""

    def __init__(
        self, harness: Path | None, cpus: IdSet | None, uri: str | None, operator: Operator
    ) -> None:
        self.uri, self.operator = uri, operator
        self.runner = LocalRunner(find_harness(harness))
        self.machine = read_machine(self.runner)
        if cpus is not None:
            self.machine = _within(self.machine, cpus)
        elif barred := format_ids(self.machine.barred):
            text = f"this cgroup may not use CPUs {barred}; for any that no guest has fenced, "
            text += CONFINED_HINT
            operator.notice(Notice("cpus-barred", text))
        if self.machine.emulated:
            text = "this machine's CPUs are emulated, so its figures say nothing of any hardware"
            operator.notice(Notice("emulated", text))

    def stream(
        self,
        wanted: Sequence[modes.Mode],
        stores: Stores,
        passes: int,
        kib: int | None,
        track: Tracker,
    ) -> list[modes.StreamRun]:
        """Measure bandwidth in each of the wanted modes, on arrays of `kib` or a fitting size."""
        jobs = list(modes.stream_jobs(self.machine, wanted))
        self._ask_first(EMPTY.union(*(seat.cpus for job in jobs for seat in job.seats)))
        how = stores, passes, kib
        return [modes.run_job(self.runner, self.machine, job, *how) for job in track(jobs)]

    def latency(self, repeats: int, track: Tracker) -> list[latency.LatencyRun]:
        """Measure the latency of each cache, and from each node to each node."""
        probes = list(latency.latency_probes(self.machine))
        self._ask_first(frozenset(probe.cpu for probe in probes))
        return [latency.run_probe(self.runner, self.machine, p, repeats) for p in track(probes)]

    def _ask_first(self, cpus: IdSet) -> None:
        if not cpus:
            hint = "name others with --on-cpus"
            raise NotOnHostError("none of the usable CPUs is in a NUMA node", hint)
        guests = []
        try:
            if self.uri or default_available():
                with connect(self.uri) as connection:
                    require_local(connection)
                    guests = list_guests(connection)
        except (SystemFailureError, InputError) as error:
            if self.uri:
                raise
            text = f"running VMs were not looked for: {error.message}"
            self.operator.notice(error.as_notice(text))
        ask_about(list(core_owners(self.machine, cpus, guests)), self.operator)


def _within(machine: Machine, cpus: IdSet) -> Machine:
    """The machine, with only these CPUs usable."""
    usable = {cpu.id for cpu in machine.usable}
    if cpus - usable:
        raise NotOnHostError(
            f"--on-cpus: cannot run on CPU {format_ids(cpus - usable)}",
            f"choose from {format_ids(usable)}",
        )
    return replace(machine, cpus=tuple(replace(c, usable=c.id in cpus) for c in machine.cpus))


def require_local(connection: Connection) -> None:
    """Refuse a connection whose guests are not QEMU processes of this machine."""
    if not (connection.local and connection.uri.startswith("qemu")):
        raise WrongHostError(
            f"{connection.uri} is not the QEMU driver of this machine",
            "run this on the KVM host itself: it measures the host and reads its /proc",
        )


def core_owners(machine: Machine, cpus: IdSet, guests: Iterable[Guest]) -> Iterator[Notice]:
    """A notice for each running guest that is pinned to a core of these CPUs."""
    cores = machine.whole_cores(cpus)
    for guest in guests:
        if guest.running and (shared := format_ids(guest.placement().cpus & cores)):
            text = f'the running VM "{guest.name}" has CPUs {shared}, on cores that this will load'
            yield Notice("slows-guest", text, guest.name)


def ask_about(disturbed: Sequence[Notice], operator: Operator) -> None:
    """If a benchmark would disturb running VMs, say how, and ask."""
    for notice in disturbed:
        operator.notice(notice)
    if disturbed:
        operator.ask("This will slow those VMs while it runs. Go on?")
