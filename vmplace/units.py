"""Sizes. Every size in vmplace is a whole number of KiB, in a name that ends in `_kib`."""

import re

from vmplace.errors import BadValueError, PastLimitError
from vmplace.limits import MAX_SIZE_KIB

MIB = 1024
GIB = 1024 * MIB
TIB = 1024 * GIB

_FACTORS = {"k": 1, "m": MIB, "g": GIB, "t": TIB}
_SIZE = re.compile(
    r"([0-9]{1,18})(?:\.([0-9]{1,9}))?\s*(?:([kmgt])i?b?)?", re.IGNORECASE | re.ASCII
)


def parse_size(text: str) -> int:
    """KiB for a size as people write it: G, GB, Gi and GiB, in any case, all mean 2^30 bytes."""
    text = " ".join(text.split())
    match = _SIZE.fullmatch(text)
    if not match:
        raise BadValueError(
            f'"{text[:40]}" is not a size', "write a number and a unit, such as 512MiB or 1.5GiB"
        )
    whole, decimals, unit = match.groups(default="")
    if not unit:
        raise BadValueError(f'the size "{text}" has no unit', f"write {text}GiB or {text}MiB")
    scale: int = 10 ** len(decimals)
    kib = -(-int(whole + decimals) * _FACTORS[unit.lower()] // scale)
    if kib > MAX_SIZE_KIB:
        raise PastLimitError(f'the size "{text}" is past the limit', "sizes go up to 4096TiB")
    return kib


def format_size(kib: int) -> str:
    """A size for people to read, such as `27 GiB` or `28.8 GiB`."""
    for unit, factor in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB)):
        if kib >= factor:
            return f"{kib / factor:.1f}".removesuffix(".0") + f" {unit}"
    return f"{kib} KiB"


def format_exact(kib: int) -> str:
    """A size without rounding, as `parse_size` and the kernel read it, such as `1G` or `1536M`."""
    unit, factor = next((u, f) for u, f in (("G", GIB), ("M", MIB), ("K", 1)) if kib % f == 0)
    return f"{kib // factor}{unit}"


def format_decimal(number: float) -> str:
    """A number with up to nine decimals and no exponent, such as `10` or `0.00001`."""
    return f"{number:.9f}".rstrip("0").rstrip(".")
