from contextlib import ExitStack

import pytest

from tests.support.emulation import LabError, last_words
from tests.support.wholehost.machine import boot
from tests.support.wholehost.operator import RESET

# Tests that reboot a host come last, and in the order that needs no further fresh one.
LAST = ["test_host_config", "test_ansible"]


def pytest_collection_modifyitems(items):
    def turn(item):
        is_last = item.get_closest_marker("wholehost") and item.path.stem in LAST
        return LAST.index(item.path.stem) if is_last else -1

    items.sort(key=turn)
    # A test whose emulator failed gets one more try, on a fresh host. No other failure does.
    for item in items:
        if item.get_closest_marker("wholehost"):
            item.add_marker(pytest.mark.flaky(reruns=1, only_rerun="its emulator ended"))


@pytest.fixture(scope="session")
def clean_host():
    """A function that gives the one shared host, or a fresh one if that cannot be reset."""
    with ExitStack() as stack:
        booted = []

        def get():
            if booted:
                try:
                    booted[0].run(RESET)
                    return booted[0]
                except (LabError, AssertionError) as error:
                    print(f"Booting a fresh host, because {error}")
                    stack.close()
            booted[:] = stack.enter_context(boot())
            return booted[0]

        yield get


@pytest.fixture
def host(clean_host):
    """The shared host as Debian installs it, with no guests, journals or huge pages.

    A test that changes anything else puts it back, or calls `host.power_off()`.
    """
    host = clean_host()
    yield host
    print(last_words(host.folder / "console"))  # pytest shows it if the test failed
