import json
import tempfile

import pytest

from tests.support.kernel import guest_kernel


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files, which must be empty again after the test."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def validate(vmplace, embed, scratch):
    """Run a short validation on the real QEMU driver, and see that it leaves no guest behind."""

    def run(*args, status=0):
        def domains():
            return {(domain.name(), domain.ID()) for domain in embed.raw.listAllDomains()}

        before = domains()
        short = ("--kernel", guest_kernel().elf, "--array-size", "1M", "--repeats", 1)
        short += ("--timeout", 90)  # the price of a boot that hangs
        short += ("--noise-time", 0)  # a test of that check gives the option again
        result = vmplace("validate", "-c", embed.uri, *short, *args, status=status)
        assert domains() == before
        if "json" in args:
            result.document = json.loads(result.stdout)
        return result

    return run
