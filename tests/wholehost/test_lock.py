"""The lock, the record and the history of a system daemon."""

import json

import pytest

from tests.support.wholehost.operator import domains

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]

SPEC = """
set_aside: [{name: dpdk, cores: 1}]
vms: [{name: vm, vcpus: 2, memory: 64MiB, hugepages: none}]
"""
KILLED_HOLDER = """python3 -c '
import os
from vmplace.hypervisor.journal import locked
with locked("qemu:///system", print):
    os._exit(0)'
"""


def secrets(host):
    return sorted(host.run("virsh secret-list | grep -o '/vmplace/[a-z]*'").stdout.split())


def test_a_host_has_one_lock_record_and_history(host):
    remote = "-c qemu+ssh://root@10.0.2.15/system"
    host.write("spec.yaml", SPEC)
    host.run(f"{KILLED_HOLDER}\nsystemctl restart libvirtd")
    assert secrets(host) == ["/vmplace/id", "/vmplace/lock"]

    host.run("vmplace apply spec.yaml --yes; virsh undefine vm; systemctl restart libvirtd")
    assert secrets(host) == ["/vmplace/enforced", "/vmplace/id", "/vmplace/record"]
    plan = "vmplace plan --vms 1 --vcpus 2 --memory 64MiB --format json"
    for command in (f"cd /; setpriv --reuid nobody {plan}", f"{plan} {remote}"):
        assert [e["name"] for e in json.loads(host.run(command).stdout)["set_aside"]] == ["dpdk"]

    host.run(f"vmplace apply spec.yaml --yes {remote}")
    listed = host.run("vmplace rollback --list").stdout
    assert listed == host.run(f"vmplace rollback --list {remote}").stdout
    assert [line.split()[0] for line in listed.splitlines()[1:]] == ["1", "2"]
    # The first apply installed the units of enforce, which only a local rollback can remove.
    host.run(f"vmplace rollback --yes {remote}; vmplace rollback --yes")
    assert (domains(host), secrets(host)) == ([], ["/vmplace/id"])
