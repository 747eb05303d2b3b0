"""Booting whole hosts.

A host has 2 sockets, each a node of 4 GiB with three cores of two threads: CPUs 0-5 and 6-11.

    with boot() as [host]:
        host.write("spec.yaml", ...)
        host.run("vmplace apply spec.yaml --start --yes").stdout
        host.reboot()

No guest's vCPU may run on CPU 0. Whenever any emulated CPU restores its FPU state, QEMU rewrites a
word of CPU 0's flags without a lock (`cpu_clear_ignne`). That word also says whether nested paging
is on, so a guest there can come to write to the host's memory, and the host resets in silence.
"""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.emulation import DIE_WITH_PARENT, STOP_DOMAINS, LabError, numa_options
from tests.support.wholehost.image import image
from tests.support.wholehost.shell import Shell

# Devices on node 1, each in an IOMMU group of its own. The Xen host has neither.
NIC = "0000:41:00.0"
NVME = "0000:42:00.0"

# The limit of one attempt at a boot. On two idle cores, a boot takes a tenth of it.
BOOT_SECONDS = {"kvm": 600, "tuned": 600, "xen": 1200}

# The IOMMU must come before all other devices.
_DEVICES = """
    -device intel-iommu,intremap=on,caching-mode=on
    -device pxb-pcie,id=pxb,bus_nr=64,numa_node=1,bus=pcie.0
    -device pcie-root-port,id=rp0,bus=pxb,chassis=1 -device e1000e,bus=rp0,romfile=
    -device pcie-root-port,id=rp1,bus=pxb,chassis=2 -device nvme,bus=rp1,serial=lab,drive=nvme
    -drive if=none,id=nvme,driver=null-co,read-zeroes=on,size=64M
"""

# A unit that failed is for a test to find, so "degraded" counts as booted. udev loads KVM.
_READY = "systemctl is-system-running --wait || true; udevadm settle -t 600; virsh capabilities"


