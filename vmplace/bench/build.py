"""Finding the harness, or compiling it from the sources in `c/`, once."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from vmplace.bench.runner import last_lines
from vmplace.errors import FileSystemError, MeasuringError

SOURCES = Path(__file__).parent / "c"
_PACKAGED = Path(__file__).with_name("harness")  # the .deb has one; a wheel or a checkout has not

# Without contraction, the kernels and the check that replays them round alike.
FLAGS = ("-O2", "-std=gnu11", "-Wall", "-Wextra", "-ffp-contract=off", "-static", "-pthread", "-s")

_HINT = (
    "install gcc and the static C library (libc6-dev, glibc-static or glibc-devel-static), or run "
    "`vmplace bench build -o FILE` on another machine and pass --harness FILE"
)


def find_harness(given: Path | None = None) -> Path:
    """The binary that the user gave, or the packaged one, or else one compiled on first use."""
    if given:
        return given.absolute()
    if _PACKAGED.exists():
        return _PACKAGED
    digest = hashlib.sha256(repr((_compiler(), FLAGS, platform.machine())).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    path = cache / "vmplace" / f"harness-{digest.hexdigest()[:16]}"
    # Under `sudo -E` the cache is a user's, and root must not run what that user left there.
    if not (os.access(path, os.X_OK) and path.lstat().st_uid == os.geteuid()):
        compile_harness(path)
    return path


def compile_harness(target: Path, sources: Path = SOURCES) -> None:
    """Build a static binary with `$CC`. It appears whole or not at all."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".vmplace-") as folder:
            built = Path(folder) / "harness"
            _run_compiler([*FLAGS, *map(str, sorted(sources.glob("*.c"))), "-o", str(built)])
            built.replace(target)
    except OSError as error:
        raise FileSystemError(
            f"cannot write {target}: {error.strerror}",
            "check the folder's permissions and free space; XDG_CACHE_HOME moves the cache",
        ) from error


def _compiler() -> str:
    return os.environ.get("CC", "").strip() or "cc"


def _run_compiler(arguments: list[str]) -> None:
    try:
        done = subprocess.run([*shlex.split(_compiler()), *arguments], capture_output=True)
    except (OSError, ValueError) as error:
        raise MeasuringError(f"cannot run the C compiler: {error}", _HINT) from error
    if done.returncode:
        raise MeasuringError(f"the harness did not compile{last_lines(done.stderr)}", _HINT)
