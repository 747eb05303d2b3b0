"""A domain's firmware and TPM."""

from vmplace.domain.edit import add, assign, ensure, remove
from vmplace.domain.fields import attribute
from vmplace.domain.machine import Machine
from vmplace.errors import InputError
from vmplace.model.request import VmRequest
from vmplace.xmlparse import Element


def set_firmware(root: Element, request: VmRequest, machine: Machine) -> None:
    """Give a new domain the firmware that was asked for. libvirt picks the files."""
    if request.firmware == "uefi" and root.find("os/loader") is None:
        if not (machine.x86 or machine.arch == "aarch64"):
            raise InputError(
                f'"{request.name}" asks for firmware: uefi, and is for {machine.arch}',
                "leave firmware out, or name the firmware's files in a base",
            )
        assign(ensure(root, "os"), firmware="efi")
        ensure(root, "features/acpi")
        secure = request.secure_boot
        if secure is None and request.os != "other" and machine.x86 and machine.pcie:
            secure = True  # Windows 11 installs only on firmware that has it
        if secure is not None:
            _set_secure_boot(root, secure, machine)
    check_firmware(root, request, "leave that out, or change its base or its architecture")


def check_firmware(root: Element, request: VmRequest, hint: str) -> None:
    """Refuse a domain whose firmware is not the one that was asked for."""
    uefi = attribute(root, "os", "firmware") == "efi" or root.find("os/nvram") is not None
    present = "uefi" if uefi or attribute(root, "os/loader", "type") == "pflash" else "bios"
    if request.firmware not in (None, present):
        raise InputError(
            f'"{request.name}" asks for firmware: {request.firmware}, but has {present}', hint
        )
    keys = attribute(root, "os/firmware/feature[@name='enrolled-keys']", "enabled")
    if keys and request.secure_boot not in (None, keys == "yes"):
        state = "on" if keys == "yes" else "off"
        raise InputError(f'"{request.name}" has Secure Boot {state}, unlike its secure_boot', hint)


def add_tpm(root: Element, machine: Machine) -> None:
    """Add a TPM 2.0, which swtpm emulates, to a domain that has none."""
    if root.find("devices/tpm") is None:
        tpm = add(ensure(root, "devices"), "tpm", model="tpm-crb" if machine.x86 else None)
        add(tpm, "backend", type="emulator", version="2.0")


def _set_secure_boot(root: Element, on: bool, machine: Machine) -> None:
    """Firmware enforces Secure Boot only if keys are enrolled in it."""
    remove(root.iterfind("os/firmware"))
    firmware = add(ensure(root, "os"), "firmware")
    for feature in ("enrolled-keys", "secure-boot"):
        add(firmware, "feature", enabled="yes" if on else "no", name=feature)
    if on and machine.x86:
        assign(ensure(root, "features/smm"), state="on")