class WholeHost(Shell):
    """One emulated machine. Its disk keeps all changes until `boot` ends."""

    def __init__(self, number, image, folder, link, threads=2):
        super().__init__(f"host{number}", image, folder)
        self.number = number
        self.threads = threads  # in each core
        self.link = link  # the UDP ports of 127.0.0.1 for its end of the link, and for the other
        self.process = None
        self._started = 0
        self._pick_port()
        overlay = ["-f", "qcow2", "-b", image.folder / "disk.raw", "-F", "raw", "disk.qcow2"]
        subprocess.run(["qemu-img", "create", "-q", *overlay], cwd=folder, check=True)

    def power_on(self):
        """Start QEMU. It is killed when the calling thread ends."""
        (self.folder / "console").write_bytes(b"")
        self._started = time.monotonic()
        with (self.folder / "qemu.log").open("w") as log:
            self.process = subprocess.Popen(
                self._qemu_command(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def power_off(self):
        """Pull the plug."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def wait_for_boot(self):
        """Wait until systemd has started everything and libvirt answers. A boot gets one retry."""
        try:
            self._wait_until_ready()
        except LabError as error:
            print(f"Booting once more, because {error}", file=sys.stderr)
            if self.process.poll():  # QEMU failed, perhaps as another program took the port
                self._pick_port()
            self.power_off()
            self.power_on()
            self._wait_until_ready()

    def reboot(self, first=STOP_DOMAINS, seconds=90):
        """Shut down in order, and boot through GRUB again.

        By default, guests are destroyed `first`, as one without an OS would hold the shutdown up.
        A shutdown that takes over `seconds` is cut short.
        """
        self.run(f"{first}\nsync")
        with suppress(LabError):  # the connection may end before the command does
            self.run("systemctl reboot")
        self.boot_after_shutdown(seconds)

    def boot_after_shutdown(self, seconds=600):
        """Complete a reboot that is started inside the host, or force it after `seconds`.

        QEMU exits when the host resets and is started anew, because its warm resets often hang.
        """
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.power_off()
        self.power_on()
        self.wait_for_boot()

    def _lost(self, why, *outputs):
        with suppress(subprocess.TimeoutExpired):
            status = self.process.wait(2)
            # With -no-reboot, a reset of the host gives status 0.
            return super()._lost(f"{why}, as its emulator ended with status {status}", *outputs)
        return super()._lost(why, *outputs)

    def _pick_port(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.listen_on(self._port)

    def _wait_until_ready(self):
        deadline = self._started + BOOT_SECONDS[self.image.kind]
        while not self._logs_in():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self._lost("did not boot")
            time.sleep(2)
        self.run(_READY, seconds=max(60, round(deadline - time.monotonic())))

    def _logs_in(self):
        # A connection that is made before the host's network is up would only time out.
        # On a busy machine, systemd may give up on the serial port, and show no login prompt.
        console = (self.folder / "console").read_bytes()
        if not any(sign in console for sign in (b" login:", b"Dependency failed")):
            return False
        with suppress(LabError):
            return self.run("true", seconds=60)
        return False

    def _qemu_command(self):
        xen = self.image.kind == "xen"
        share = self.image.folder / "usr/share"
        # The QEMU that came with the image, since older ones hang with a thread per CPU.
        command = [*DIE_WITH_PARENT, *self.image.program("qemu-system-x86_64")]
        command += ["-L", share / "qemu", "-L", share / "seabios", "-accel", "tcg,thread=multi"]
        command += ["-machine", "q35,sata=off,smbus=off", "-nodefaults", "-display", "none"]
        # An emulated AMD CPU can run KVM. Xen panics on the emulated `monitor`.
        command += ["-cpu", "EPYC,+svm,+npt" + (",-monitor" if xen else "")]
        command += ["-smp", f"12,sockets=2,cores={6 // self.threads},threads={self.threads}"]
        command += numa_options(2, 6, 4096, lambda a, b: 21)
        command += [] if xen else _DEVICES.split()
        command += ["-uuid", f"00000000-1111-4222-8333-{self.number:012}"]
        command += ["-smbios", f"type=11,value=io.systemd.credential:system.hostname={self.name}"]
        command += ["-kernel", self.image.folder / "grub.img", "-no-reboot"]
        command += ["-serial", "file:console"]
        command += ["-drive", "file=disk.qcow2,if=none,id=disk,cache=unsafe"]
        command += ["-device", "virtio-blk-pci,drive=disk,bus=pcie.0"]
        # With restrict=on, no packet leaves the host but the answers on the forwarded port.
        forward = f"tcp:127.0.0.1:{self._port}-10.0.2.15:22"
        command += _network("ssh", f"user,restrict=on,hostfwd={forward}", "00:01")
        link = "socket,localaddr=127.0.0.1:{},udp=127.0.0.1:{}".format(*self.link)
        return command + _network("link", link, f"01:{self.number:02}")


def _network(name, backend, mac_end):
    """An interface. build.sh gives it an address by its MAC address."""
    device = f"virtio-net-pci,netdev={name},mac=52:54:00:00:{mac_end},romfile=,bus=pcie.0"
    return ["-netdev", f"{backend},id={name}", "-device", device]


def _free_udp_ports():
    with socket.socket(type=socket.SOCK_DGRAM) as a, socket.socket(type=socket.SOCK_DGRAM) as b:
        for end in (a, b):
            end.bind(("127.0.0.1", 0))
        return a.getsockname()[1], b.getsockname()[1]


@contextmanager
def _booted(number, built, link, threads=2):
    with tempfile.TemporaryDirectory(prefix="vmplace-host-") as folder:
        host = WholeHost(number, built, Path(folder), link, threads)
        try:
            host.power_on()
            host.wait_for_boot()
            host.install()
            yield host
        finally:
            host.power_off()


def boot_second(first):
    """A context with a fresh host beside this one. They reach each other as host1 and host2."""
    return _booted(2, first.image, first.link[::-1])


@contextmanager
def boot(kind="kvm", pair=False, threads=2):
    """A list of one fresh host, or with `pair` of two, with this checkout's vmplace in each."""
    with ExitStack() as stack:
        first = stack.enter_context(_booted(1, image(kind), _free_udp_ports(), threads))
        yield [first, stack.enter_context(boot_second(first))] if pair else [first]
