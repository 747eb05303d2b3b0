"""A hold keeps a domain on its host."""

import pytest

from tests.support.said import Code

pytestmark = pytest.mark.libvirt


def test_a_hold_set_through_a_fleet_stops_migrate_and_drain(site, vmplace):
    site.define(site.a, "vm")
    spec = site.folder / "spec.yaml"
    apply = ("apply", spec, "--fleet", site.fleet, "--policy", site.policy)
    spec.write_text("vms: [{domain: vm, hold: true}]")
    vmplace(*apply, "--yes")
    vmplace(*apply, "--check")
    assert "hold: false" in vmplace(*site.migrate(), status=2).stderr
    assert vmplace(*site.drain(), status=None).exit_code in (2, 3)
    spec.write_text("vms: [{domain: vm, cpus: shared}]")
    vmplace(*apply, "--yes", status=2)
    assert (site.copies(), site.core_of(site.a)) == ({"a": "running"}, 0)

    spec.write_text("vms: [{domain: vm, hold: false, placement: keep}]")
    vmplace(*apply, "--yes")
    vmplace(*site.migrate())
    assert site.copies() == {"b": "running"}


def test_an_export_stops_no_drain_and_is_for_one_host(site, vmplace):
    site.define(site.a, "vm", start=False)
    spec = site.folder / "spec.yaml"
    spec.write_text(vmplace("export", "-c", site.a.uri, "--policy", site.policy).stdout)
    vmplace("apply", spec, "-c", site.a.uri, "--yes")
    vmplace(*site.drain())
    assert "a" not in site.copies()
    vmplace("apply", spec, "-c", site.a.uri, "--yes", status=2)
    assert Code("usage") in vmplace("apply", spec, "--fleet", site.fleet, "--yes", status=2).stderr
