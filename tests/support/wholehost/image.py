"""The whole host's disk image, built once from Debian's packages by build.sh."""

import hashlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import cached
from tests.support.emulation import DIE_WITH_PARENT, KERNEL_ARGUMENTS, LabError

PROGRAMS = ("mmdebstrap", "mke2fs", "qemu-img", "setpriv", "ssh", "ssh-keygen", "tar")

# Each kind of host, with the packages that it has on top of build.sh's.
KINDS = {
    "kvm": (),
    "tuned": ("tuned",),
    "xen": ("xen-system-amd64", "libvirt-daemon-driver-xen", "qemu-system-xen"),
}

_RECIPE = Path(__file__).with_name("build.sh")


@dataclass(frozen=True)
class Image:
    """A built image. build.sh lists the files in `folder`."""

    kind: str
    folder: Path

    def program(self, name):
        """A command that runs one of the image's programs here, with the image's libraries."""
        lib = self.folder / "usr/lib/x86_64-linux-gnu"
        return [
            *("env", f"QEMU_MODULE_DIR={lib}/qemu", f"PYTHONHOME={self.folder}/usr"),
            *(lib / "ld-linux-x86-64.so.2", "--library-path", lib, self.folder / "usr/bin" / name),
        ]


def image(kind="kvm"):
    """The cached image of this kind. It is built if there is none for the present recipe."""
    arguments = [KERNEL_ARGUMENTS, *KINDS[kind]]
    key = hashlib.sha256(_RECIPE.read_bytes() + repr(arguments).encode()).hexdigest()[:12]
    return Image(kind, cached(f"{kind}-host-{key}", lambda folder: _build(folder, arguments)))


def _build(folder, arguments):
    root = ["sudo"] if os.geteuid() else []
    command = [*DIE_WITH_PARENT, *root, "sh", _RECIPE, folder, _mirror(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise LabError(f"cannot build the host's image:\n{(done.stdout + done.stderr)[-3000:]}")


def _mirror():
    """The Debian mirror that this machine's apt uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    if not mirrors:
        raise LabError("apt knows no Debian mirror; on Debian, run `apt-get update` first")
    return mirrors[0]
