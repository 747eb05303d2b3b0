"""`migrate` and `drain` check a domain alike, when it is planned and again just before it moves."""

import pytest

from tests.support.said import Code
from vmplace.hypervisor.connection import libvirt

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]


@pytest.mark.parametrize(("command", "status", "home"), [("migrate", 2, "a"), ("drain", 0, "b")])
def test_a_domain_that_is_edited_while_the_operator_reads_the_plan(
    site, vmplace, monkeypatch, command, status, home
):
    site.write_fleet(c="closed: true")
    domain = site.define(site.a, "vm", start=False)
    title = libvirt().VIR_DOMAIN_METADATA_TITLE
    monkeypatch.setattr(
        "vmplace.cli.output.confirm", lambda *_, **__: domain.setMetadata(title, "new", None, None)
    )
    assert Code("stale", "vm") in vmplace(*getattr(site, command)(), status=status).stderr
    assert site.copies() == {home: "off"}
    assert getattr(site, home).raw.lookupByName("vm").metadata(title, None) == "new"


@pytest.mark.parametrize("command", ["migrate", "drain"])
def test_a_dry_run_tells_of_edits_that_wait_for_the_next_start(site, vmplace, command):
    domain = site.define(site.a, "vm")
    site.a.raw.defineXML(domain.XMLDesc(2).replace("8192</", "16384</"))
    said = vmplace(*getattr(site, command)(), "--dry-run").stderr
    assert Code("edits-placed-apart", "vm") in said
