"""The commands of the guides for one host, run as they are printed."""

import re

import pytest

from tests.support.embed import small_domain
from tests.support.guides import guide_script
from tests.support.placed import check_guest, planned

pytestmark = [pytest.mark.lab, pytest.mark.slow]

RUNNING = "virsh list --name | sort"


def test_a_new_host(lab):
    """Without systemd nothing would make huge pages at boot, so apply would refuse autostart."""
    lab.run(guide_script("new-host").replace("autostart: true", "autostart: false"))
    assert lab.run(RUNNING).stdout.split() == ["db", "web1", "web2"]
    check_guest(lab, planned(lab, "spec.yaml")["db"])


def test_a_host_in_use(lab):
    place = """<cputune><vcpupin vcpu='0' cpuset='2'/><emulatorpin cpuset='0-1'/></cputune>
        <numatune><memory mode='restrictive' nodeset='0'/></numatune>"""
    for name in "ab":
        (lab.share / f"{name}.xml").write_text(small_domain(name, place))
    lab.run("virsh 'define a.xml; define b.xml; start a; start b'")
    assert "warning vcpu-pin-overlap" in lab.run(guide_script("host-in-use")).stdout
    assert lab.run(RUNNING).stdout.split() == ["a", "app", "b"]
    assert "vcpu-pin-overlap" not in lab.run("vmplace audit", status=None).stdout


def test_a_workstation(lab, request):
    """Without systemd, a signal makes libvirt look for hooks, and the hook lends only pages."""
    (lab.share / "win11.xml").write_text(small_domain("win11", vcpus=2, mib=64))
    names = "etc/vmplace/hook-pages etc/libvirt/hooks/qemu.d/50-vmplace"
    files = f"(cd host; sh files.sh {{}} {names}); pkill -HUP libvirtd"
    request.addfinalizer(lambda: lab.run(files.format("remove")))
    script = guide_script("workstation").replace("dir host", f"dir host; {files.format('install')}")
    lab.run(f"virsh define win11.xml\n{script}")
    xml = lab.run("virsh dumpxml win11").stdout
    assert len(re.findall("<vcpupin ", xml)) == 2 and "<page size='2048'" in xml
    pages = "grep -h ^Hugetlb /proc/meminfo"
    assert lab.run(f"{pages}; virsh -q destroy win11; {pages}").stdout.split()[1::3] == [
        "65536",
        "0",
    ]
