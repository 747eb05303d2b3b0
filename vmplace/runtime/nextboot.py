"""What a host's files say of its next boot: the kernel's arguments, and who sets the pools."""

import re
from collections.abc import Iterator

from vmplace.host import hook
from vmplace.host.model import Pages
from vmplace.host.tree import Dump

_GRUB = ("boot/grub", "boot/grub2")
_HOOKS = ("etc/libvirt/hooks",)
_BOOT_SCRIPTS = (
    "etc/sysctl.conf",
    "etc/sysctl.d",
    "etc/sysfs.conf",
    "etc/sysfs.d",
    "etc/tmpfiles.d",
    "etc/rc.local",
    "etc/systemd/system",
    "etc/tuned",
    "etc/dpdk",
    "etc/vmplace",
)
# What to keep of an archive.
ARCHIVED = (
    r"boot/(?:loader/entries/|grub2?/grub(?:\.cfg|env)$)",
    *map(re.escape, (*_HOOKS, *_BOOT_SCRIPTS)),
)
_MAX_DEPTH = 5  # hooks are often sorted into qemu.d/NAME/prepare/begin/

# "hugetlb" finds scripts such as hugetlb-reserve-pages. A hugetlbfs mount makes no pages, and
# neither do settings such as vm.hugetlb_shm_group.
_SETS_POOLS = re.compile(
    r"^[^#;\n]*(nr_hugepages|allocpages|hugeadm|hugetlb(?!fs|_)|vmplace/pools\.sh|^NR_\w+_PAGES)",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")

# The files of `vmplace host-config`. See templates/host/pools.sh.j2.
_OWN_HEADING = re.compile(r"^# From vmplace host-config", re.MULTILINE)
_OWN_SCRIPT = "etc/vmplace/pools.sh"
_OWN_UNIT = "vmplace-pools.service"
_OWN_ROW = re.compile(
    r'^\s*"\$1" +([0-9]{1,9}) +([1-9][0-9]{0,11}) +([0-9]{1,12})\s*$', re.MULTILINE
)


def next_cmdline(dump: Dump, kernel: str) -> str | None:
    """The running kernel's entry in the boot loader's own files, or else their first entry.

    These are read instead of /etc/default/grub, as an edit there does nothing until they are made.
    None means that they cannot be read, or that the entry uses a variable that cannot.
    """
    entries = [f"boot/loader/entries/{name}" for name in dump.names("boot/loader/entries")]
    texts = [dump.text(path) or "" for path in reversed(entries)]
    found = [(text, " ".join(re.findall(r"(?m)^options\s+(.*)", text))) for text in texts]
    menu = "\n".join(dump.text(f"{folder}/grub.cfg") or "" for folder in _GRUB)
    found += re.findall(r"(?m)^[ \t]*linux(?:efi|16)?[ \t]+(\S+)[ \t]+(.*)", menu)
    found = [(entry, line) for entry, line in found if line]
    if not found:
        return None
    line = next((line for entry, line in found if kernel in entry), found[0][1])
    # TuneD keeps its arguments in a variable: in grub.cfg on Debian, and in grubenv on RHEL.
    variables = dict(re.findall(r'(?m)^[ \t]*set (\w+)="?([^"\n]*)', menu))
    saved = [text for folder in _GRUB if (text := dump.text(f"{folder}/grubenv")) is not None]
    variables |= re.findall(r"(?m)^(\w+)=(.+)", "\n".join(saved))
    if not saved and set(_VARIABLE.findall(line)) - variables.keys():
        return None
    return _VARIABLE.sub(lambda match: variables.get(match[1], ""), line)


def own_pools(dump: Dump) -> tuple[Pages, ...]:
    """The pools that host-config's unit will set, empty ones too, if the unit is enabled."""
    units = "etc/systemd/system"
    enabled = _OWN_UNIT in dump.names(f"{units}/sysinit.target.wants")
    if not enabled or not dump.text(f"{units}/{_OWN_UNIT}"):  # a masked unit reads as empty
        return ()
    rows = _OWN_ROW.findall(dump.text(_OWN_SCRIPT) or "")
    return tuple(Pages(*map(int, row)) for row in rows)


def pool_script(dump: Dump) -> str | None:
    """A file that sets pools during boot, in a way that vmplace cannot follow."""
    return next(_pool_setters(dump, _BOOT_SCRIPTS), None)


def pool_hook(dump: Dump) -> str | None:
    """A libvirt hook that sets pools when a guest starts."""
    return next(_pool_setters(dump, _HOOKS), None)


def _pool_setters(dump: Dump, paths: tuple[str, ...], depth: int = 0) -> Iterator[str]:
    for path in paths:
        text = dump.text(path) or ""
        # host-config's script and its unit match once each. A second match is someone's addition.
        own = path.endswith((_OWN_SCRIPT, _OWN_UNIT)) and _OWN_HEADING.search(text)
        if path == hook.QEMU_HOOK and dump.text(hook.PAGES):
            continue  # `Host.hooked` has what it does
        if len(_SETS_POOLS.findall(text)) > (1 if own else 0):
            yield f"/{path}"
        elif depth < _MAX_DEPTH and not dump.link(path):
            below = tuple(f"{path}/{name}" for name in dump.names(path))
            yield from _pool_setters(dump, below, depth + 1)
