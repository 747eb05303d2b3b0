"""Output on a real terminal, and the same output in a pipe."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from contextlib import suppress
from fcntl import ioctl
from pathlib import Path
from struct import pack

import click
import pytest

from vmplace.cli.main import COMMANDS
from vmplace.notice import Notice
from vmplace.report.notices import merged
from vmplace.report.wrapping import fitted

EXAMPLES = Path(__file__).parents[2] / "examples"
LONG_NAME = "a-name-of-the-greatest-length-that-a-spec-allows-for-a-vm-here"
SPEC = f"""
defaults: {{vcpus: 1, memory: 64MiB, hugepages: none}}
vms: [{{name: {LONG_NAME}, disk: /{"folder/" * 20}disk.img}}, {{name: web, count: 2, cpus: shared}}]
"""


def on_terminal(arguments, columns, folder):
    ours, theirs = pty.openpty()
    ioctl(theirs, termios.TIOCSWINSZ, pack("4H", 40, columns, 0, 0))
    command = [sys.executable, "-m", "vmplace", *arguments]
    text = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=folder) as process:
        os.close(theirs)
        with suppress(OSError):  # how a terminal tells that its program has ended
            while chunk := os.read(ours, 65536):
                text += chunk
    os.close(ours)
    return process.returncode, re.split("[\r\n]+", click.unstyle(text.decode()))


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("plan --vms 4 --host epyc-7601 --format table", 0),
        ("plan spec.yaml --host epyc-9655 --format table --full", 0),
        ("plan --vms 9 --vcpus 64 --memory 90GiB --cpus dedicated --host epyc-7601", 3),
        ("probe --host xeon-8480-8gpu", 0),
        ("profiles", 0),
        ("capacity --vcpus 8 --memory 8GiB --host epyc-7601", 0),
        (f"audit {EXAMPLES}/audit/domains --host epyc-7601 --full", 1),
        (f"audit {EXAMPLES}/audit/domains --host epyc-7601 --fix -o fix.json", None),
        ("audit --explain all", 0),
        pytest.param(
            "apply spec.yaml -c test:///default --dry-run --ignore-stopped",
            None,
            marks=pytest.mark.libvirt,
        ),
    ],
)
def test_no_line_is_wider_than_the_terminal(arguments, status, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    ended, lines = on_terminal(arguments.split(), 100, tmp_path)
    assert status in (None, ended) and len(lines) > 2 and "Traceback" not in "".join(lines)
    assert [line for line in lines if len(line) > 100] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_too(vmplace, command):
    assert max(map(len, vmplace(command, "--help").stdout.splitlines())) <= 100


def test_a_pipe_gets_one_line_for_the_error_and_one_for_the_hint(vmplace):
    lines = vmplace("probe", "--host", f"/{LONG_NAME}/{LONG_NAME}", status=2).stderr.splitlines()
    assert len(lines) == 2 and max(map(len, lines)) > 100


def test_wrapping_loses_nothing_and_keeps_a_command_whole():
    cpus, command = ",".join(map(str, range(60))), "`vmplace rollback 1 --connect qemu:///system`"
    text = f"hint: {'word ' * 8}{command} undoes CPUs {cpus}"
    lines = fitted(text, 60).splitlines()
    assert max(map(len, lines)) <= 60 and any(command in line for line in lines)
    assert "".join("".join(lines).split()) == "".join(text.split())


def test_like_notices_become_one():
    like = [Notice("given-up", f"{name}: it floats", name) for name in ("db", "web")]
    other = Notice("given-up", "app: it spans 2 nodes", "app")
    first, second = merged([like[0], other, like[1], other])
    assert (first, first.subjects, second) == ("db, web: it floats", ("db", "web"), other)


def test_help_leaves_out_what_a_command_refuses(vmplace):
    assert "--vms" in vmplace("plan", "--help").stdout
    assert "--vms" not in vmplace("capacity", "--help").stdout
    vmplace("capacity", "--vms", 2, "--vcpus", 2, "--memory", "1GiB", status=2)


def screen_after(text):
    """The lines that a terminal shows, by the two control sequences of the line of progress."""
    lines, column = [""], 0
    for token in re.findall(r"\x1b\[\d*[DK]|\r\n|.", text):
        if token == "\r\n":
            lines, column = [*lines, ""], 0
        elif token == "\x1b[K":
            lines[-1] = lines[-1][:column]
        elif token.startswith("\x1b"):
            column -= int(token[2:-1])
        else:
            lines[-1] = lines[-1][:column] + token + lines[-1][column + 1 :]
            column += 1
    return lines


@pytest.mark.parametrize("password", [False, True])
def test_a_long_run_shows_its_progress_and_leaves_no_trace_of_it(password, tmp_path):
    """The command waits for its spec. A terminal has no echo while ssh asks for a password."""
    ours, theirs = pty.openpty()
    modes = termios.tcgetattr(theirs)
    modes[3] &= ~(termios.ECHO * password)
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    os.mkfifo(spec := tmp_path / "spec.yaml")
    command = [sys.executable, "-m", "vmplace", "plan", spec, "--host", "epyc-7601"]
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with spec.open("w") as pipe:
            shown = select.select([ours], [], [], 2.5 if password else 60)[0]
            pipe.write("vms: {name: db, vcpus: 2, memory: 1GiB}")
        text = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                text += chunk
    os.close(ours)
    assert (process.returncode, bool(shown)) == (0, not password)
    written = re.sub(r"\w+: \d+ s\x1b\[K\x1b\[\d+D|\x1b\[K", "", text.decode())
    assert screen_after(text.decode()) == written.split("\r\n") and "</domain>" in written
