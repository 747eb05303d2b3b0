"""What the libvirt hook from `vmplace host-config --hook` says that it does for each guest."""

import re
import shlex
from contextlib import suppress

from vmplace.host.model import Pages
from vmplace.host.tree import Dump

PATH = "etc/libvirt/hooks/qemu.d/50-vmplace"
ARCHIVED = (re.escape(PATH) + "$",)
# A row of templates/host/qemu-hook.sh.j2: a guest's name, and NODE:KIB:COUNT for each pool.
_ROW = re.compile(r"^    (.+)\) cpus='[0-9 ]*' pages='([0-9: ]*)' ;;$", re.MULTILINE)
_POOL = re.compile(r"([0-9]{1,9}):([1-9][0-9]{0,11}):([0-9]{1,12})")


def read_hooked(dump: Dump) -> dict[str, tuple[Pages, ...]]:
    """The huge pages that the installed hook makes, by the name of each guest."""
    hooked = {}
    for name, pools in _ROW.findall(dump.text(PATH) or ""):
        with suppress(ValueError):  # someone has broken its quotes
            pages = (Pages(*map(int, pool)) for pool in _POOL.findall(pools))
            hooked["".join(shlex.split(name))] = tuple(pages)
    return hooked
