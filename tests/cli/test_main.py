"""How any command ends when its output, its terminal or its name is wrong."""

import os
import subprocess
import sys

import click
import pytest

from tests.support.said import Code, raising
from vmplace.cli.output import confirm

PLAN = ["plan", "--vms", "1", "--host", "ryzen-7950x3d"]


def run(arguments, **streams):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "vmplace", *arguments]
    return subprocess.run(command, env=environment, text=True, timeout=60, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("arguments", [["--help"], ["audit", "--explain", "all"]])
def test_a_closed_pipe_is_quiet_and_is_not_taken_for_findings(arguments, closed_pipe):
    done = run(arguments, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, "")


def test_an_error_keeps_its_status_when_nobody_reads_it(closed_pipe):
    assert run(["aply"], stderr=closed_pipe).returncode == 2


def test_output_to_a_full_disk():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run(PLAN, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 4
    assert done.stderr.startswith("error: cannot read or write: No space left on device\nhint: ")


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, click.Abort])
def test_ctrl_c_is_not_taken_for_findings(vmplace, monkeypatch, interrupt):
    def press(*_, **__):
        raise interrupt

    monkeypatch.setattr("vmplace.cli.plan.plan_hosts", press)
    assert vmplace(*PLAN, status=130).stderr.split() == ["interrupted"]


def test_a_misspelt_command(vmplace):
    assert 'did you mean "apply"?' in vmplace("aply", status=2).stderr


def test_a_question_with_standard_input_closed(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with raising(Code("not-confirmed")):
        confirm("Go?", yes=False)
