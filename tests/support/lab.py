"""The quick emulated host: four NUMA nodes, the real libvirtd, and this checkout's vmplace.

It has 2 sockets of 2 nodes; node n has CPUs 4n to 4n+3 on two cores, and 1.5 GiB. Tests in
tests/lab share one boot through the `lab` fixture:

    def test_it(lab):
        (lab.share / "spec.yaml").write_text(...)
        lab.run("vmplace apply spec.yaml --yes --start").stdout

Scripts run in bash as root, in /share, which is `lab.share` here. They have this machine's /usr,
read-only, and these commands:

    vmplace, python       the checkout's, with its dependencies
    firmware halt|spin    guests started from now on only idle, or keep their first vCPU busy
    firmware bios         guests boot as usual; /lab/kernel/boot has vmlinuz-* and vmlinux for them
"""

import compileall
import os
import select
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.emulation import (
    DIE_WITH_PARENT,
    KERNEL_ARGUMENTS,
    LabError,
    finished,
    last_words,
    lay_out,
    numa_options,
)
from tests.support.kernel import guest_kernel

_FIRMWARE = """#!/bin/sh
rom=$(readlink -f /usr/share/seabios/bios-256k.bin)
umount -l "$rom" 2>/dev/null
[ "$1" = bios ] || mount --bind "/lab/$1.rom" "$rom"
"""

_QEMU_CONF = """user = "root"
group = "root"
security_driver = "none"
namespaces = []
stdio_handler = "file"
dynamic_ownership = 0
"""


def _distance(a, b):
    return 10 if a == b else 16 if a // 2 == b // 2 else 32


class Lab:
    """A running emulated host."""

    def __init__(self, process, folder, share):
        self.process = process
        self.folder = folder
        self.share = share
        self._jobs = 0

    def run(self, script, status=0, seconds=300):
        """Run a bash script, which stops at its first failure, and check its exit status.

        Returns a CompletedProcess. With `status=None`, any status will do.
        """
        self._jobs += 1
        job = self.folder / f"jobs/{self._jobs}"
        job.with_suffix(".sh").write_text(f"set -e\n{script}\n")
        self.process.stdin.write(f"/lab/jobs/{self._jobs}\n".encode())
        code = self._answer(seconds, job)
        out, err = (job.with_suffix(end).read_text(errors="replace") for end in (".out", ".err"))
        return finished(script, code, out, err, status)

    def _answer(self, seconds, job=None):
        """The next exit status that the host reports. Without one in time, it is switched off."""
        deadline, line = time.monotonic() + seconds, b""
        while not line.endswith(b"\n"):
            left = max(0, deadline - time.monotonic())
            ready = select.select([self.process.stdout], [], [], left)[0]
            if not (byte := ready and self.process.stdout.read(1)):
                self.process.kill()
                self.process.wait()
                logs = [self.folder / "console", *(job.parent.glob(f"{job.name}.*") if job else ())]
                why = "stopped" if ready else f"did not answer within {seconds} s"
                raise LabError(f"the emulated host {why}:\n{last_words(*logs)}")
            line += byte
        return int(line)


@contextmanager
def boot(kernel_arguments="", share=None, seconds=300):
    """Boot the host as far as libvirtd, with one retry. `share` is a folder to show at /share."""
    with tempfile.TemporaryDirectory(prefix="vmplace-lab-") as name:
        folder = Path(name)
        share = share or folder / "share"
        for made in (share, folder / "jobs"):
            made.mkdir(exist_ok=True)
        command = _qemu_command(folder, share, kernel_arguments)
        try:
            lab = _start(command, folder, share, seconds)
        except LabError as error:
            print(f"Booting once more, because {error}", file=sys.stderr)
            lab = _start(command, folder, share, seconds)
        with lab.process:
            try:
                yield lab
            finally:
                lab.process.kill()


def _start(command, folder, share, seconds):
    with (folder / "console").open("ab") as console:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=console, bufsize=0
        )
    lab = Lab(process, folder, share)
    lab._answer(seconds)
    return lab


