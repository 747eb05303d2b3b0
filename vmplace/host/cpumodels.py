"""The generations of x86 CPUs, by the names that QEMU, libvirt and the CPUs themselves use.

Each generation is known by a few features that it added, under libvirt's names. That is enough to
tell on paper that a host is too old for a guest's CPU model. Only libvirt, on the host itself, can
tell that a host has every feature of a model.
"""

import re
from functools import cache
from typing import NamedTuple


class Generation(NamedTuple):
    """A generation of one vendor's CPUs."""

    vendor: str
    model: str  # QEMU's name, without suffixes such as -noTSX or -v2
    products: str  # a pattern for the "model name" of such CPUs in /proc/cpuinfo
    features: frozenset[str]


_SCALABLE = r"(?:Platinum|Gold|Silver|Bronze|Max) \d"
_HASWELL = "sse4.2 aes avx f16c avx2"
_ICELAKE = f"{_HASWELL} adx avx512f avx512vnni avx512vbmi2"
_SAPPHIRE = f"{_ICELAKE} avx512-bf16 amx-tile"
_ZEN1 = f"{_HASWELL} adx sse4a"
_ZEN3 = f"{_ZEN1} wbnoinvd pku"
_ZEN4 = f"{_ZEN3} avx512f avx512vnni avx512vbmi2 avx512-bf16"
_TABLE = (
    ("Intel", "Nehalem", r"[ELX]55\d\d", "sse4.2"),
    ("Intel", "Westmere", r"[ELX]56\d\d", "sse4.2 aes"),
    ("Intel", "SandyBridge", r"E5-\d{4}\w? 0", "sse4.2 aes avx"),
    ("Intel", "IvyBridge", r"E[357]-\d{4}\w? v2", "sse4.2 aes avx f16c"),
    ("Intel", "Haswell", r"E[357]-\d{4}\w? v3", _HASWELL),
    ("Intel", "Broadwell", r"E[357]-\d{4}\w? v4", f"{_HASWELL} adx"),
    ("Intel", "Skylake-Client", r"E3-\d{4}\w? v[56]", f"{_HASWELL} adx"),
    ("Intel", "Skylake-Server", rf"{_SCALABLE}1\d\d", f"{_HASWELL} adx avx512f"),
    ("Intel", "Cascadelake-Server", rf"{_SCALABLE}2\d\d", f"{_HASWELL} adx avx512f avx512vnni"),
    (
        "Intel",
        "Cooperlake",
        rf"{_SCALABLE}3\d\dH",
        f"{_HASWELL} adx avx512f avx512vnni avx512-bf16",
    ),
    ("Intel", "Icelake-Server", rf"{_SCALABLE}3\d\d", _ICELAKE),
    ("Intel", "SapphireRapids", rf"{_SCALABLE}[45]\d\d", _SAPPHIRE),
    ("Intel", "GraniteRapids", r"Xeon\S* 6\d{3}P", f"{_SAPPHIRE} amx-fp16"),
    ("AMD", "EPYC", r"EPYC [37]\d\d1|Ryzen (?:\d|Threadripper) (?:PRO )?[12]\d{3}", _ZEN1),
    ("AMD", "EPYC-Rome", r"EPYC 7\w\d2", f"{_ZEN1} wbnoinvd"),
    ("AMD", "EPYC-Milan", r"EPYC 7\w[\dF]3", _ZEN3),
    ("AMD", "EPYC-Genoa", r"EPYC [489]\w[\dF]4", _ZEN4),
    ("AMD", "EPYC-Turin", r"EPYC [49]\w[\dF]5", f"{_ZEN4} avx512-vp2intersect"),
    ("Hygon", "Dhyana", r"Hygon C86 [357][12]\d\d", "sse4.2 avx f16c avx2 adx sse4a"),
)
_GENERATIONS = [Generation(*row[:3], frozenset(row[3].split())) for row in _TABLE]
_SUFFIXES = re.compile(r"(-noTSX|-IBRS|-IBPB|-v\d+)+$")

TELLING_FEATURES = frozenset(name for known in _GENERATIONS for name in known.features)


@cache
def generation_of(name: str) -> Generation | None:
    """The generation of a QEMU model, or of a CPU as it names itself. None if that is unknown."""
    if not name:  # so that no pattern has to be compiled
        return None
    model = _SUFFIXES.sub("", name)
    matches = (
        known
        for known in _GENERATIONS
        if model == known.model or re.search(rf"\b(?:{known.products})", name, re.IGNORECASE)
    )
    return next(matches, None)


def are_known_to_differ(model: str, other: str) -> bool:
    """Whether two hosts' CPUs differ, by their names. An empty name tells nothing.

    libvirt and /proc/cpuinfo name the same CPU differently, so known CPUs count by generation.
    """
    kinds = {generation_of(name) or name for name in (model, other) if name}
    return len(kinds) > 1


def can_have_topoext(model: str | None) -> bool:
    """Whether one of QEMU's named models has the CPUID leaves that `topoext` announces.

    Those that have the leaves also have the feature. Any other model would promise its guest a
    description of cores and caches that is not there.
    """
    return (model or "").startswith(("EPYC", "Dhyana"))
