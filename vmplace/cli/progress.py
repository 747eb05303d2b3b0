"""On a terminal, a command that has been silent for a second says what it does, and for how long.

That text stands after the cursor, which does not move. It is wiped before anything else is written.
"""

import os
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_SECONDS_BETWEEN = 1
_WIPE = "\x1b[K"  # from the cursor to the end of its line


class _Counter:
    """The state of the process's one line of progress."""

    def __init__(self) -> None:
        self.doing = "working"
        self.lock = threading.RLock()  # held for every write
        self.shown_on: TextIO | None = None  # the terminal, while the text is on it
        self.has_written = False  # the command has, since the last tick
        self.line_is_open = False  # the command has left a question or a bar on the cursor's line

    def tick(self, terminal: TextIO, seconds: float) -> None:
        with self.lock, suppress(OSError, termios.error):
            if not (self.has_written or self.line_is_open) and _is_free(terminal):
                text = f"{self.doing}: {seconds:.0f} s"
                self.shown_on = terminal
                print(f"{text}{_WIPE}\x1b[{len(text)}D", end="", file=terminal, flush=True)
            self.has_written = False

    def wipe(self) -> None:
        terminal, self.shown_on = self.shown_on, None
        if terminal:
            with suppress(OSError):
                print(_WIPE, end="", file=terminal, flush=True)


_COUNTER = _Counter()


class _Watched:
    """A stream whose writes first wipe the line of progress."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._on_terminal = stream, stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with _COUNTER.lock:
            _COUNTER.wipe()
            written = self._stream.write(text)
            if text and self._on_terminal:
                _COUNTER.has_written, _COUNTER.line_is_open = True, not text.endswith("\n")
            return written


def _is_free(terminal: TextIO) -> bool:
    """False while ssh asks for a password, a pager has the terminal, or in a background job."""
    if not termios.tcgetattr(terminal)[3] & termios.ECHO:
        return False
    with suppress(OSError):  # only the process's own terminal has a foreground
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return True


@contextmanager
def counting_seconds() -> Iterator[None]:
    """Show the progress of all that runs in the block."""
    terminal = sys.stderr
    if not (sys.stdout and terminal and terminal.isatty()) or os.environ.get("TERM") == "dumb":
        yield
        return
    done, started = threading.Event(), time.monotonic()

    def count() -> None:
        while not done.wait(_SECONDS_BETWEEN):
            _COUNTER.tick(terminal, time.monotonic() - started)

    thread = threading.Thread(target=count, name="progress", daemon=True)
    thread.start()
    streams: list[Any] = [_Watched(sys.stdout), _Watched(terminal)]
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    finally:
        done.set()
        thread.join()
        _COUNTER.wipe()


@contextmanager
def working(what: str) -> Iterator[None]:
    """Name the work of the block in the line of progress."""
    before, _COUNTER.doing = _COUNTER.doing, what
    try:
        yield
    finally:
        _COUNTER.doing = before


def note_answer() -> None:
    """The user has answered a question, which ended its line."""
    _COUNTER.line_is_open = False
