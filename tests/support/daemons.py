"""Real libvirt daemons that stand for several hosts, so that guests can migrate between them.

Each is a session daemon in a temporary folder, with a host UUID of its own. They are reached, and
reach each other, through unix sockets only. All have this machine's CPUs.
"""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from vmplace.hypervisor.connection import libvirt

_QEMU_CONF = 'stdio_handler = "file"\nsecurity_driver = "none"\nmax_core = 0\n'


class Daemon:
    """One host. `raw` is a connection to it."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.uri = f"qemu+unix:///session?socket={folder}/libvirt/libvirt-sock"
        (folder / "libvirt").mkdir(parents=True)
        (folder / "libvirt/qemu.conf").write_text(_QEMU_CONF)
        (folder / "libvirt/libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        # Probing QEMU takes seconds, so the daemons share what the first one finds.
        (folder.parent / "probes").mkdir(exist_ok=True)
        (folder / "cache/libvirt/qemu/cache").mkdir(parents=True)
        (folder / "cache/libvirt/qemu/cache/capabilities").symlink_to(folder.parent / "probes")
        self.process = self.raw = None

    def start(self, **more_env):
        """Start the daemon. Under root it would take the system's paths, so it runs as nobody."""
        user = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            shared = self.folder.parent
            for path in (shared, shared / "probes", self.folder, *self.folder.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
        homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"), str(self.folder))
        env = {"PATH": "/usr/sbin:/usr/bin", "XDG_CACHE_HOME": f"{self.folder}/cache", **homes}
        env |= more_env
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(["libvirtd"], env=env, stderr=log, cwd="/", **user)

    def wait(self):
        """Connect, once the daemon listens."""
        deadline = time.monotonic() + 120
        while True:
            try:
                self.raw = libvirt().open(self.uri)
                return
            except libvirt().libvirtError:
                gone = self.process.poll() is not None or time.monotonic() > deadline
                assert not gone, (self.folder / "log").read_text()
                time.sleep(0.05)

    def kill(self):
        """End the daemon as a crash would. Its guests run on."""
        self.process.kill()
        self.process.wait()

    def clear(self):
        """Remove every domain, and all that vmplace keeps on the host."""
        for secret in self.raw.listAllSecrets():
            secret.undefine()
        for domain in self.raw.listAllDomains():
            with suppress(libvirt().libvirtError):
                domain.destroy()
            with suppress(libvirt().libvirtError):
                domain.undefineFlags(
                    libvirt().VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
                    | libvirt().VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
                )

    def kill_guests(self):
        """End the QEMU processes that this daemon started."""
        for pidfile in self.folder.glob("libvirt/qemu/run/*.pid"):
            with suppress(OSError, ValueError):
                pid = int(pidfile.read_text())
                if bytes(self.folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)


@contextmanager
def daemons(*names):
    """A running Daemon for each name. Their folders have one parent, which they can write to."""
    root = Path(tempfile.mkdtemp(prefix="vmplace-"))  # short, as it holds sockets
    hosts = [Daemon(name, root / name) for name in names]
    try:
        for host in hosts:
            host.start()
        for host in hosts:
            host.wait()
        yield hosts
    finally:
        for host in (host for host in hosts if host.process):
            host.kill()
            host.kill_guests()
        shutil.rmtree(root, ignore_errors=True)
