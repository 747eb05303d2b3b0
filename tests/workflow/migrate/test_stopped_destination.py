"""A stopped domain on the destination keeps its cores from a guest that migrates there."""

import pytest

pytestmark = pytest.mark.libvirt


def test_a_guest_arrives_beside_a_stopped_domain(site, vmplace):
    site.define(site.a, "vm", 0, start=False)
    site.define(site.b, "old", 0, start=False)
    vmplace(*site.migrate())
    assert f"vcpu='0' cpuset='{site.cpus[1]}'" in site.b.raw.lookupByName("vm").XMLDesc()


@pytest.mark.parametrize("command", ["migrate", "drain"])
def test_stopped_domains_that_fill_the_destination_are_named(site, vmplace, command):
    site.write_fleet(c="closed: true")
    site.define(site.a, "vm", 0, start=False)
    for name, core in (("day", 0), ("night", 1)):
        site.define(site.b, name, core, start=False)
    refusal = vmplace(*getattr(site, command)(), status=3).stderr
    assert "night" in refusal
    assert "--ignore-stopped" not in refusal  # these commands have no such option
    assert site.copies() == {"a": "off"}
