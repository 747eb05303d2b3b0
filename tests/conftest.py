import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.embed import embed  # noqa: F401 (a fixture)
from tests.support.said import run_command
from tests.support.tools import need, not_installed
from tests.support.wholehost.image import PROGRAMS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--regenerate", action="store_true", help="rewrite the golden files")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give all tests of an emulated host to one worker, so that they share its boot."""
    for item in items:
        for host in filter(item.get_closest_marker, ("lab", "wholehost")):
            item.add_marker(pytest.mark.xdist_group(host))


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        need(*marker.args)
    if any(map(item.get_closest_marker, ("libvirt", "lab", "wholehost"))):
        need("virsh", "virt-xml-validate", "qemu-system-x86_64")
        if not find_spec("libvirt"):
            not_installed("libvirt-python")
    if item.get_closest_marker("wholehost"):
        need(*PROGRAMS)


@pytest.fixture(autouse=True)
def state_dir(tmp_path, monkeypatch):
    """Keep every test's journals away from the machine's own."""
    monkeypatch.setenv("VMPLACE_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture(autouse=True)
def host_policy(tmp_path, monkeypatch):
    """Keep the machine's own /etc/vmplace/host.yaml out of tests. A test may write this file."""
    monkeypatch.setenv("VMPLACE_CONFIG_DIR", str(tmp_path / "etc"))
    return tmp_path / "etc/host.yaml"


@pytest.fixture(autouse=True)
def no_default_connection(monkeypatch):
    """Keep a daemon that runs on this machine out of the plans that tests make."""
    monkeypatch.delenv("LIBVIRT_DEFAULT_URI", raising=False)
    monkeypatch.setattr("vmplace.hypervisor.connection._SOCKETS", ())
    monkeypatch.setattr("vmplace.hypervisor.connection._DEFINITIONS", ())


@pytest.fixture(autouse=True)
def not_this_machine(tmp_path, monkeypatch):
    """Keep `enforce` away from this machine's cgroups, interrupts and units."""
    monkeypatch.setattr("vmplace.hypervisor.enforcement.THIS_MACHINE", tmp_path / "machine")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real hosts and domains, which is not part of the project."""
    if not os.environ.get("VMPLACE_CORPUS"):
        pytest.skip("VMPLACE_CORPUS is not set")
    return Path(os.environ["VMPLACE_CORPUS"])


@pytest.fixture
def vmplace():
    """Run the command in this process. A traceback fails the test; `status=None` takes any."""

    def run(*args, status=0, input=None):
        result = run_command(args, input)
        assert status in (None, result.exit_code), result.output
        return result

    return run


@pytest.fixture
def golden(request):
    """Compare text with a file, which only `--regenerate` writes."""

    def check(path, text):
        if request.config.getoption("--regenerate"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        assert text == path.read_text()

    return check
