"""A rollback on a host that a domain has left."""

import pytest

pytestmark = pytest.mark.libvirt


@pytest.mark.parametrize("options", [(), ("--force",)])
@pytest.mark.parametrize("existed", [False, True])
def test_it_says_where_the_domain_went_and_leaves_it_there(
    site, vmplace, monkeypatch, tmp_path, existed, options
):
    wanted = ["--vms", 1, "--vcpus", 1, "--memory", "32MiB", "--hugepages", "none"]
    if existed:
        site.define(site.a, "vm1", start=False)
        wanted = ["--domain", "vm1"]
    on_a = "-c", site.a.uri, "--yes"
    vmplace("apply", *wanted, "--hypervisor", "qemu", "--policy", site.policy, *on_a)
    with monkeypatch.context() as another_admin:
        another_admin.setenv("VMPLACE_STATE_DIR", str(tmp_path / "theirs"))
        vmplace(*site.migrate("vm1"))
    assert site.b.uri in vmplace("rollback", *options, *on_a).stderr
    assert site.copies("vm1") == {"b": "off"}
