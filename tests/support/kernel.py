"""A Linux kernel for emulated machines: Debian's, fetched once with apt and kept in a cache."""

import functools
import lzma
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import cached
from tests.support.tools import which

# Unpacking every module would take 400 MB.
_WANTED = (
    "./boot/*",
    "*/modules.*",
    "*/virtio*",
    "*/9p/*",
    "*/netfs/*",
    "*/fscache/*",
    "*failover.ko*",
    "*/e1000/*",
)


@dataclass(frozen=True)
class Kernel:
    """An unpacked kernel package. `root` has `boot` and `lib/modules`, as a system does."""

    root: Path
    release: str

    @property
    def image(self):
        """The compressed kernel, as it is in /boot."""
        return self.root / f"boot/vmlinuz-{self.release}"

    @property
    def elf(self):
        """The same kernel uncompressed, which QEMU boots seconds sooner under emulation."""
        return self.root / "boot/vmlinux"

    def modules(self, *names):
        """The files of these modules (virtio, 9p or e1000) and all they need, in loading order."""
        command = ["-d", self.root, "-S", self.release, "-a", "--show-depends", *names]
        lines = _run(which("modprobe"), *command).splitlines()
        files = (Path(line.split()[1]) for line in lines if line.startswith("insmod"))
        return list(dict.fromkeys(files))


@functools.cache
def guest_kernel():
    """The cached kernel, which the first call downloads."""
    return _kernel_in(cached("kernel", _fetch))


def _kernel_in(root):
    return Kernel(root, next(root.glob("boot/vmlinuz-*")).name.removeprefix("vmlinuz-"))


def _fetch(root):
    depends = _run("apt-cache", "depends", "linux-image-amd64")
    _run("apt-get", "-qq", "download", re.search(r"linux-image-\d\S*", depends)[0], cwd=root)
    package = next(root.glob("*.deb"))
    unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --wildcards "$@"'
    _run("sh", "-c", unpack, package, *_WANTED, cwd=root)
    package.unlink()
    kernel = _kernel_in(root)
    _run(which("depmod"), "-b", root, kernel.release)
    packed = kernel.image.read_bytes()
    kernel.elf.write_bytes(
        lzma.LZMADecompressor().decompress(packed[packed.index(b"\xfd7zXZ\0") :])
    )


def _run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"cannot get a guest kernel: {command[0]} said: {done.stderr}")
    return done.stdout
