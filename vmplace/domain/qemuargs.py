"""The arguments that a domain hands straight to QEMU, in `<qemu:commandline>`."""

from itertools import pairwise
from typing import NamedTuple

from vmplace.xmlparse import Element

_QEMU = "{http://libvirt.org/schemas/domain/qemu/1.0}"


class CpuArgument(NamedTuple):
    """A `-cpu` argument. It comes after libvirt's, and so replaces the XML's model and features."""

    model: str
    features: dict[str, bool]


def qemu_arguments(root: Element) -> list[str]:
    """The arguments, in order."""
    return [arg.get("value", "") for arg in root.iterfind(f"{_QEMU}commandline/{_QEMU}arg")]


def cpu_argument(root: Element) -> CpuArgument | None:
    """The last `-cpu`, whose features are written `+name`, `-name`, `name=on` or just `name`."""
    values = [value for name, value in pairwise(qemu_arguments(root)) if name in ("-cpu", "--cpu")]
    if not values:
        return None
    model, *words = (word.strip() for word in values[-1].split(","))
    settings = (word.partition("=") for word in words)
    return CpuArgument(
        model,
        {
            name.lstrip("+-").replace("_", "-"): name[:1] != "-"
            and value not in ("off", "no", "false")
            for name, _, value in settings
        },
    )
