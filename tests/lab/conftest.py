from contextlib import ExitStack

import pytest

from tests.support.emulation import REMOVE_DOMAINS
from tests.support.lab import boot

RESET = f"""
{REMOVE_DOMAINS}
echo 0 | tee /sys/devices/system/node/node*/hugepages/*/nr_hugepages
rm -rf /var/lib/vmplace /share/*
firmware halt
"""


@pytest.fixture(scope="session")
def running_lab():
    """A function that gives the one shared host, and boots it again if it has stopped."""
    with ExitStack() as stack:
        booted = []

        def get():
            if not booted or booted[-1].process.poll() is not None:
                booted.append(stack.enter_context(boot()))
            return booted[-1]

        yield get


@pytest.fixture
def lab(running_lab):
    """The shared host with no guests, journals or huge pages, and firmware that only halts.

    A test that changes any other setting puts it back, or boots a host of its own.
    """
    host = running_lab()
    host.run(RESET)
    return host