def _qemu_command(folder, share, kernel_arguments):
    kernel = guest_kernel()
    mounts = {
        **{path: path for path in _python_folders()},
        Path("/lab/python"): _install(folder / "python"),
        Path("/lab/kernel"): kernel.root,
    }
    # With a thread for each CPU, one boot in a dozen hangs.
    command = [*DIE_WITH_PARENT, "qemu-system-x86_64", "-accel", "tcg,thread=single"]
    command += ["-machine", "q35,sata=off,smbus=off", "-cpu", "Nehalem"]
    command += ["-smp", "16,sockets=2,dies=2,cores=2,threads=2"]
    command += ["-nodefaults", "-display", "none", "-no-reboot"]
    command += numa_options(4, 4, 1536, _distance)
    exports = {f"m{i}": (source, "on") for i, source in enumerate(mounts.values())}
    exports |= {"share": (share, "off"), "jobs": (folder / "jobs", "off")}
    for tag, (source, readonly) in exports.items():
        path = str(source).replace(",", ",,")
        options = f"security_model=none,multidevs=remap,readonly={readonly}"
        command += ["-virtfs", f"local,path={path},mount_tag={tag},{options}"]
    command += ["-chardev", f"file,id=console,path={folder}/console,append=on"]
    command += ["-serial", "chardev:console", "-serial", "stdio"]
    command += ["-kernel", kernel.elf, "-initrd", _initramfs(folder, kernel, mounts)]
    return [*command, "-append", f"{KERNEL_ARGUMENTS} audit=0 {kernel_arguments}"]


def _python():
    return Path(sys.executable).resolve()


def _site_folders():
    folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    return [Path(folder).resolve() for folder in folders if Path(folder).is_dir()]


def _python_folders():
    """/usr, and whatever this Python needs outside it."""
    folders = [Path("/usr")]
    for path in (Path(sys.base_prefix).resolve(), _python().parent, *_site_folders()):
        if not any(path.is_relative_to(folder) for folder in folders):
            folders.append(path)
    return folders


def _install(target):
    """Lay the checkout out as a wheel would, compiled here, where that is quick."""
    lay_out(target)
    compileall.compile_dir(target, ddir="/lab/python", quiet=1)
    return target


def _rom(code):
    """Firmware with only this code, at the x86 reset vector."""
    return bytes(2**18 - 16) + code.ljust(16, b"\0")


def _initramfs(folder, kernel, mounts):
    root = folder / "initramfs"
    path = os.pathsep.join(map(str, ["/lab/python", *_site_folders()]))
    python = f"PYTHONPATH={shlex.quote(path)} exec {shlex.quote(str(_python()))} -S -B"
    modules = kernel.modules("virtio_pci", "9pnet_virtio", "9p")
    files = {
        "init": Path(__file__).with_name("lab-init.sh").read_text(),
        "bin/busybox": Path(shutil.which("busybox")).read_bytes(),
        "mounts": "".join(f"m{i} {target}\n" for i, target in enumerate(mounts)),
        **{f"modules/{i:02}.ko": module.read_bytes() for i, module in enumerate(modules)},
        "files/etc/passwd": "root:x:0:0::/root:/bin/bash\nlibvirt-qemu:x:107:107::/:/bin/false\n",
        "files/etc/group": "root:x:0:\nlibvirt-qemu:x:107:\n",
        "files/etc/hosts": "127.0.0.1 localhost lab\n",
        "files/etc/libvirt/qemu.conf": _QEMU_CONF,
        "files/etc/libvirt/libvirtd.conf": (
            'auth_unix_ro = "none"\nauth_unix_rw = "none"\nunix_sock_rw_perms = "0700"\n'
        ),
        "files/lab/bin/python": f'#!/bin/sh\n{python} "$@"\n',
        "files/lab/bin/vmplace": f'#!/bin/sh\n{python} -m vmplace "$@"\n',
        "files/lab/bin/awk": '#!/bin/sh\nexec busybox awk "$@"\n',
        "files/lab/bin/firmware": _FIRMWARE,
        "files/lab/halt.rom": _rom(b"\xfa\xf4\xeb\xfd"),  # cli; hlt; jump back to hlt
        "files/lab/spin.rom": _rom(b"\xeb\xfe"),  # jump to itself
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        if name == "init" or "bin/" in name:
            (root / name).chmod(0o755)
    for empty in ("proc", "dev", "new"):
        (root / empty).mkdir()
    pack = "find . | cpio -o -H newc -R 0:0 --quiet >../initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    return folder / "initrd"
