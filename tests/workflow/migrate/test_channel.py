"""Memory is encrypted on its way, and a host that does not answer holds nothing up."""

import json
import socket

import pytest

from vmplace.hypervisor.connection import libvirt
from vmplace.hypervisor.migration.channel import needs_channel
from vmplace.model.migration import MigrationOptions

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]


@pytest.fixture
def jobs(monkeypatch):
    """The flags of each job that moved a guest named vm."""
    seen = []

    def watching(real):
        def call(domain, to, parameters, flags):
            result = real(domain, to, parameters, flags)
            seen.extend([flags] * (domain.name() == "vm"))
            return result

        return call

    for name in ("migrate3", "migrateToURI3"):
        monkeypatch.setattr(libvirt().virDomain, name, watching(getattr(libvirt().virDomain, name)))
    return seen


def without_a_socket(arguments):
    at = arguments.index("--migrate-uri")
    return arguments[:at] + arguments[at + 2 :]


def names(site):
    return {host.name: [d.name() for d in host.raw.listAllDomains()] for host in site.hosts}


@pytest.mark.parametrize(
    ("uri", "private"),
    [
        ("unix:///run/memory", True),
        ("tcp://127.0.0.1", True),
        ("tcp://[::1]:49152", True),
        ("tcp:localhost:49152", True),
        ("tcp://127.0.0.1.example.org", False),
        ("tcp://kvm2", False),
        ("rdma://kvm2", False),
        (None, False),
    ],
)
def test_only_an_address_inside_the_host_needs_no_encryption(uri, private):
    assert needs_channel(MigrationOptions(migrate_uri=uri)) is not private
    assert not needs_channel(MigrationOptions(migrate_uri=uri, plaintext=True))


def test_without_certificates_memory_goes_through_a_tunnel(site, vmplace, jobs):
    site.define(site.a, "vm")
    vmplace(*without_a_socket(site.migrate()))
    assert names(site) == {"a": [], "b": ["vm"], "c": []}
    assert [bool(flags & libvirt().VIR_MIGRATE_TUNNELLED) for flags in jobs] == [True]


def test_with_neither_it_is_refused_and_a_drain_moves_nothing(site, vmplace, jobs):
    site.define(site.a, "vm").setAutostart(1)
    site.define(site.a, "cold", 1, start=False)
    for command in (site.migrate(), site.drain()):
        said = vmplace(*without_a_socket(command), "--post-copy", status=2).stderr
        assert "--plaintext" in said
        assert sorted(names(site)["a"]) == ["cold", "vm"]
    assert (names(site)["b"], names(site)["c"], jobs) == ([], [], [])
    assert site.a.raw.lookupByName("vm").autostart()
    vmplace(*site.migrate(), "--tls", "--plaintext", status=2)


@pytest.mark.parametrize("command", [["migrate", "vm", "--to", "mute"], ["drain", "a"]])
def test_a_host_that_accepts_and_never_answers(site, vmplace, command):
    site.define(site.a, "vm", start=False)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        uris = {"a": site.a.uri, "mute": f"qemu+tcp://127.0.0.1:{mute.getsockname()[1]}/system"}
        hosts = [{"name": name, "connect": uri} for name, uri in uris.items()]
        site.fleet.write_text(json.dumps({"hosts": hosts, "timeout": 2}))
        said = vmplace(*command, "--fleet", site.fleet, *site.common, "--yes", status=4).stderr
    assert "within 2 s" in said
    assert site.copies() == {"a": "off"}
