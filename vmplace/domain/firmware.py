"""A domain's firmware and TPM."""

from lxml import etree

from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.fields import attribute
from vmplace.domain.machine import Machine
from vmplace.errors import UnsupportedError
from vmplace.model.request import VmRequest
from vmplace.xmlparse import Element

_IS_UEFI = etree.XPath("os[@firmware='efi' or nvram or varstore or loader/@type='pflash']")
_HAS_FILE = etree.XPath(  # or needs none
    "os[normalize-space(nvram) or nvram/source or varstore/@path"
    " or loader/@stateless='yes' or loader/@readonly='no']"
)


def set_firmware(root: Element, request: VmRequest, machine: Machine) -> None:
    """Give a new domain the firmware that was asked for. libvirt picks the files."""
    hint = "leave that out, or change its base or its architecture"
    if request.devices.firmware == "uefi" and not root.findtext("os/loader", "").strip():
        if not (machine.x86 or machine.arch == "aarch64"):
            raise UnsupportedError(
                f'"{request.name}" asks for firmware: uefi, and is for {machine.arch}',
                "leave firmware out, or name the firmware's files in a base",
            ).about(request.name)
        assign(ensure(root, "os"), firmware="efi")
        ensure(root, "features/acpi")
        _set_secure_boot(root, request, machine)
    elif request.devices.secure_boot and machine.x86 and not _can_boot_securely(root):
        raise UnsupportedError(
            f'"{request.name}" asks for secure_boot, and its base names a <loader> without it', hint
        ).about(request.name)
    check_firmware(root, request, hint)


def check_firmware(root: Element, request: VmRequest, hint: str) -> None:
    """Refuse a domain whose firmware is not the one that was asked for."""
    asked, present = request.devices, "uefi" if _IS_UEFI(root) else "bios"
    if asked.firmware not in (None, present):
        raise UnsupportedError(
            f'"{request.name}" asks for firmware: {asked.firmware}, but has {present}', hint
        ).about(request.name)
    keys = _feature(root, "enrolled-keys")
    if keys and asked.secure_boot not in (None, keys == "yes"):
        state = "on" if keys == "yes" else "off"
        raise UnsupportedError(
            f'"{request.name}" has Secure Boot {state}, unlike its secure_boot', hint
        ).about(request.name)
    if not keys and _feature(root, "secure-boot") == "yes" and asked.secure_boot is not None:
        raise UnsupportedError(
            f'"{request.name}" has secure_boot, but was made with the keys that libvirt chose', hint
        ).about(request.name)


def lacks_variables_file(root: Element) -> bool:
    """Whether libvirt would name a file for the guest's firmware variables."""
    return root.get("type") in ("kvm", "qemu") and bool(_IS_UEFI(root)) and not _HAS_FILE(root)


def set_variables_file(root: Element, path: str) -> None:
    """Keep the firmware's variables in this file, whose suffix gives its format."""
    if path.endswith(".json"):
        assign(ensure(root, "os/varstore"), path=path)
        return
    nvram = ensure(root, "os/nvram")
    nvram.text = path
    if path.endswith(".qcow2"):
        nvram.set("format", "qcow2")


def add_tpm(root: Element, machine: Machine) -> None:
    """Add a TPM 2.0, which swtpm emulates, to a domain that has none."""
    if root.find("devices/tpm") is None:
        tpm = add(ensure(root, "devices"), "tpm", model="tpm-crb" if machine.x86 else None)
        add(tpm, "backend", type="emulator", version="2.0")


def _feature(root: Element, name: str) -> str | None:
    return attribute(root, f"os/firmware/feature[@name='{name}']", "enabled")


def _can_boot_securely(root: Element) -> bool:
    return "yes" in (attribute(root, "os/loader", "secure"), _feature(root, "secure-boot"))


def _set_secure_boot(root: Element, request: VmRequest, machine: Machine) -> None:
    """Ask libvirt for firmware with Secure Boot, which is enforced only if keys are enrolled.

    Windows 11 installs only on firmware that has the feature, be it enforced or not. Unasked, no
    keys are demanded, as not every distribution ships firmware with them.
    """
    windows = request.os != "other" and machine.x86 and machine.pcie
    if request.devices.secure_boot is not None:
        _set_feature(root, "enrolled-keys", on=request.devices.secure_boot)
    if request.devices.secure_boot or (windows and _feature(root, "secure-boot") is None):
        _set_feature(root, "secure-boot", on=True)
        if machine.x86:
            assign(ensure(root, "os/loader"), secure="yes")  # libvirt before 8.6 needs this too
            assign(ensure(root, "features/smm"), state="on")


def _set_feature(root: Element, name: str, *, on: bool) -> None:
    firmware = ensure(root, "os/firmware")
    remove(firmware.iterfind(f"feature[@name='{name}']"))
    add(firmware, "feature", enabled="yes" if on else "no", name=name)
