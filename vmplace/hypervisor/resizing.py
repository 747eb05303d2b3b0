"""Plugging vCPUs and memory into a running guest, and asking it to give them back.

The guest has a say in both. It takes virtio-mem memory only if it has the driver, and it may keep
vCPUs or memory that it is asked for. So a step records what the guest really has afterwards.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lxml import etree

from vmplace.domain.edit import set_size
from vmplace.domain.effective import memory_devices
from vmplace.domain.fields import ids, number, size_kib
from vmplace.domain.read import parse_domain
from vmplace.errors import StaleError
from vmplace.hypervisor.connection import Connection, libvirt
from vmplace.hypervisor.inventory import Guest, acting_on, find_guest
from vmplace.hypervisor.pinning import cpu_map, online_cpus
from vmplace.hypervisor.steps import PreemptedError, Undo
from vmplace.idset import IdSet
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import count_of, listed, named
from vmplace.units import format_size
from vmplace.xmlparse import Element

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Size:
    """What a running guest has, or is asked to have."""

    vcpus: IdSet  # those that are plugged in
    device_kib: tuple[int, ...]  # of each virtio-mem device, in the order of the cells
    other_kib: int  # the rest of its memory
    pins: Mapping[int, IdSet] = field(default_factory=dict, compare=False)  # of vCPUs that change

    @property
    def memory_kib(self) -> int:
        """All its memory."""
        return self.other_kib + sum(self.device_kib)

    def __str__(self) -> str:
        return f"{count_of(len(self.vcpus), 'vCPU')} and {format_size(self.memory_kib)}"


@dataclass(frozen=True)
class Resize:
    """Give a running guest another size. Make one with `plan_resize`."""

    name: str
    uuid: str
    run_id: str
    before: Size
    after: Size
    seconds: int  # how long to wait for the guest
    taken: Size | None = None  # the outcome: what the guest has
    online: int | None = (
        None  # the outcome: the vCPUs that it uses, if it got more and has an agent
    )

    def do(self, connection: Connection) -> "Resize":
        """Plug and unplug, unless someone else has since the guest was read, and wait for it."""
        guest = self._guest(connection)
        if guest is None or _size(guest, "requested") != self.before:
            raise PreemptedError(f'"{self.name}" was stopped or resized by someone else just now')
        return self._reach(connection, guest, self.after)

    def outcome(self) -> Notice:
        """What the guest has made of the step."""
        taken = self.taken or self.before
        if not (unmet := list(_unmet(taken, self.after, self.online))):
            return Notice("resized", f'"{self.name}" now has {taken}', self.name)
        text = (
            f'"{self.name}" has {taken}, and was asked to have {self.after}: {listed(unmet, "; ")}'
        )
        return Notice("resize-incomplete", text, self.name)

    def assess(self, connection: Connection, stopping: Collection[str] = ()) -> Undo | None:
        """The undo that asks for the old size. None if the guest has it, or has stopped since."""
        if (guest := self._guest(connection)) is None:
            return None
        now, before, after = _size(guest, "requested"), self.before, self.after
        if now == before and _pins(connection, guest, before.pins) == before.pins:
            return None
        devices = zip(now.device_kib, before.device_kib, after.device_kib, strict=False)
        ours = (
            before.vcpus & after.vcpus <= now.vcpus <= before.vcpus | after.vcpus
            and len(now.device_kib) == len(before.device_kib)
            and all(kib in sizes for kib, *sizes in devices)
        )
        conflict = None if ours else f"it has been resized to {now} since"
        return Undo(self.name, f"ask it to go back to {before}", conflict)

    def undo(self, connection: Connection) -> Notice | None:
        """Ask for the old size. The notice says what the guest has kept."""
        guest = self._guest(connection)
        if guest is None:
            return None
        back = replace(self, after=self.before)._reach(connection, guest, self.before)
        return None if back.taken == self.before else back.outcome()

    def _guest(self, connection: Connection) -> Guest | None:
        guest = find_guest(connection, self.uuid)
        return guest if guest and guest.run_id == self.run_id else None

    def _reach(self, connection: Connection, guest: Guest, wanted: Size) -> "Resize":
        plugged, live = _size(guest, "requested").vcpus, libvirt().VIR_DOMAIN_AFFECT_LIVE
        with acting_on(connection, self.uuid, f'resize the running "{self.name}"') as domain:
            for vcpu in sorted(wanted.vcpus - plugged):
                if pin := wanted.pins.get(vcpu):  # first, so that it never runs anywhere else
                    domain.pinVcpu(vcpu, cpu_map(pin))
                domain.setVcpu(str(vcpu), 1, live)
            for device, kib in zip(_devices(guest), wanted.device_kib, strict=False):
                if _kib(device, "requested") != kib:
                    set_size(device.findall("target/requested")[0], kib)
                    domain.updateDeviceFlags(etree.tostring(device, encoding="unicode"), live)
            done = self._wait(connection, domain, wanted)
            for vcpu in wanted.pins.keys() - (done.taken or self.before).vcpus:
                domain.pinVcpu(vcpu, cpu_map(wanted.pins[vcpu]))
        return done

    def _wait(self, connection: Connection, domain: Any, wanted: Size) -> "Resize":
        """The step with its outcome, once the guest has the size or the time is up.

        The guest is asked for one vCPU at a time, from the last. It may answer after libvirt's own
        five seconds, and is then asked for the next.
        """
        deadline, asked = time.monotonic() + self.seconds, set[int]()
        while True:
            if (guest := self._guest(connection)) is None:
                message = f'"{self.name}" stopped while it was being resized'
                raise StaleError(message, "run the command again").about(self.name)
            taken = _size(guest, "current")
            if (surplus := taken.vcpus - wanted.vcpus) and max(surplus) not in asked:
                asked.add(max(surplus))
                _ask_for(domain, max(surplus))
                continue
            online = _online_vcpus(domain) if wanted.vcpus - self.before.vcpus else None
            if not any(_unmet(taken, wanted, online)) or time.monotonic() >= deadline:
                return replace(self, taken=taken, online=online)
            time.sleep(_POLL_SECONDS)


def plan_resize(
    connection: Connection, guest: Guest, wanted: Placement, seconds: int, *, memory: bool
) -> Resize | None:
    """The step that gives a running guest the size of a placement, or None if it was asked already.

    The placement must have the guest's cells and devices. Without `memory`, only vCPUs change.
    """
    before = _size(guest, "requested")
    kib = _device_kib(wanted) if memory else before.device_kib
    after = Size(frozenset(wanted.plugged), kib, before.other_kib)
    if guest.run_id is None or after == before:
        return None
    # libvirt cannot unpin, so a vCPU that leaves is pinned to its pool, or else to every CPU.
    unpinned = wanted.cpus if wanted.floating else online_cpus(connection)
    pins = {vcpu: wanted.pins[vcpu] or unpinned for vcpu in sorted(before.vcpus ^ after.vcpus)}
    before = replace(before, pins=_pins(connection, guest, pins))
    return Resize(guest.name, guest.uuid, guest.run_id, before, replace(after, pins=pins), seconds)


def unanswered(guest: Guest) -> Notice | None:
    """A notice if a running guest has not taken, or given back, memory that it was asked to."""
    taken, asked = _size(guest, "current"), _size(guest, "requested")
    return None if taken == asked else Resize(guest.name, "", "", taken, asked, 0).outcome()


def _unmet(taken: Size, wanted: Size, online: int | None) -> Iterator[str]:
    """Each thing that the guest has not done, with what follows from it."""
    if kept := taken.vcpus - wanted.vcpus:
        yield f"it has not given back {named('vCPU', kept)}, whose CPUs still count as taken"
    if online is not None and online < len(taken.vcpus & wanted.vcpus):
        yield f"it has only {online} online; `chcpu -e` in the guest brings the others online"
    pairs = list(zip(taken.device_kib, wanted.device_kib, strict=False))
    if kib := sum(max(have - want, 0) for have, want in pairs):
        yield f"it has not given back {format_size(kib)}, which still counts as taken"
    if kib := sum(max(want - have, 0) for have, want in pairs):
        yield (
            f"it has not taken {format_size(kib)}, which stays on offer and counts as taken; the "
            "guest needs the virtio-mem driver, and must bring new memory online"
        )


def _ask_for(domain: Any, vcpu: int) -> None:
    """Ask the guest for a vCPU. It is no failure if it keeps it, or if that cannot be unplugged."""
    api = libvirt()
    try:
        domain.setVcpu(str(vcpu), 0, api.VIR_DOMAIN_AFFECT_LIVE)
    except api.libvirtError as error:
        # The guest has not answered, or QEMU finds that it does not handle ACPI's CPU events.
        declined = api.VIR_ERR_OPERATION_TIMEOUT, api.VIR_ERR_OPERATION_FAILED
        impossible = api.VIR_ERR_INTERNAL_ERROR, api.VIR_ERR_INVALID_ARG
        if error.get_error_code() not in (*declined, *impossible):
            raise


def _online_vcpus(domain: Any) -> int | None:
    """The number of vCPUs that the guest's kernel uses. Only a guest agent can tell."""
    with suppress(libvirt().libvirtError):
        return int(domain.vcpusFlags(libvirt().VIR_DOMAIN_VCPU_GUEST))
    return None


