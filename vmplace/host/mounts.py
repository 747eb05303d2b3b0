"""What /proc/mounts says of huge pages and cgroups."""

import re
from collections.abc import Iterator

_UNIT_KIB = {"K": 1, "M": 2**10, "G": 2**20}


def mounted_page_sizes(mounts: str | None) -> tuple[int, ...] | None:
    """The page sizes of the hugetlbfs mounts. None if one is unknown, as before Linux 4.13."""
    if not mounts:
        return None
    sizes = set()
    for options in _options(mounts, "hugetlbfs"):
        size = re.search(r"\bpagesize=([0-9]{1,6})([KMG])\b", options)
        if size is None:
            return None
        sizes.add(int(size[1]) * _UNIT_KIB[size[2]])
    return tuple(sorted(sizes))


def cgroup_version(mounts: str | None) -> int | None:
    """The version that has the CPU controller. A hybrid host mounts both, and that is 1."""
    if any("cpu" in options.split(",") for options in _options(mounts or "", "cgroup")):
        return 1
    return 2 if list(_options(mounts or "", "cgroup2")) else None


def _options(mounts: str, file_system: str) -> Iterator[str]:
    for fields in map(str.split, mounts.splitlines()):
        if len(fields) > 3 and fields[2] == file_system:
            yield fields[3]
