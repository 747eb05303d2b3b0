from contextlib import ExitStack

import pytest

from tests.support.emulation import REMOVE_DOMAINS, LabError
from tests.support.wholehost.machine import boot
from tests.support.wholehost.shell import WORK

RESET = f"""
{REMOVE_DOMAINS}
echo 0 | tee /sys/devices/system/node/node*/hugepages/*/nr_hugepages
rm -rf /var/lib/vmplace {WORK}/*
"""


@pytest.fixture(scope="session")
def clean_host():
    """A function that gives the one shared host, or a fresh one if that is off or hangs."""
    with ExitStack() as stack:
        booted = []

        def get():
            if booted:
                try:
                    booted[0].run(RESET)
                    return booted[0]
                except LabError:
                    stack.close()
            booted[:] = stack.enter_context(boot())
            return booted[0]

        yield get


@pytest.fixture
def host(clean_host):
    """The shared host as Debian installs it, with no guests, journals or huge pages.

    A test that changes anything else puts it back, or calls `host.power_off()`.
    """
    return clean_host()
