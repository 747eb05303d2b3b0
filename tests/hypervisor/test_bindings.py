"""The hint for a Python that the distribution's libvirt module is not built for."""

import platform
import sys

import pytest

from vmplace.hypervisor.bindings import install_hint


@pytest.mark.parametrize(
    ("release", "packages"),
    [
        ({"ID": "rhel", "ID_LIKE": "fedora"}, "libvirt-devel python3.99-devel"),
        ({"ID": "rocky", "ID_LIKE": "rhel centos fedora"}, "libvirt-devel python3.99-devel"),
        ({"ID": "sles", "ID_LIKE": "suse"}, "libvirt-devel python399-devel"),
    ],
)
def test_it_names_the_headers_of_that_python(monkeypatch, release, packages):
    with monkeypatch.context() as patch:
        patch.setattr(platform, "freedesktop_os_release", lambda: release)
        patch.setattr(sys, "base_prefix", "/usr")
        patch.setattr(sys, "version_info", (3, 99, 0))
        hint = install_hint()
    assert f" {packages} && " in hint
    assert hint.endswith("-m pip install libvirt-python")
