"""libvirt's Xen driver without Xen: Debian's packages, unpacked into a cache, not installed."""

import fcntl
import functools
import json
import re
import subprocess
from pathlib import Path

from tests.support.cache import CACHE

_SOURCE = Path(__file__).with_name("xen_config.c")
_PACKAGES = ("libvirt-daemon-driver-xen", "libxen-dev")


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[0]} failed: {done.stderr}"
    return done.stdout


def _unpack(folder, libvirt_version):
    """The driver works only with the very build of libvirt that is installed."""
    depends = _run("apt-cache", "depends", *_PACKAGES)
    libraries = set(re.findall(r"Depends: (libxen\S+)", depends))
    driver = f"{_PACKAGES[0]}={libvirt_version}"
    _run("apt-get", "-qq", "download", driver, _PACKAGES[1], *libraries, cwd=folder)
    for package in folder.glob("*.deb"):
        _run("dpkg", "-x", package, folder)
        package.unlink()


@functools.cache
def _converter():
    version = _run("dpkg-query", "-W", "-f=${Version}", "libvirt0")
    folder = CACHE / f"xen-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "xen_config"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            _unpack(folder, version)
        if not program.exists() or program.stat().st_mtime < _SOURCE.stat().st_mtime:
            driver = next(folder.rglob("libvirt_driver_libxl.so"))
            libraries = driver.parents[2]
            search = f"-Wl,--disable-new-dtags,-rpath,{libraries},-rpath,{driver.parent}"
            link = (driver, f"-L{libraries}", "-lxenlight", "-lvirt", "-rdynamic", search)
            _run("cc", "-o", program, _SOURCE, f"-I{folder}/usr/include", *link)
    return program


def libxl_config(xml):
    """What libvirt would hand to libxl to start this domain. ValueError if it refuses."""
    done = subprocess.run([_converter()], input=xml, capture_output=True, text=True)
    if done.returncode == 1:
        raise ValueError(done.stderr)
    done.check_returncode()
    return json.loads(done.stdout)
