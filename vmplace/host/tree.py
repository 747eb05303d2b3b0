"""Read-only trees of small text files, and finding a copy of /sys in one."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

from vmplace.errors import WrongFormatError

MAX_TEXT_BYTES = 32 * 2**20  # /proc/cpuinfo takes about 2 KiB for each CPU
_CPUS = "devices/system/cpu"
_MAX_LEADING_FOLDERS = 3
_MAX_SEARCHED = 500  # folders at each depth


class Tree(Protocol):
    """Files by relative path. Symbolic links are followed."""

    def read(self, path: str) -> bytes | None:
        """A file's content, or None if there is no such file."""

    def names(self, path: str) -> list[str]:
        """What a folder holds; nothing if there is no such folder."""

    def link(self, path: str) -> str:
        """What a symbolic link holds; blank if there is no such link."""


@dataclass(frozen=True)
class Folder:
    """A tree on disk."""

    root: Path

    def read(self, path: str) -> bytes | None:
        """A file's content. sysfs refuses to read attributes that do not apply: those are None."""
        try:
            # Without O_NONBLOCK, a named pipe in a copied tree would hang the read.
            descriptor = os.open(f"{self.root}/{path}", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            data = b""
            while len(data) < MAX_TEXT_BYTES and (block := os.read(descriptor, 2**16)):
                data += block
            return data
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def names(self, path: str) -> list[str]:
        """What a folder holds."""
        try:
            return os.listdir(f"{self.root}/{path}")  # noqa: PTH208 (pathlib triples the time)
        except OSError:
            return []

    def link(self, path: str) -> str:
        """What a symbolic link holds."""
        try:
            return str((self.root / path).readlink())
        except OSError:
            return ""


@dataclass(frozen=True)
class Dump:
    """A machine's files by their paths on that machine, such as `sys/devices/system/cpu/online`."""

    tree: Tree
    prefix: str = ""  # the leading folders, ending in a slash
    sys_only: bool = False  # the prefix leads to the content of /sys, and nothing is beside it

    def text(self, path: str) -> str | None:
        """A file's text, without the NULs that pad some copies of sysfs files."""
        data = self.tree.read(self._locate(path))
        return None if data is None else data.decode(errors="replace").strip("\0 \t\r\n")

    def number(self, path: str) -> int | None:
        """The number in a file. The kernel writes -1 or `<unknown>` where it has none."""
        text = self.text(path) or ""
        return int(text) if text.isdecimal() and len(text) < 20 else None

    def names(self, path: str) -> list[str]:
        """What a folder holds, sorted."""
        return sorted(self.tree.names(self._locate(path)))

    def link(self, path: str) -> str:
        """What a symbolic link holds."""
        return self.tree.link(self._locate(path))

    def numbered(self, path: str, stem: str) -> list[int]:
        """The numbers in a folder's entries such as `cpu0` and `cpu12`, ascending."""
        ends = (name[len(stem) :] for name in self.names(path) if name.startswith(stem))
        return sorted(int(end) for end in ends if end.isdecimal() and len(end) < 10)

    def _locate(self, path: str) -> str:
        return self.prefix + (path.removeprefix("sys/") if self.sys_only else path)


def find_dump(tree: Tree, source: str) -> Dump:
    """The one machine in a tree: a root folder or /sys itself, perhaps under leading folders."""
    prefixes = [""]
    for _ in range(_MAX_LEADING_FOLDERS + 1):
        found = [Dump(tree, p) for p in prefixes if tree.names(f"{p}sys/{_CPUS}")] or [
            Dump(tree, p, sys_only=True) for p in prefixes if tree.names(p + _CPUS)
        ]
        if len(found) > 1:
            raise WrongFormatError(
                f"{source} holds several hosts: {found[0].prefix} and {found[1].prefix}",
                "name a folder or an archive that holds just one",
            )
        if found:
            return found[0]
        below = (f"{p}{name}/" for p in prefixes for name in sorted(tree.names(p)))
        prefixes = list(islice(below, _MAX_SEARCHED))
    raise WrongFormatError(
        f"{source} does not hold sys/{_CPUS}",
        "use a copy of /sys, such as `hwloc-gather-topology` or `sos report` makes",
    )
