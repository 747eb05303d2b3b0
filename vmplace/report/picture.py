"""The host as an HTML fragment: cores coloured by owner, and a memory bar for each node."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from vmplace.arithmetic import grouped
from vmplace.host.model import Core, Host
from vmplace.report.hostlayout import (
    HOST,
    OVERLAP,
    CoreBox,
    Occupancy,
    Owners,
    Palette,
    device_boxes,
    headline,
    palette,
    panels,
)
from vmplace.templating import render

_MAX_NUMBERED = 512  # CPUs; a larger host shows their numbers only as tooltips
_HUES = range(65, 335)  # all but the reds, which are kept for faults
_FIRST_HUE = 250
_HUE_STEP = 103  # the golden section of the range, which keeps neighbours' hues apart
_LIGHTNESS = (0.79, 0.88, 0.7)  # tells apart the VMs of one kind on a host


@dataclass(frozen=True)
class _Run:
    """Adjacent cores with the same owners, which share a caption."""

    caption: str
    cores: tuple[Core, ...]


def host_picture(host: Host, held: Occupancy, colours: Palette | None = None) -> Markup:
    """A figure with its own styles, for a page that extends `page.html.j2`."""
    owners, memory = held.cpus, held.memory

    def runs(box: CoreBox) -> Iterator[_Run]:
        for caption, cores in itertools.groupby(box.cores, lambda core: _caption(core, owners)):
            yield _Run(caption, tuple(cores))

    owned_kib: Counter[str] = Counter()
    for shares in memory.values():
        owned_kib.update(shares)
    html = render(
        "picture.html.j2",
        host=host,
        headline=headline(host),
        panels=panels(host),
        runs=runs,
        owners=owners,
        memory=memory,
        styles=_styles(held, colours or palette([held])),
        classes={HOST: "host", OVERLAP: "fault", None: "free"},
        devices=device_boxes(host, held),
        excess_kib=held.excess_kib,
        legend=held.special + held.names,
        owned_cpus=Counter(owners.values()),
        owned_kib=owned_kib,
        dense=len(host.cpus) > _MAX_NUMBERED,
    )
    return Markup(html)


def _styles(held: Occupancy, colours: Palette) -> dict[str, str]:
    """The CSS variables that give each owner its colour."""
    styles = {}
    for number, names in grouped(held.names, colours.__getitem__).items():
        steps = _FIRST_HUE - _HUES.start + number * _HUE_STEP
        for name, light in zip(names, itertools.cycle(_LIGHTNESS)):
            styles[name] = f"--hue:{_HUES[steps % len(_HUES)]};--light:{light};"
    return styles


def _caption(core: Core, owners: Owners) -> str:
    return ", ".join(dict.fromkeys(owners[cpu] for cpu in core.cpus if cpu in owners))
