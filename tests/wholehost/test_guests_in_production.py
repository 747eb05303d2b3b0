"""A production VM's firmware, TPM and I/O threads under KVM."""

import json
import re

import pytest

from tests.support.placed import check_guest, observed
from tests.support.wholehost.machine import NVME

pytestmark = pytest.mark.wholehost

SPEC = """
reserve: {cpus: 0-1}
vms:
  - name: db
    vcpus: 2
    memory: 256MiB
    hugepages: 2M
    os: windows
    firmware: uefi
    tpm: true
    iothreads: {count: 2, cpus: dedicated}
    disk: [{path: $name.img, format: qcow2, cache: none, io: native}, /dev/nvme0n1]
    network: {source: "bridge:br0", mac: "52:54:00:12:34:56", model: e1000e}
"""


@pytest.fixture
def bridged(host):
    """The host with a bridge that leads nowhere."""
    host.run("ip link add br0 up type bridge")
    yield host
    host.run("ip link del br0")


@pytest.mark.slow
def test_a_guest_with_uefi_a_tpm_and_dedicated_iothreads_starts(bridged):
    host = bridged
    host.write("spec.yaml", SPEC)
    host.run("qemu-img create -q -f qcow2 db.img 64M")
    [db] = json.loads(host.run("vmplace plan spec.yaml --format json").stdout)["vms"]
    assert f"on node 1, with {NVME}" in db["reasons"]
    # Once OVMF takes interrupts, the QEMU that emulates the host may abort (in
    # tcg_handle_interrupt). So the guest is paused while its firmware still unpacks itself.
    start = "vmplace apply spec.yaml --allocate-hugepages --start --yes; virsh suspend db"
    said = host.run(start).stderr
    assert "did not keep" not in said

    check_guest(host, db["placement"])
    threads = dict(observed(host, "db")[0])
    vcpus = threads["CPU 0/KVM"] | threads["CPU 1/KVM"]
    cores = [vcpus, threads["IO iothread1"], threads["IO iothread2"]]
    assert sorted(map(sorted, cores)) == [[6, 7], [8, 9], [10, 11]]
    command = host.run("cat /proc/$(</run/libvirt/qemu/db.pid)/cmdline").stdout
    for part in ("OVMF_CODE", "smm=on", "tpm-crb", "qcow2", "52:54:00:12:34:56", "e1000e"):
        assert part in command
    assert re.findall('"iothread":"(iothread.)"', command) == ["iothread1", "iothread2"]
    host.run("pgrep -x swtpm")
