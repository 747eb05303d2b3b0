"""Specs in files, and a large host behind the embedded driver whose domains a test edits."""

import re

import pytest

from vmplace.host.load import load_host
from vmplace.hypervisor import inventory

HOST = ("--host", "epyc-7601")
_STORED_WITH_SECRETS = 3  # VIR_DOMAIN_XML_SECURE | VIR_DOMAIN_XML_INACTIVE


@pytest.fixture
def large_host(monkeypatch):
    """libvirt checks CPUs and nodes only at a start, so a test with this host starts nothing."""
    monkeypatch.setattr(inventory, "prefer_local", lambda _: load_host("epyc-7601"))


@pytest.fixture
def write(tmp_path):
    def to(text, name="spec.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return to


def definition(connection, name):
    return connection.raw.lookupByName(name).XMLDesc(_STORED_WITH_SECRETS)


def redefine(connection, name, old, new):
    assert old in definition(connection, name)
    connection.raw.defineXML(definition(connection, name).replace(old, new))


def copied(xml, name):
    """A domain's XML as `virt-clone` leaves it: with another name and no UUID, and its metadata."""
    return re.sub("<uuid>.*</uuid>", "", re.sub("<name>.*</name>", f"<name>{name}</name>", xml))
