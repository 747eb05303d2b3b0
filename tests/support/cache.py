"""What tests fetch or build once, and keep between runs."""

import fcntl
import os
import shutil
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vmplace-tests"


def cached(name, fill):
    """The cache's folder of this name. If it is missing, `fill(empty folder)` makes its content.

    The folder gets its name only when it is whole, and two runs at once fill it only once.
    """
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name).exists():
            for interrupted in CACHE.glob(f"{name}.part*"):
                shutil.rmtree(interrupted, ignore_errors=True)
            part = Path(tempfile.mkdtemp(prefix=f"{name}.part", dir=CACHE))
            fill(part)
            part.chmod(0o755)
            part.rename(CACHE / name)
    return CACHE / name
