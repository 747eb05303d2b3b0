"""Reading users' files within a size limit, and writing files whole or not at all."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from vmplace.errors import (
    FileSystemError,
    MalformedError,
    PastLimitError,
    SystemFailureError,
    UnreadableError,
)
from vmplace.limits import MAX_FILE_BYTES
from vmplace.units import format_size

_WRITERS = 8  # for many files: a file system flushes those that wait at the same time in one go


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The content of a file or pipe that the user named."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise UnreadableError(
            f"cannot read {path}: {error.strerror}", "check the path and its permissions"
        ) from error
    if len(data) > limit:
        raise PastLimitError(
            f"{path} is larger than the limit of {format_size(limit // 1024)}",
            "check that it is the file you meant",
        )
    return data


def decode(data: bytes, source: str) -> str:
    """UTF-8 bytes, with or without a byte-order mark, as text."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MalformedError(
            f"{source} is not UTF-8 text (byte {error.start})", "save it as UTF-8"
        ) from error


def write_files(files: Mapping[Path, str], private: Collection[Path] = ()) -> None:
    """Write every file to disk, then rename each into place, so that a full disk changes none.

    Folders are made as needed, links are followed, and a pipe or device is written to as it is.
    A file keeps its mode; those in `private` get 0600.
    """
    staged: dict[Path, Path] = {}
    jobs: list[tuple[Path, Path, str, int]] = []
    path = Path()
    try:
        for path, text in files.items():
            if path.exists() and not path.is_file():
                path.write_text(text, encoding="utf-8")
                continue
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
            part = target.with_name(f".vmplace-{os.urandom(8).hex()}.part")
            staged[part] = target
            jobs.append((path, part, text, 0o600 if path in private else mode))
        _write_all(jobs)
        for part, path in staged.items():
            part.replace(path)
        for path in {target.parent for target in staged.values()}:
            sync_folder(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        for part in staged:
            part.unlink(missing_ok=True)


def _cannot_write(path: Path, error: OSError) -> SystemFailureError:
    return FileSystemError(
        f"cannot write {path}: {error.strerror}", "check the folder's permissions and free space"
    )


def _write_all(jobs: Sequence[tuple[Path, Path, str, int]]) -> None:
    """Each job has a file's path, where it is staged, its text and its mode."""

    def write(some: Sequence[tuple[Path, Path, str, int]]) -> None:
        for path, part, text, mode in some:
            try:
                _write_synced(part, text, mode)
            except OSError as error:
                raise _cannot_write(path, error) from error

    if len(jobs) < 8 * _WRITERS:
        write(jobs)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, (jobs[first::_WRITERS] for first in range(_WRITERS))))


def _write_synced(path: Path, text: str, mode: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(descriptor)


def sync_folder(path: Path) -> None:
    """Make the renames in a folder outlast a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
