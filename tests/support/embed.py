"""libvirt's real QEMU driver, with no daemon, in a temporary folder.

    @pytest.mark.libvirt
    def test_it(embed, vmplace):
        embed.raw.defineXML(small_domain("db"))
        vmplace("audit", "--connect", embed.uri)

A driver stays in the process that opened it, and locks its folder. For a command in another
process, use `fresh_root`, whose URI this process must not open.
"""

import atexit
import functools
import grp
import os
import pwd
import shutil
import signal
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from vmplace.hypervisor.connection import connect, embed_root, libvirt


def small_domain(name, extra="", devices="", vcpus=1, mib=32):
    """XML for an emulated guest with no disk, which starts in a fraction of a second."""
    return f"""<domain type='qemu'>
  <name>{name}</name>
  <memory unit='MiB'>{mib}</memory>
  <vcpu>{vcpus}</vcpu>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  {extra}
  <devices>{devices}</devices>
</domain>"""


def _make_root():
    root = Path(tempfile.mkdtemp(prefix="vmplace-"))  # short, as it holds sockets
    (root / "etc").mkdir()
    (root / "etc/qemu.conf").write_text(f"""
stdio_handler = "file"
security_driver = "none"
namespaces = []
cgroup_controllers = []
dynamic_ownership = 0
user = "{pwd.getpwuid(os.getuid()).pw_name}"
group = "{grp.getgrgid(os.getgid()).gr_name}"
""")
    return root


def _remove_root(root):
    for pidfile in root.glob("run/qemu/*.pid"):
        with suppress(OSError, ValueError):
            pid = int(pidfile.read_text())
            if pid != os.getpid() and bytes(root) in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
    shutil.rmtree(root, ignore_errors=True)


@functools.cache
def _shared_uri():
    root = _make_root()
    atexit.register(_remove_root, root)
    return f"qemu:///embed?root={root}"


@contextmanager
def embedded():
    """A writable Connection to this process's driver. Its domains and record go afterwards."""
    with connect(_shared_uri(), readonly=False) as connection:
        pass  # it stays open, and commands under test get connections of their own
    try:
        yield connection
    finally:
        shutil.rmtree(embed_root(connection.uri) / "etc/vmplace", ignore_errors=True)
        for domain in connection.raw.listAllDomains():
            persistent = domain.isPersistent()
            if domain.isActive():
                domain.destroy()
            if persistent:
                domain.undefineFlags(
                    libvirt().VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
                    | libvirt().VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
                    | libvirt().VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
                    | libvirt().VIR_DOMAIN_UNDEFINE_NVRAM
                )


@pytest.fixture
def embed():
    """`embedded`, as a fixture."""
    with embedded() as connection:
        yield connection


@contextmanager
def fresh_root():
    """The URI of an empty driver for other processes to open. Its guests are killed afterwards."""
    with embedded() as connection:
        connection.raw.getCapabilities()
    root = _make_root()
    shutil.copytree(embed_root(connection.uri) / "cache", root / "cache")  # saves probing QEMU
    try:
        yield f"qemu:///embed?root={root}"
    finally:
        _remove_root(root)
