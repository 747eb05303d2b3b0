"""What a domain's hypervisor, architecture and machine type can do."""

from typing import NamedTuple

from vmplace.domain.fields import attribute
from vmplace.xmlparse import Element


class Machine(NamedTuple):
    """The kind of machine that a domain is."""

    type: str  # libvirt's domain type
    arch: str
    model: str = ""  # the machine type, such as pc-q35-7.2; empty for the default
    cpu_mode: str = "custom"

    @property
    def xen(self) -> bool:
        """Whether Xen runs it."""
        return self.type == "xen"

    @property
    def x86(self) -> bool:
        """Whether it is a PC, of 32 or 64 bits."""
        return self.arch in ("x86_64", "i686")

    @property
    def pcie(self) -> bool:
        """Whether it has a PCI Express root that takes expander buses."""
        return "q35" in self.model or (self.arch == "aarch64" and self.model.startswith("virt"))

    @property
    def numa(self) -> bool:
        """Whether it can have guest cells."""
        if self.x86:
            return self.model not in ("isapc", "microvm")
        return self.model.startswith(("virt", "pseries")) or (
            not self.model and self.arch.startswith("ppc64")
        )


def machine_of(root: Element, host_arch: str = "x86_64") -> Machine:
    """A domain's machine. Without an architecture of its own it has the host's."""
    return Machine(
        type=root.get("type", "kvm"),
        arch=attribute(root, "os/type", "arch") or host_arch,
        model=attribute(root, "os/type", "machine") or "",
        cpu_mode=attribute(root, "cpu", "mode") or "custom",
    )
