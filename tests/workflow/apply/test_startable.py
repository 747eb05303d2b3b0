"""What apply finds out from libvirt before it changes anything."""

import pytest

from tests.support.embed import small_domain
from vmplace.hypervisor.inventory import read_host
from vmplace.units import MIB

pytestmark = pytest.mark.libvirt


def test_a_page_size_without_a_mount_is_refused(embed, apply):
    host = read_host(embed)
    if 2 * MIB in host.libvirt_page_kib or 2 * MIB not in host.huge_page_kib:
        pytest.skip("needs a machine with 2 MiB pages for which libvirt knows no mount")
    vm = ("--vms", 1, "--vcpus", 1, "--memory", "32MiB", "--hugepages", "2M")
    result = apply(*vm, "--allocate-hugepages", "--dry-run", status=2)
    assert "libvirt knows no hugetlbfs mount" in result.stderr
    assert "pagesize=2M" in result.stderr


def test_more_vcpus_than_the_machine_type_of_a_base_takes_are_refused(embed, apply, tmp_path):
    base = tmp_path / "base.xml"
    base.write_text(small_domain("base").replace("machine='pc'", "machine='isapc'"))
    spec = tmp_path / "spec.yaml"
    spec.write_text(f"vms: [{{name: a, vcpus: 2, memory: 32MiB, cpus: shared, base: {base}}}]")
    assert "isapc machine takes 1" in apply(spec, status=2).stderr
    assert embed.raw.listAllDomains() == []
