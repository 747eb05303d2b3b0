import pytest

from tests.support.faults import AT_ONCE


@pytest.fixture
def apply(embed, vmplace):
    """Run `apply --yes` on the embedded driver, with every core open to guests."""

    def run(*arguments, status=0, saved=False):
        options = () if saved else ("--hypervisor", "qemu", "--reserve-cores", "0")
        return vmplace("apply", *arguments, *options, "-c", embed.uri, "--yes", status=status)

    return run


@pytest.fixture
def rollback(embed, vmplace):
    """Run `rollback --yes` on the embedded driver. Its guests have no system to shut down."""

    def run(*arguments, status=0):
        return vmplace("rollback", *AT_ONCE, *arguments, "-c", embed.uri, "--yes", status=status)

    return run
