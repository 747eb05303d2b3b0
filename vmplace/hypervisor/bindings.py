"""The command that installs libvirt's Python module for the Python that runs vmplace."""

import os
import platform
import shlex
import sys
from pathlib import Path

# By the ID or ID_LIKE of os-release: the installer, the module's package, and what pip needs in
# order to compile the module.
_DISTRIBUTIONS = {
    "debian": ("apt install", "python3-libvirt", "gcc libc6-dev pkg-config libvirt-dev"),
    "fedora": ("dnf install", "python3-libvirt", "gcc pkgconf libvirt-devel"),
    "suse": ("zypper install", "python3-libvirt-python", "gcc pkgconf libvirt-devel"),
    "arch": ("pacman -S", "libvirt-python", "gcc pkgconf libvirt"),
    "alpine": ("apk add", "py3-libvirt", "gcc musl-dev pkgconf libvirt-dev"),
}
# The headers of a further Python of the distribution's, such as 3.11 on RHEL 9 and SLES 15.
_HEADERS = {"debian": "python{}.{}-dev", "fedora": "python{}.{}-devel", "suse": "python{}{}-devel"}
_SYSTEM_PYTHON = Path("/usr/bin/python3")


def install_hint() -> str:
    """How to get the module here: from the distribution if its build suits this Python."""
    pip = f"{_as_owner(sys.prefix)}{shlex.quote(sys.executable)} -m pip install libvirt-python"
    ids = _distribution_ids()
    family = next((name for name in ids if name in _DISTRIBUTIONS), None)
    if family is None:
        needs = "a C compiler, pkg-config and the headers of libvirt and Python"
        return f"install {needs}, then run: {pip}"
    installer, package, to_compile = _DISTRIBUTIONS[family]
    installer = f"sudo {installer}" if os.geteuid() else installer
    python = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info))
    if python.resolve() != _SYSTEM_PYTHON.resolve():
        if sys.base_prefix == "/usr" and family in _HEADERS:
            to_compile += " " + _HEADERS[family].format(*sys.version_info)
        where = " (libvirt-devel is in the CodeReady Builder repository)" * ("rhel" in ids)
        return (
            f"the distribution's {package} is only for {_SYSTEM_PYTHON}, so compile the module"
            f"{where}: "
            f"{installer} {to_compile} && {pip}"
        )
    if sys.prefix == sys.base_prefix:
        return f"run: {installer} {package}"
    # On an existing virtual environment, this changes the one setting and keeps its packages.
    share = f"{_SYSTEM_PYTHON} -m venv --without-pip --system-site-packages"
    return f"run: {installer} {package} && {_as_owner(sys.prefix)}{share} {shlex.quote(sys.prefix)}"


def _distribution_ids() -> list[str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return []
    return [release["ID"], *release.get("ID_LIKE", "").split()]


def _as_owner(folder: str) -> str:
    return "" if os.access(folder, os.W_OK) else "sudo "
