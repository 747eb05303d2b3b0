"""Domains that are not planned: those whose placement a spec states, and those on hold."""

from dataclasses import replace
from functools import partial

from vmplace.errors import InputError, OnHoldError
from vmplace.frozen import frozen
from vmplace.model.placement import Cell, Placement


@frozen
class Stated:
    """An entry with `placement`: what an existing domain is to be, good or bad."""

    domain: str  # its name, or the absolute path of its file
    placement: Placement | None = None  # None: wherever it is
    current_memory_kib: int | None = None  # what its balloon leaves it at a start; None is all
    autostart: bool | None = None
    max_memory_kib: int | None = None  # the domain must have this, as its devices are not stated

    def laid_over(self, now: Placement) -> Placement:
        """A domain's placement with the stated parts replaced. A spec has no keys for the rest."""
        if (wanted := self.placement) is None:
            return now
        cells = wanted.cells
        if len(cells) == len(now.cells):
            cells = tuple(map(partial(_over, grows=now.grows_memory), cells, now.cells))
        return replace(
            now,
            pins=wanted.pins,
            cells=cells,
            guest_numa=wanted.guest_numa,
            topology=wanted.topology,
            disabled=wanted.disabled,
            emulator=wanted.emulator,
            iothreads=wanted.iothreads,
            automatic=wanted.automatic,
            realtime_vcpus=now.realtime_vcpus.intersection(range(len(wanted.pins))),
        )


def _over(stated: Cell, now: Cell, grows: bool) -> Cell:
    """A stated cell with its present distances and devices.

    A spec states virtio-mem as full, unless the VM `grows` by `max_memory`.
    """
    if [device.block_kib > 0 for device in now.devices] == [True] and grows:
        device, kib = now.devices[0], stated.memory_kib - now.own_kib
        if 0 <= kib <= device.most_kib and kib % device.block_kib == 0:
            now = now.with_plugged(0, kib)
    kib = now.memory_kib if stated.memory_kib == now.most_kib else stated.memory_kib
    return replace(stated, memory_kib=kib, distances=now.distances, devices=now.devices)


def held_error(name: str) -> InputError:
    """The refusal to change a domain that is on hold."""
    message = f'"{name}" is on hold, and this would change it'
    return OnHoldError(message, lift_hint(name)).about(name)


def lift_hint(name: str) -> str:
    """How to lift a domain's hold, and change nothing else."""
    return f"to lift the hold, apply a spec with {{domain: {name}, hold: false, placement: keep}}"
