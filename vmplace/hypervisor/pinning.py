"""Moving a running guest's threads and memory. The stored definition is not touched."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from vmplace.errors import LibvirtFailedError
from vmplace.hypervisor.connection import Connection, failing, libvirt
from vmplace.hypervisor.enforcement import free_to_pin
from vmplace.hypervisor.incoming import ids_in
from vmplace.hypervisor.inventory import Guest, acting_on, find_guest, if_supported
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.idset import EMPTY, IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import named


@dataclass(frozen=True)
class Pins:
    """Where parts of a running guest may be. A part that is absent or empty is left alone."""

    vcpus: Mapping[int, IdSet] = field(default_factory=dict)
    emulator: IdSet = EMPTY
    iothreads: Mapping[int, IdSet] = field(default_factory=dict)
    nodes: IdSet = EMPTY  # for its memory; libvirt changes these only in restrictive mode

    def parts(self) -> dict[str, IdSet]:
        """The host CPUs or nodes of each part, by its name for people."""
        parts = {
            **{f"vCPU {vcpu}": cpus for vcpu, cpus in self.vcpus.items()},
            "emulator": self.emulator,
            **{f"I/O thread {thread}": cpus for thread, cpus in self.iothreads.items()},
            "memory nodes": self.nodes,
        }
        return {part: ids for part, ids in parts.items() if ids}

    def only(self, parts: Collection[str]) -> "Pins":
        """Only the parts with these names."""
        return Pins(
            {v: cpus for v, cpus in self.vcpus.items() if f"vCPU {v}" in parts},
            self.emulator if "emulator" in parts else EMPTY,
            {t: cpus for t, cpus in self.iothreads.items() if f"I/O thread {t}" in parts},
            self.nodes if "memory nodes" in parts else EMPTY,
        )


@dataclass(frozen=True)
class Repin:
    """Move parts of a running guest. Make one with `plan_repin`."""

    name: str
    uuid: str
    run_id: str
    before: Pins
    after: Pins

    def do(self, connection: Connection) -> "Repin":
        """Move them, unless someone else has since they were read."""
        if self._present(connection) != self.before.parts():
            raise PreemptedError(f'"{self.name}" was stopped or repinned by someone else just now')
        self._set(connection, self.after)
        if self._present(connection) != self.after.parts():
            raise LibvirtFailedError(
                f'libvirt accepted new pins for "{self.name}", but reports others',
                f"see `virsh vcpupin {self.name}`, and check the limits of the guest's cgroup",
            ).about(self.name)
        return self

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that restores the old pins. None if it has them, or has stopped since."""
        present, before = self._present(connection), self.before.parts()
        if present is None or all(ids == before[part] for part, ids in present.items()):
            return None
        online, threads = online_cpus(connection), replace(self.before, nodes=EMPTY).parts()
        if offline := EMPTY.union(*(cpus for cpus in threads.values() if not cpus & online)):
            obstacle = f"it was on {named('CPU', offline)}, offline now"
            remedy = f"chcpu --enable {format_ids(offline)}"
            return Undo(self.name, "restore its live pins", obstacle, remedy)
        after = self.after.parts()
        moved = [part for part, ids in present.items() if ids not in (before[part], after[part])]
        conflict = f"it has been repinned since ({', '.join(moved)})" if moved else None
        return Undo(self.name, "restore its live pins", conflict)

    def undo(self, connection: Connection) -> Notice | None:
        """Move them back. libvirt cannot unpin, so a free thread is pinned to all that it had."""
        present, before = self._present(connection) or {}, self.before.parts()
        self._set(connection, self.before.only([p for p in present if present[p] != before[p]]))
        return None

    def _present(self, connection: Connection) -> dict[str, IdSet] | None:
        guest = find_guest(connection, self.uuid)
        if guest is None or guest.run_id != self.run_id:
            return None
        return _observe(connection, guest)[0].only(self.before.parts()).parts()

    def _set(self, connection: Connection, pins: Pins) -> None:
        live = libvirt().VIR_DOMAIN_AFFECT_LIVE
        cpus = pins.emulator.union(*pins.vcpus.values(), *pins.iothreads.values())
        with (
            free_to_pin(connection, self.name, cpus),
            acting_on(connection, self.uuid, f'move the running "{self.name}"') as domain,
        ):
            for vcpu, cpus in pins.vcpus.items():
                domain.pinVcpu(vcpu, cpu_map(cpus))  # always live, in every driver
            if pins.emulator:
                domain.pinEmulator(cpu_map(pins.emulator), live)
            for thread, cpus in pins.iothreads.items():
                domain.pinIOThread(thread, cpu_map(cpus), live)
            if pins.nodes:
                domain.setNumaParameters({"numa_nodeset": format_ids(pins.nodes)}, live)


def pins_of(placement: Placement, *, memory: bool = False) -> Pins:
    """The pins that a placement asks for, and with `memory` its nodes."""
    nodes = placement.memory_nodes if memory else EMPTY
    return Pins(dict(enumerate(placement.pins)), placement.emulator, placement.iothreads, nodes)


def plan_repin(connection: Connection, guest: Guest, wanted: Pins) -> Repin | None:
    """The step that gives a running guest these pins, or None if it has them.

    A thread that was moved behind libvirt's back counts as not having its pin. Parts that the
    guest lacks, or that its driver cannot move, are left out.
    """
    if guest.run_id is None:
        return None
    recorded, real = _observe(connection, guest)
    have, really = recorded.parts(), real.parts()
    parts = [
        part
        for part, ids in wanted.parts().items()
        if part in have and not ids == have[part] == really.get(part, ids)
    ]
    if not parts:
        return None
    return Repin(guest.name, guest.uuid, guest.run_id, recorded.only(parts), wanted.only(parts))


def online_cpus(connection: Connection) -> IdSet:
    """The host's CPUs that are online at this moment, by its sysfs."""
    with failing(f"read the CPUs behind {connection.uri}"):
        return ids_in(connection.raw.getCPUMap()[1])


def _observe(connection: Connection, guest: Guest) -> tuple[Pins, Pins]:
    """The pins by libvirt's record, and the real affinities, which stand in where it has none."""
    live = guest.placement()
    with failing(f'read the pins of "{guest.name}"'):
        real = _affinities(connection.raw.lookupByUUIDString(guest.uuid), guest.pid)
    online = online_cpus(connection)
    recorded = Pins(
        {vcpu: live.pins[vcpu] or real.vcpus.get(vcpu, online) for vcpu in live.counted_vcpus},
        real.emulator and (live.emulator or real.emulator),
        {thread: live.iothreads.get(thread) or cpus for thread, cpus in real.iothreads.items()},
        live.memory_nodes,
    )
    return recorded, real


def _affinities(domain: Any, pid: int | None) -> Pins:
    live = libvirt().VIR_DOMAIN_AFFECT_LIVE
    vcpus, maps = domain.vcpus()
    emulator = ids_in(if_supported(domain.emulatorPinInfo, live) or ())
    if pid and emulator:
        with suppress(OSError):
            emulator = frozenset(os.sched_getaffinity(pid))
    return Pins(
        {vcpu[0]: ids_in(cpus) for vcpu, cpus in zip(vcpus, maps, strict=True)},
        emulator,
        {thread: ids_in(cpus) for thread, cpus in if_supported(domain.ioThreadInfo, live) or ()},
    )


def cpu_map(cpus: IdSet) -> tuple[bool, ...]:
    """Host CPUs in the form that libvirt takes."""
    return tuple(cpu in cpus for cpu in range(max(cpus) + 1))
