"""How a running guest's placement differs from its definition's."""

from dataclasses import replace

from vmplace.model.placement import Placement
from vmplace.units import MIB


def changes(live: Placement, stored: Placement) -> list[str]:
    """What a restart would change, in a few words each."""
    if {cell.page_kib for cell in stored.cells} == {0}:  # libvirt fills in the size at start
        cells = tuple(replace(cell, page_kib=cell.page_kib and 0) for cell in live.cells)
        live = replace(live, cells=cells)
    now, later = _aspects(live), _aspects(stored)
    return [aspect for aspect in now if now[aspect] != later[aspect]]


def _aspects(placement: Placement) -> dict[str, object]:
    cells = placement.cells
    return {
        "vCPUs": (len(placement.pins), placement.disabled),
        "vCPU pins": placement.pins,
        "emulator pin": placement.emulator,
        "I/O threads": placement.iothreads,
        "CPU topology": placement.topology,
        "real-time scheduling": placement.realtime_vcpus,
        "cells": [cell.vcpus for cell in cells],
        "memory size": sum(-(-cell.memory_kib // MIB) for cell in cells),  # as rounded at start
        "memory binding": {(cell.nodes, cell.mode, min(cell.vcpus, default=0)) for cell in cells},
        "huge pages": {cell.page_kib for cell in cells},
    }
