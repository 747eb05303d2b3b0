"""What a command said, for tests to check by code and not by wording.

assert Code("on-hold", "db") in vmplace("apply", ..., status=2).stderr
assert Code("rule-lifted", "db") in plan.notices
with raising(Code("not-on-host", "node 9")): ...
"""

import functools
import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

import vmplace
from vmplace.cli import main as entry
from vmplace.errors import VmplaceError
from vmplace.notice import Notice


class Code:
    """Equals each notice or error that has this code, and that names each of the `values`.

    A value is one of its subjects, or a name, a number or an option in its text or its hint.
    """

    def __init__(self, code, *values):
        assert code in _words_of_the_source(), f"vmplace has no code {code}"
        self.code, self.values = code, tuple(map(str, values))

    def __eq__(self, other):
        said = other.as_notice() if isinstance(other, VmplaceError) else other
        if not isinstance(said, Notice) or said.code != self.code:
            return False
        return all(value in said.subjects or _names(said, value) for value in self.values)

    def __repr__(self):
        return f"Code{(self.code, *self.values)!r}"


def _names(text, value):
    return re.search(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", text)


@functools.cache
def _words_of_the_source():
    """All codes and more. Without this, a misspelt code would be found absent from any output."""
    source = "".join(path.read_text() for path in Path(vmplace.__file__).parent.rglob("*.py"))
    errors = re.findall(r"^class (\w+)Error\(", source, re.M)
    codes = {"-".join(re.findall("[A-Z][a-z]*", name)).lower() for name in errors}
    return codes.union(re.findall(r'"([a-z0-9-]+)"', source))


@contextmanager
def raising(expected):
    """Like `pytest.raises`, for an error that equals a `Code`.

    Where a test is about the details in a message, `expected` may be a pattern instead.
    """
    pattern = expected if isinstance(expected, str) else None
    with pytest.raises(VmplaceError, match=pattern) as caught:
        yield caught
    assert pattern or caught.value == expected, f"{caught.value.code}: {caught.value.as_notice()}"


class Said(str):
    """A command's standard error. It contains a `Code` if it has such a notice or error."""

    notices = ()

    @classmethod
    def of(cls, notices, text=None):
        """These notices. Unless the text is given, it has a line for each."""
        said = cls("\n".join(notices) if text is None else text)
        said.notices = notices
        return said

    def __contains__(self, item):
        return item in self.notices if isinstance(item, Code) else super().__contains__(item)


@dataclass
class Run:
    """A command that has ended."""

    exit_code: int
    stdout: str
    stderr: Said
    output: str


def run_command(arguments, input=None):
    """Run the command line in this process. A traceback fails the test."""
    made, failures, new, fail = [], [], Notice.__new__, entry._fail

    def noted(cls, *parts):
        made.append(notice := new(cls, *parts))
        return notice

    def failing(error):
        failures.append(error.as_notice())
        fail(error)

    with mock.patch.object(Notice, "__new__", noted), mock.patch.object(entry, "_fail", failing):
        done = CliRunner().invoke(entry.main, [*map(str, arguments)], input, catch_exceptions=False)
    shown = [notice for notice in dict.fromkeys(made) if notice in done.stderr]
    said = Said.of([*failures, *shown], done.stderr)
    return Run(done.exit_code, done.stdout, said, done.output)
