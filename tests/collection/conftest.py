import pytest

from tests.support.playbooks import BIN, PROGRAM, module_runner

# Stand-ins for the programs that would change this machine. Each call is logged, and fails if
# there is a file NAME.fails.


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A folder that stands for a host's root file system, with stand-ins for its programs."""
    for name in ("root/etc", "root/run", "bin", "enabled"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("systemctl", "update-grub"):
        (tmp_path / "bin" / name).write_text(PROGRAM)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("DESTDIR", str(tmp_path / "root"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{BIN}:/usr/bin:/bin")
    return tmp_path / "root"


@pytest.fixture
def module(tmp_path):
    return module_runner(tmp_path)
