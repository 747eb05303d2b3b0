"""A validation from start to end: reach each guest, check it, and leave nothing behind."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from vmplace.bench.machine import Machine, read_machine
from vmplace.bench.runner import LocalRunner, Runner
from vmplace.domain.effective import read_placement
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.errors import SystemFailureError
from vmplace.host.model import Host
from vmplace.hypervisor.agent import MAX_INPUT_BYTES, agent_shell
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import Guest, find_guest, list_guests
from vmplace.hypervisor.twin import NoAnswerError, start_twin
from vmplace.idset import EMPTY
from vmplace.model.placement import Placement
from vmplace.runtime.process import Process, read_process, read_threads
from vmplace.validate.bandwidth import Method, check_bandwidth, guest_load, measure, side
from vmplace.validate.boot import boot_files
from vmplace.validate.fenced import local_fences, wait_for_fence
from vmplace.validate.noise import NoiseMethod, Target, check_noise, measure_noise, pointless
from vmplace.validate.placed import check_placement
from vmplace.validate.results import Check, Phase, Together, Variant, Via, VmResult, Way
from vmplace.validate.room import require_room
from vmplace.validate.seen import check_topology
from vmplace.validate.together import run_together
from vmplace.validate.twinxml import boot_from, twin_definition
from vmplace.validate.visit import require_identity, ssh_shell, visit
from vmplace.xmlparse import Element

UNPLACED: tuple[Variant, ...] = ("no topology", "topology only")
_NO_PROCESS = Check("not judged", ("QEMU's process was not found; run as root",))


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Subject:
    """A VM to validate, and what is claimed of it."""

    definition: Element
    placement: Placement
    running: Guest | None = None  # the guest to go into; None to boot a twin
    ssh: str | None = None  # its destination; None to use the guest agent

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.placement.name

    @property
    def via(self) -> Via:
        """How the harness gets into it."""
        return "twin" if not self.running else "ssh" if self.ssh else "agent"


@dataclass(frozen=True)
class _Reached:
    runner: Runner
    pid: int | None


@dataclass(frozen=True, repr=False)
class Session:
    """What every step of a validation needs."""

    connection: Connection
    host: LocalRunner
    harness: bytes
    kernel: bytes  # empty if there is no twin to boot
    method: Method
    timeout: float
    ssh_config: Path | None
    say: Callable[[str], None]  # tells of progress
    noise: NoiseMethod
    hardware: Host

    def alone(self, subject: Subject) -> VmResult:
        """The checks of one VM."""
        with self._reach(subject) as reached:
            return self._check(subject, reached)

    def together(self, subjects: Sequence[Subject]) -> tuple[list[VmResult], tuple[Together, ...]]:
        """The checks of each VM while the others idle, then all of them under load at once."""
        with ExitStack() as stack:
            guests = [stack.enter_context(self._reach(subject)) for subject in subjects]
            results = list(map(self._check, subjects, guests))
            loads = {
                result.name: guest_load(
                    guest.runner,
                    read_machine(guest.runner),
                    result.stream.array_kib,
                    self.method.stores,
                )
                for result, guest in zip(results, guests, strict=True)
            }
            self.say("measuring all of them together")
            alone = {result.name: result.stream.guest.mean_triad for result in results}
            return results, run_together(loads, alone, self.method.repeats)

    def compare(self, subject: Subject, placed: VmResult) -> tuple[Way, ...]:
        """The VM's twin without its placement, with the same arrays, beside the placed one."""
        ways = []
        for variant in UNPLACED:
            with self._twin(subject, variant) as reached:
                guest = read_machine(reached.runner)
                load = guest_load(
                    reached.runner, guest, placed.stream.array_kib, self.method.stores
                )
                ways.append(Way(variant, side([load.run() for _ in range(self.method.repeats)])))
        return (*ways, Way("fully placed", placed.stream.guest))

    def _check(self, subject: Subject, reached: _Reached) -> VmResult:
        self.say(f"{subject.name}: measuring in the guest and on the host, by turns")
        guest, host = read_machine(reached.runner), read_machine(self.host)
        found = measure(
            subject.placement, reached.runner, guest, self.host, self.method, reached.pid
        )
        live = subject.running and subject.running.live_xml
        root = parse_domain(live, subject.name) if live else subject.definition
        emulated = root.get("type") == "qemu" or guest.emulated or host.emulated
        online = frozenset(cpu.id for cpu in host.cpus)
        fenced = EMPTY.union(*(fence.cpus for fence in local_fences()))
        checks = {
            "placement": (
                check_placement(subject.placement, _process(reached.pid), online, fenced)
                if reached.pid
                else _NO_PROCESS
            ),
            "topology": check_topology(subject.placement, guest, host),
            "bandwidth": check_bandwidth(
                found, self.method.threshold, emulated=emulated, host_emulated=host.emulated
            ),
        }
        phases: tuple[Phase, ...] = ()
        if self.noise.seconds:
            devices = subject.running.domain().hostdevs if subject.running else ()
            target = Target(subject.placement.on(self.hardware), reached.runner, guest, devices)
            checks["noise"], phases = self._noise(target, reached.pid, host, emulated)
        return VmResult(subject.name, subject.via, emulated, checks, found, phases)

    def _noise(
        self, target: Target, pid: int | None, host: Machine, emulated: bool
    ) -> tuple[Check, tuple[Phase, ...]]:
        if not pid:
            return _NO_PROCESS, ()
        others = {
            guest.pid: guest.placement().on(self.hardware)
            for guest in list_guests(self.connection)
            if guest.pid and guest.pid != pid
        }
        if reason := pointless(target, others.values()):
            return Check("not judged", (reason,)), ()
        self.say(f"{target.placement.name}: measuring noise, with no load and beside a light one")
        phases = measure_noise(target, pid, others, self.host, host, self.noise.seconds)
        limit_us = self.noise.limit_us(target.placement)
        return check_noise(phases, limit_us, real_hardware=not (emulated or host.virtual)), phases

    @contextmanager
    def _reach(self, subject: Subject) -> Iterator[_Reached]:
        guest = subject.running
        if guest is None:
            with self._twin(subject, "fully placed") as reached:
                yield reached
            return
        self.say(f"{subject.name}: copying the harness into the running guest ({subject.via})")
        if subject.ssh:
            shell = partial(ssh_shell, subject.ssh, self.ssh_config, self.timeout)
            require_identity(shell, subject.ssh, guest.name, guest.uuid)
        else:
            shell = partial(agent_shell, self.connection, guest, self.timeout)
            shell("true", b"")  # so that an absent agent is not taken for a failed copy
        size = len(self.harness) if subject.ssh else MAX_INPUT_BYTES
        pieces = (self.harness[i : i + size] for i in range(0, len(self.harness), size))
        with visit(f'"{guest.name}"', shell, pieces, self.say) as runner:
            yield _Reached(runner, guest.pid)

    @contextmanager
    def _twin(self, subject: Subject, variant: Variant) -> Iterator[_Reached]:
        self.say(f"{subject.name}: booting a twin" + f" ({variant})" * (variant in UNPLACED))
        # Now and then QEMU's emulation, with a thread for each vCPU, hangs a booting kernel.
        racy = subject.definition.get("type") == "qemu" and len(subject.placement.pins) > 1
        with ExitStack() as stack:
            try:
                reached = stack.enter_context(self._boot(subject, variant))
            except NoAnswerError:
                if not racy:
                    raise
                self.say(f"{subject.name}: the emulated twin did not come up; trying once more")
                reached = stack.enter_context(self._boot(subject, variant))
            yield reached

    @contextmanager
    def _boot(self, subject: Subject, variant: Variant) -> Iterator[_Reached]:
        uuid, name = str(uuid4()), f'the twin of "{subject.name}"'
        root = twin_definition(subject.definition, uuid, variant)
        require_room([replace(read_placement(root), name=subject.name)], read_machine(self.host))
        with ExitStack() as stack:
            # QEMU has read the files once it has started, so from then on a kill leaves none.
            with boot_files(self.kernel, self.harness) as files:
                boot_from(root, *files, os.uname().machine)
                started = start_twin(self.connection, to_text(root), uuid, name, self.timeout)
                twin = stack.enter_context(started)
            twin.wait_for_boot()
            guest = find_guest(self.connection, uuid)
            if guest:
                wait_for_fence(self.connection, guest.name)
            yield _Reached(twin, guest.pid if guest else None)


def _process(pid: int) -> Process:
    """Without root, only the threads can be read."""
    try:
        return read_process(pid)
    except SystemFailureError:
        return Process(pid, read_threads(pid), ())
