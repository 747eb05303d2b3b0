"""The sys/ and proc/ files of a tar archive, read into memory in one pass and never unpacked."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeAlias, cast

from vmplace.errors import InputError, MalformedError, PastLimitError
from vmplace.host import hook, poolsunit, realtime, shutdown, sysfspci
from vmplace.host.tree import MAX_TEXT_BYTES
from vmplace.units import format_size

MAX_MEMBERS = 1_000_000  # a whole sysfs has about a hundred for each CPU
MAX_UNPACKED_BYTES = 8 * 2**30  # a sos report is mostly logs, which are passed over
MAX_KEPT_BYTES = 256 * 2**20
MAX_DEPTH = 64
_MAX_LINKS = 40  # as the kernel

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    RecursionError,
)
_WANTED = (
    r"devices/system/(?:cpu|node)/(?!.*/(?:cpuidle|power|hotplug|thermal_throttle)/)"
    r"|devices/cpu_\w+/cpus$|kernel/mm/hugepages/|hypervisor/type$"
    r"|proc/(?:cpuinfo|meminfo|cmdline|version|mounts|hwloc-nofile-info|sys/kernel/\w+)$"
)
_SETTINGS = (
    *hook.ARCHIVED,
    *poolsunit.ARCHIVED,
    *shutdown.ARCHIVED,
    *realtime.ARCHIVED,
    *sysfspci.ARCHIVED,
)

# A folder, a file's content, or a symbolic link's target.
_Entry: TypeAlias = "dict[str, _Entry] | bytes | str"


class Archive:
    """A tree in memory. Links resolve inside it, whatever they point to."""

    def __init__(
        self, stream: IO[bytes], head: bytes, source: str, also: Sequence[str] = ()
    ) -> None:
        """Read an archive that begins with `head`. `also` has patterns of more files to keep."""
        self._wanted = re.compile(f"(?:^|/)(?:{'|'.join([_WANTED, *_SETTINGS, *also])})")
        self._root: dict[str, _Entry] = {}
        self._folders: dict[str, _Entry | None] = {}
        decompress = next((f for m, f in _DECOMPRESSORS.items() if head.startswith(m)), None)
        try:
            self._load(_Bounded(decompress(stream) if decompress else stream, source))
        except _DAMAGE as error:
            raise MalformedError(
                f"{source} is not a complete tar archive: {error}",
                "copy it again; if it is one compressed file, decompress it first",
            ) from error

    def read(self, path: str) -> bytes | None:
        """A file's content."""
        entry = self._entry(path)
        entry = self._find(path) if isinstance(entry, str) else entry
        return entry if isinstance(entry, bytes) else None

    def names(self, path: str) -> list[str]:
        """What a folder holds."""
        entry = self._find(path)
        return list(entry) if isinstance(entry, dict) else []

    def link(self, path: str) -> str:
        """What a symbolic link holds."""
        entry = self._entry(path)
        return entry if isinstance(entry, str) else ""

    def _load(self, stream: "_Bounded") -> None:
        kept = 0
        with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as tar:
            for count, member in enumerate(iter(tar.next, None), 1):
                cast(Any, tar).members.clear()  # tarfile would hold on to every header
                entry = self._content(member, stream)
                kept += len(member.name) + len(entry)
                if count > MAX_MEMBERS:
                    raise stream.refusal(f"{MAX_MEMBERS} members")
                if kept > MAX_KEPT_BYTES:
                    raise stream.refusal(f"{format_size(MAX_KEPT_BYTES // 1024)} of system files")
                if member.name.count("/") > MAX_DEPTH:
                    raise stream.refusal(f"{MAX_DEPTH} levels of folders")
                self._add(member.name, entry)
        stream.finish()

    def _content(self, member: tarfile.TarInfo, stream: "_Bounded") -> _Entry:
        if member.issym():
            return member.linkname
        if member.islnk():
            original = self._find(member.linkname)
            return original if isinstance(original, bytes) else {}
        if member.isreg() and not member.issparse() and self._wanted.search(member.name):
            return stream.read(member.size).rstrip(b"\0")
        return {}  # a folder, or a file of which only the name matters

    def _add(self, path: str, entry: _Entry) -> None:
        *parents, name = [part for part in path.split("/") if part not in ("", ".")] or [""]
        folder: _Entry = self._root
        for part in parents:
            if isinstance(folder, dict):
                folder = folder.setdefault(part, {})
        if name and isinstance(folder, dict) and not (entry == {} and name in folder):
            folder[name] = entry

    def _entry(self, path: str) -> "_Entry | None":
        """What is at a path, without following a link at its end."""
        parent, _, name = path.rpartition("/")
        if parent not in self._folders:
            self._folders[parent] = self._find(parent)
        folder = self._folders[parent]
        return folder.get(name) if isinstance(folder, dict) else None

    def _find(self, path: str) -> "_Entry | None":
        trail: list[_Entry] = [self._root]
        pending = path.split("/")[::-1]
        links = 0
        while pending:
            part, here = pending.pop(), trail[-1]
            if part == ".." and len(trail) > 1:
                trail.pop()
            elif part not in ("", ".", ".."):
                entry = here.get(part) if isinstance(here, dict) else None
                if entry is None or links > _MAX_LINKS:
                    return None
                if isinstance(entry, str):
                    links += 1
                    trail = _up_to_root(trail) if entry.startswith("/") else trail
                    pending += entry.split("/")[::-1]
                else:
                    trail.append(entry)
        return trail[-1]


def is_archive(head: bytes) -> bool:
    """Whether a file's first 512 bytes are those of a tar archive, or of anything compressed."""
    return head.startswith(tuple(_DECOMPRESSORS)) or head[257:262] == b"ustar"


def _up_to_root(trail: list[_Entry]) -> list[_Entry]:
    """An absolute link starts at the copied machine's root, the first folder that holds `sys`."""
    roots = (i for i, folder in enumerate(trail) if isinstance(folder, dict) and "sys" in folder)
    return trail[: next(roots, 0) + 1]


class _Bounded:
    """A forward-only stream that refuses too much data, and data that ends early.

    tarfile itself takes a cut or damaged header for the end of the archive, and reads an extended
    header of any size into memory.
    """

    def __init__(self, stream: io.BufferedIOBase | IO[bytes], source: str) -> None:
        self._stream = stream
        self._source = source
        self._position = 0
        self._last = b""

    def refusal(self, limit: str) -> InputError:
        return PastLimitError(
            f"{self._source} is past the limit of {limit}",
            "archive only sys/ and proc/, or run `vmplace probe -o host.json` on the host",
        )

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_TEXT_BYTES:
            raise self.refusal(f"{format_size(MAX_TEXT_BYTES // 1024)} for one system file")
        self._last = self._stream.read(size)
        if len(self._last) < size:
            raise EOFError("it ends early")
        self._position += size
        return self._last

    def seek(self, position: int) -> None:
        if position > MAX_UNPACKED_BYTES:
            raise self.refusal(f"{format_size(MAX_UNPACKED_BYTES // 1024)} unpacked")
        while self._position < position:
            self.read(min(position - self._position, 2**20))

    def finish(self) -> None:
        """Check the end marker, and read on through the padding to reach the checksum."""
        if any(self._last):
            raise tarfile.ReadError("a header is damaged")
        self._stream.read(2**20)
