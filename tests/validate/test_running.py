"""A guest that runs already, with the real guest agent and a real ssh server in it."""

import os
import re
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.embed import embedded, small_domain
from tests.support.kernel import guest_kernel
from tests.support.tools import need, which
from vmplace.errors import SystemFailureError
from vmplace.hypervisor.agent import agent_shell
from vmplace.hypervisor.inventory import find_guest

pytestmark = pytest.mark.libvirt

UUID = "0f6c2d1e-7a35-4b58-9c10-3d2e1f4a5b6c"
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t tmpfs -o noexec tmp /tmp
for module in /modules/*; do insmod $module; done
ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
dropbear -s -r /etc/host_key
until [ -e /dev/vport*p1 ]; do sleep 0.1; done
exec qemu-ga -p /dev/vport*p1 -t /run
"""
DOMAIN = """<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>db</name>
  <uuid>{uuid}</uuid>
  <memory unit='MiB'>256</memory>
  <vcpu cpuset='{cpu}'>2</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{kernel}</kernel><initrd>{initrd}</initrd>
    <cmdline>console=ttyS0 quiet no_timer_check cryptomgr.notests</cmdline>
  </os>
  <features><acpi/><apic/></features>
  <cpu mode='custom' check='none'>
    <model>Haswell-noTSX</model><topology sockets='1' cores='2' threads='1'/>
  </cpu>
  <devices>
    <serial type='file'><source path='{folder}/console'/></serial>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-netdev'/>
    <qemu:arg value='user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22'/>
    <qemu:arg value='-device'/>
    <qemu:arg value='virtio-net-pci,netdev=net,addr=0x10,romfile='/>
  </qemu:commandline>
</domain>"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def make_initramfs(folder):
    """Returns the public half of the guest's host key. Its root accepts `folder/key`."""
    root = folder / "root"
    for name in [
        "bin",
        "proc",
        "sys",
        "dev",
        "tmp",
        "var/tmp",
        "run",
        "etc",
        "modules",
        "root/.ssh",
    ]:
        (root / name).mkdir(0o755, parents=True)
    shutil.copy(which("busybox"), root / "bin")
    for program in map(which, ("qemu-ga", "dropbear")):
        shutil.copy(program, root / "bin")
        for library in re.findall(r"(/\S+) \(0x", run("ldd", program)):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    modules = guest_kernel().modules("virtio_pci", "virtio_console", "virtio_net")
    for i, module in enumerate(modules):
        shutil.copy(module, root / f"modules/{i:02}.ko")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", folder / "key")
    shutil.copy(folder / "key.pub", root / "root/.ssh/authorized_keys")
    made = run("dropbearkey", "-t", "ed25519", "-f", root / "etc/host_key")
    run("sh", "-c", "chmod -R go-w . && find . | cpio -o -H newc -R 0:0 >../initrd", cwd=root)
    return re.search(r"ssh-ed25519 \S+", made)[0]


@dataclass
class Running:
    connection: object
    xml: str
    ssh_config: Path

    def boot(self):
        domain, deadline = self.connection.raw.createXML(self.xml), time.monotonic() + 120
        while time.monotonic() < deadline:
            try:
                self.shell("true")
                return True
            except SystemFailureError:
                time.sleep(0.2)
        domain.destroy()
        return False

    def shell(self, script):
        return agent_shell(self.connection, find_guest(self.connection, UUID), 60, script, b"")

    def leftovers(self):
        return self.shell("find /tmp /var/tmp /root -name 'vmplace*'")[1]


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    need("qemu-ga", "dropbear", "dropbearkey", "ssh", "busybox", "cpio")
    folder = tmp_path_factory.mktemp("guest")
    host_key = make_initramfs(folder)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {host_key}\n")
    (folder / "config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/key\nIdentityAgent none\n"
        f"UserKnownHostsFile {folder}/known\n"
    )
    paths = {"kernel": guest_kernel().elf, "initrd": folder / "initrd", "folder": folder}
    xml = DOMAIN.format(uuid=UUID, cpu=max(os.sched_getaffinity(0)), port=port, **paths)
    with embedded() as connection:
        running = Running(connection, xml, folder / "config")
        # Threaded emulation hangs a boot now and then.
        assert running.boot() or running.boot(), (folder / "console").read_text()
        yield running


@pytest.fixture
def embed(guest):
    """The driver, with the one guest kept from test to test."""
    return guest.connection


@pytest.mark.parametrize("via", ["agent", "ssh"])
def test_the_harness_runs_in_the_guest_and_is_removed(validate, guest, via):
    ssh = ("--ssh", "root@db", "--ssh-config", guest.ssh_config) if via == "ssh" else ()
    options = ("--yes", "--noise-time", 1, "--format", "json")
    [vm] = validate("--guest", "db", *ssh, *options, status=1).document["vms"]
    assert vm["via"] == via
    # This machine has no fence, so the load gets to the guest's CPU.
    verdicts = [check["verdict"] for check in vm["checks"].values()]
    assert verdicts == ["pass", "pass", "not judged", "fail"]
    assert [list(phase["vcpus"]) for phase in vm["noise"]] == [["0", "1"]] * 2
    assert (vm["stream"]["threads"], vm["stream"]["guest"]["checked"]) == (2, True)
    assert guest.leftovers() == b""


def test_it_asks_before_going_in(validate):
    assert 'inside the running VM "db"' in validate("--guest", "db", status=2).stderr


def test_a_guest_that_differs_from_its_claim_fails(validate, guest, tmp_path):
    claim = guest.xml.replace("cores='2' threads='1'", "cores='1' threads='2'")
    (tmp_path / "db.xml").write_text(re.sub("cpuset='[0-9]+'", "cpuset='0-9999'", claim))
    out = validate("--guest", tmp_path / "db.xml", "--yes", status=1).stdout
    assert "topology   FAIL        cores hold vCPUs [0] [1]; planned [0-1]" in out
    assert "placement  FAIL        vCPU 0 may run on CPUs" in out


def test_a_refused_login_is_explained(validate, guest):
    ssh = ("--ssh", "db=nobody@db", "--ssh-config", guest.ssh_config)
    assert "Permission denied" in validate("--guest", "db", *ssh, "--yes", status=4).stderr


def test_another_guest_has_no_agent_and_is_not_at_this_address(validate, guest):
    other = guest.connection.raw.createXML(small_domain("web"))
    try:
        assert "--ssh web=USER@ADDRESS" in validate("--guest", "web", "--yes", status=4).stderr
        ssh = ("--ssh", "root@db", "--ssh-config", guest.ssh_config)
        assert 'is not "web"' in validate("--guest", "web", *ssh, "--yes", status=2).stderr
    finally:
        other.destroy()
    assert guest.leftovers() == b""
