"""Real domains through apply and rollback, on a large host that only stands in for this one."""

import re
from dataclasses import replace

import pytest

from tests.hypervisor.guests import stored
from tests.support.said import Code, run_command
from vmplace.host.load import load_host
from vmplace.hypervisor import abilities, inventory
from vmplace.hypervisor.comparison import same_definition
from vmplace.hypervisor.connection import libvirt
from vmplace.hypervisor.journal import journals_of
from vmplace.workflow.apply import room

pytestmark = pytest.mark.libvirt


@pytest.fixture(autouse=True)
def large_host(monkeypatch):
    """libvirt checks CPUs, nodes, pools and mounts only at a start, and nothing is started here."""
    monkeypatch.setattr(inventory, "prefer_local", lambda _: load_host("epyc-7601"))
    monkeypatch.setattr(room, "pool_growth", lambda *_: [])
    monkeypatch.setattr(abilities, "_sizes_with_mounts", lambda _, host: host.huge_page_kib)


def test_real_domains_are_placed_once_and_restored(corpus, embed, apply, rollback):
    placed = 0
    for path in sorted((corpus / "domains").glob("*.xml")):
        try:
            domain = embed.raw.defineXML(re.sub("<emulator>.*</emulator>", "", path.read_text()))
        except libvirt().libvirtError:
            continue  # it needs KVM, firmware or an emulator that this machine lacks
        name, before = domain.name(), stored(embed, domain.name())
        command = ["apply", "--domain", name, "-c", embed.uri, "--yes"]
        result = run_command(command)
        assert result.exit_code in (0, 2, 3), (path.name, result.stderr)
        if result.exit_code == 0:
            placed += 1
            assert Code("elements-dropped") not in result.stderr, path.name
            assert "nothing to change" in run_command(command).stderr, path.name
            (step,) = journals_of(embed.uri).entries()[-1].read().changes.definitions
            assert not replace(step, stored=None).assess(embed).conflict, path.name
            rollback()
        assert same_definition(stored(embed, name), before), path.name
        domain.undefineFlags(libvirt().VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)
    assert placed >= 50


@pytest.mark.parametrize(
    "profile", ["one-large", "per-node", "realtime", "oversubscribed", "desktop", "auto-numa"]
)
def test_new_domains_are_read_back_and_recognised_after_a_kill(embed, vmplace, profile):
    command = ["apply", "--profile", profile, "--hypervisor", "qemu", "-c", embed.uri, "--yes"]
    command += ["--vms", "2"] if profile in ("realtime", "oversubscribed", "auto-numa") else []
    assert Code("elements-dropped") not in vmplace(*command).stderr
    assert "nothing to change" in vmplace(*command).stderr
    (entry,) = journals_of(embed.uri).entries()
    for step in entry.read().changes.definitions:
        assert not replace(step, stored=None).assess(embed).conflict


def test_a_real_file_is_the_same_as_the_domain_made_from_it(corpus, embed, tmp_path):
    compared = 0
    for path in sorted((corpus / "domains").glob("*.xml")):
        (tmp_path / "d.xml").write_text(re.sub("<emulator>.*</emulator>", "", path.read_text()))
        command = ["apply", "--domain", str(tmp_path / "d.xml"), "-c", embed.uri, "--yes"]
        if run_command(command).exit_code == 0:
            compared += 1
            again = run_command(command)
            assert "nothing to change" in again.stderr, (path.name, again.stderr)
            (domain,) = embed.raw.listAllDomains()
            domain.undefineFlags(libvirt().VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)
    assert compared >= 50
