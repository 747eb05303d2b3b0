"""What a twin boots from: a kernel, and an initramfs that holds only the harness."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vmplace.errors import FileSystemError, NotFoundError
from vmplace.files import read_bytes

_MAX_KERNEL_BYTES = 512 * 2**20
_KERNELS = ("/boot/vmlinuz-{}", "/boot/Image-{}", "/usr/lib/modules/{}/vmlinuz")
_CONSOLE = (5, 1)  # major and minor


def read_kernel(given: Path | None) -> bytes:
    """The kernel that the user gave, or else the one that this host runs."""
    places = [Path(place.format(os.uname().release)) for place in _KERNELS]
    path = given or next(filter(os.path.exists, places), None)
    if path is None:
        raise NotFoundError(
            f"there is no kernel to boot a twin with at {places[0]}",
            "pass any distribution's Linux kernel with --kernel FILE",
        )
    return read_bytes(path, _MAX_KERNEL_BYTES)


def initramfs(harness: bytes) -> bytes:
    """A cpio archive in the kernel's "newc" format."""
    entries = (
        *((name, stat.S_IFDIR | 0o755, b"") for name in ("dev", "proc", "sys")),
        ("dev/console", stat.S_IFCHR | 0o600, b""),
        ("init", stat.S_IFREG | 0o755, harness),
        ("TRAILER!!!", 0, b""),
    )
    archive = b""
    for inode, (name, mode, content) in enumerate(entries, 1):
        device = _CONSOLE if stat.S_ISCHR(mode) else (0, 0)
        fields = (inode, mode, 0, 0, 1, 0, len(content), 0, 0, *device, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), content):
            archive += part + bytes(-len(part) % 4)
    return archive


@contextmanager
def boot_files(kernel: bytes, harness: bytes) -> Iterator[tuple[Path, Path]]:
    """The kernel and the initramfs as temporary files that QEMU's user can read.

    The kernel is a copy, since libvirt changes the owner and label of the file that it boots.
    """
    with tempfile.TemporaryDirectory(prefix="vmplace-twin-") as name:
        folder = Path(name)
        paths = folder / "kernel", folder / "initramfs"
        try:
            folder.chmod(0o711)
            for path, content in zip(paths, (kernel, initramfs(harness)), strict=True):
                path.write_bytes(content)
                path.chmod(0o644)
        except OSError as error:
            raise FileSystemError(
                f"cannot write to {folder.parent}: {error.strerror}",
                "make room there, or set TMPDIR to another folder that QEMU's user can reach",
            ) from error
        yield paths