def _pins(connection: Connection, guest: Guest, vcpus: Collection[int]) -> dict[int, IdSet]:
    """The pins of these vCPUs. A `Placement` and libvirt's Python module omit unplugged ones."""
    root, online = _live(guest), online_cpus(connection)
    pinned = {number(pin, "vcpu"): ids(pin, "cpuset") for pin in root.iterfind("cputune/vcpupin")}
    default = ids(root.find("vcpu"), "cpuset")
    return {vcpu: pinned.get(vcpu, default) & online or online for vcpu in vcpus}


def _live(guest: Guest) -> Element:
    return parse_domain(guest.live_xml or guest.xml, f'the running "{guest.name}"')


def _devices(guest: Guest) -> list[Element]:
    root = _live(guest)
    by_cell = memory_devices(root, max(len(root.findall("cpu/numa/cell")), 1))
    return [device for cell in by_cell for device in cell if device.get("model") == "virtio-mem"]


def _kib(device: Element, tag: str) -> int:
    return sum(map(size_kib, device.iterfind(f"target/{tag}")))


def _device_kib(at: Placement) -> tuple[int, ...]:
    return tuple(d.memory_kib for cell in at.cells for d in cell.devices if d.block_kib)


def _size(guest: Guest, tag: str) -> Size:
    """A guest's size by what is `requested` of its devices, or by what is `current`."""
    at, kib = guest.placement(), tuple(_kib(device, tag) for device in _devices(guest))
    return Size(frozenset(at.plugged), kib, at.memory_kib - sum(_device_kib(at)))
