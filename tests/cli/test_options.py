"""Options that several commands have."""

import os
from pathlib import Path

import pytest

from tests.support.embed import small_domain
from tests.support.said import Code

EPYC = ("--host", "epyc-7601")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("plan --vms 1 --existing", 2),
        ("plan --vms 1 --base", 2),
        ("plan --domain", 2),
        ("audit", 2),
        ("plan --vms 1 --out-dir", 4),
        ("host-config --vms 1 --out-dir", 4),
        ("probe -o", 4),
        ("audit -o", 4),
    ],
)
def test_a_path_that_cannot_be_looked_at_is_an_error(vmplace, command, status):
    """For root, a name that is too long stands in for a folder that is closed to the user."""
    result = vmplace(*command.split(), "x" * 300 + ".xml", *EPYC, status=status)
    assert "File name too long" in result.stderr


@pytest.mark.parametrize("target", ["-", "."])
@pytest.mark.parametrize(
    "command",
    [
        "probe --host epyc-7601 -o",
        "audit --host epyc-7601 -o",
        "bench build -o",
        "bench latency -c test:///default -o",
        "stat -c test:///default --chart",
    ],
)
def test_an_output_is_neither_a_dash_nor_a_folder(vmplace, command, target):
    assert "is not a file" in vmplace(*command.split(), target, status=2).stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("output", ["host.json", "waivers.yaml", "domains/db.xml", "link"])
def test_an_audit_is_never_saved_over_what_it_reads(vmplace, output):
    vmplace("probe", *EPYC, "-o", "host.json")
    Path("waivers.yaml").write_text("waivers: []")
    Path("domains").mkdir()
    Path("domains/db.xml").write_text(small_domain("db"))
    Path("link").symlink_to("domains/db.xml")
    before = Path(output).read_text()
    inputs = ("domains", "--host", "host.json", "--waivers", "waivers.yaml")
    assert Code("would-lose-data") in vmplace("audit", *inputs, "-o", output, status=2).stderr
    assert Path(output).read_text() == before


def test_a_built_harness_replaces_no_pipe(vmplace):
    os.mkfifo("pipe")
    assert Code("usage") in vmplace("bench", "build", "-o", "pipe", status=2).stderr
    assert Path("pipe").is_fifo()


def test_a_file_that_looks_like_a_name_is_pointed_out(vmplace):
    """A stale dump must never stand in unasked for the domain that `apply` will change."""
    Path("db").write_text(small_domain("db"))
    assert "write ./db" in vmplace("plan", "--domain", "db", *EPYC, status=2).stderr
    assert "<name>db</name>" in vmplace("plan", "--domain", "./db", *EPYC).stdout
