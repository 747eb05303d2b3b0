"""stat, rebalance and the scripts of host-config, against a real kernel and libvirtd."""

import json
import re

import pytest

pytestmark = pytest.mark.lab

# Firmware that only spins touches no memory, so QEMU is told to.
BASE = """<domain type='qemu'>
  <name>base</name>
  <memory unit='MiB'>48</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <memoryBacking><allocation mode='immediate'/></memoryBacking>
  <devices><controller type='usb' model='none'/><memballoon model='none'/></devices>
</domain>"""

SPEC = """
vms:
  - {name: web, count: 3, vcpus: 1, memory: 48MiB, cpus: shared, nodes: 0, base: base.xml}
  - {name: db, vcpus: 2, memory: 48MiB, hugepages: none, nodes: 1}
"""
WEB = ("web1", "web2", "web3")

# For each guest: the CPUs of its vCPU, and its RAM's line in numa_maps. It does not use vmplace.
WHERE = """
for name in $(virsh list --name); do
  pid=$(</run/libvirt/qemu/$name.pid)
  vcpu=$(grep -l '^CPU 0/' /proc/$pid/task/*/comm)
  echo $name $(grep Cpus_allowed_list ${vcpu%comm}status) $(grep anon=12288 /proc/$pid/numa_maps)
done
"""

# `vmplace`, with the guests running only from after its imports until it asks whether to go ahead.
# The emulator runs its CPUs by turns, so busy guests slow all else, and moving one of their pages,
# which interrupts their CPUs, takes a tenth of a second.
BUSY = """
import io, sys, libvirt, vmplace.cli.rebalance
from vmplace.cli.main import main

daemon = libvirt.open("qemu:///system")
guests = [daemon.lookupByName(f"web{i}") for i in (1, 2, 3)]

class Terminal(io.StringIO):
    def isatty(self):
        for guest in guests:
            guest.suspend()
        return True

sys.stdin = Terminal("y")
for guest in guests:
    guest.resume()
try:
    main()
finally:
    for guest in guests:
        guest.suspend()
"""


def rebalance(lab):
    (lab.share / "busy.py").write_text(BUSY)
    result = lab.run("python busy.py rebalance --apply --seconds 3 --reserve-cores 1 --format json")
    return json.JSONDecoder().raw_decode(result.stdout)[0]


def where(lab):
    """The CPUs of each guest's first vCPU, and the nodes of its RAM."""
    return {
        line.split()[0]: (line.split()[2], {int(node) for node in re.findall(r" N(\d)=", line)})
        for line in lab.run(WHERE).stdout.splitlines()
    }


def definitions(lab):
    return lab.run(
        "virsh 'dumpxml --inactive web1; dumpxml --inactive web2; dumpxml --inactive web3'"
    ).stdout


@pytest.mark.slow
def test_busy_guests_on_one_node_are_spread_and_their_pages_follow(lab):
    (lab.share / "base.xml").write_text(BASE)
    (lab.share / "spec.yaml").write_text(SPEC)
    lab.run("""
        vmplace apply spec.yaml --hypervisor qemu --yes
        for vm in web1 web2 web3; do  # they start on node 0, but need not stay
          virsh dumpxml $vm | sed 's/ nodes="0"//' >$vm.xml; virsh define $vm.xml
        done
        virsh start db
        firmware spin
        virsh 'start --paused web1; start --paused web2; start --paused web3'
    """)
    before, stored = where(lab), definitions(lab)
    pool = before["web1"][0]
    assert [before[name] for name in WEB] == [(pool, {0})] * 3

    first = rebalance(lab)
    assert first["pools"][0]["before"] > 1
    assert max(pool["after"] for pool in first["pools"]) <= 0.85
    assert [move["memory"] for move in first["moves"]] == ["moves"] * 2
    after = where(lab)
    assert sorted(after[name] for name in WEB) == sorted(
        [(pool, {0}), ("10-11", {2}), ("14-15", {3})]
    )
    assert after["db"] == before["db"]
    assert sorted(re.findall("nodeset='(.)'", definitions(lab))) == ["0", "2", "3"]

    second = rebalance(lab)
    assert second["moves"] == []
    assert all(pool["before"] > 0.25 for pool in second["pools"])

    for guest in json.loads(lab.run("vmplace stat --format json").stdout)["guests"]:
        total = lab.run(f"numastat -p {guest['pid']}").stdout.splitlines()[-1].split()
        mib = [guest["memory_kib"].get(str(node), 0) / 1024 for node in range(4)]
        assert mib == pytest.approx([float(value) for value in total[1:5]], abs=0.5)
        assert guest["local"] == (1 if guest["name"] in WEB else None)  # db has touched no page

    lab.run("vmplace rollback --yes")
    assert where(lab) == before
    assert definitions(lab) == stored


def test_memory_that_cannot_move_has_its_vcpus_brought_to_it(lab):
    strict = "<numatune><memory mode='strict' nodeset='3'/></numatune><os>"
    (lab.share / "base.xml").write_text(BASE.replace("<os>", strict))
    lab.run("virsh create base.xml")
    before = where(lab)
    result = lab.run("vmplace rebalance --apply --yes --seconds 0.5 --reserve-cpus 12")
    assert "base: the memory cannot move, as it is bound in another mode" in result.stderr
    assert where(lab) == {"base": ("14-15", {3})} != before
    lab.run("vmplace rollback --yes")
    assert where(lab) == before


def test_host_configs_scripts_take_effect(lab):
    pools = "cat /sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages"
    settings = "/sys/kernel/mm/ksm/merge_across_nodes /proc/irq/*/smp_affinity"
    settings += " /proc/irq/default_smp_affinity /sys/devices/virtual/workqueue/cpumask"
    settings += " /proc/sys/kernel/numa_balancing"
    (lab.share / "spec.yaml").write_text(
        "reserve: {cpus: '0-1,8-9'}\n"
        "vms: [{name: db, vcpus: 2, memory: 64MiB, hugepages: 2M, nodes: 1}]\n"
    )
    lab.run(f"grep . {settings} >before; vmplace host-config spec.yaml --out-dir host")
    try:
        granted = lab.run(f"""
            echo 5 >/sys/devices/system/node/node3/hugepages/hugepages-2048kB/nr_hugepages
            for script in host/etc/vmplace/*.sh; do sh $script >&2; done
            sysctl -qp host/etc/sysctl.d/90-vmplace.conf
            {pools}
        """)
        lines = lab.run(f"grep . {settings}").stdout.splitlines()
    finally:
        lab.run("while IFS=: read -r file value; do echo $value >$file || true; done <before")
    assert granted.stdout.split() == ["0", "32", "0", "5"]  # the pages of others stay
    now = dict(line.split(":") for line in lines)
    assert now["/sys/kernel/mm/ksm/merge_across_nodes"] == "0"
    assert now["/proc/sys/kernel/numa_balancing"] == "0"
    assert now["/proc/irq/default_smp_affinity"] == "0303"
    assert now["/sys/devices/virtual/workqueue/cpumask"] == "0303"
    assert int(now["/proc/irq/3/smp_affinity"], 16) | 0x303 == 0x303  # the serial port

    absent = lab.run("sed 's/ 1 2048 32$/ 1 1048576 1/' host/etc/vmplace/pools.sh | sh", status=1)
    assert "node 1 has 0 of the 1 huge pages" in absent.stderr
