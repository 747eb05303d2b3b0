"""What a host does with its running guests when it shuts down."""

import re

from vmplace.host.model import OnShutdown
from vmplace.host.tree import Dump

# The script has the default, which is "suspend" upstream and "shutdown" on Debian and Ubuntu.
_SCRIPTS = tuple(
    f"usr/{folder}/libvirt-guests.sh" for folder in ("libexec", "lib/libvirt", "lib64/libvirt")
)
_SETTINGS = tuple(f"etc/{folder}/libvirt-guests" for folder in ("default", "sysconfig", "conf.d"))
_WANTED_UNITS = "etc/systemd/system/multi-user.target.wants"
_QEMU_CONF = "etc/libvirt/qemu.conf"
ARCHIVED = tuple(re.escape(path) + "$" for path in (*_SCRIPTS, *_SETTINGS, _QEMU_CONF))

_SETTING = re.compile(r"""^[ \t]*(?:export[ \t]+)?ON_SHUTDOWN=["']?([^"'\s;]*)""", re.MULTILINE)
_DAEMON_SHUTS_DOWN = re.compile(r'^[ \t]*auto_shutdown_try_shutdown\s*=\s*"(?!none)', re.MULTILINE)


def starts_at_boot(dump: Dump, unit: str) -> bool:
    """Whether a systemd service is known to be enabled."""
    return unit in dump.names(_WANTED_UNITS)


def read_on_shutdown(dump: Dump) -> OnShutdown | None:
    """From the files of libvirt-guests. None if they do not say."""
    texts = (dump.text(path) or "" for path in (*_SCRIPTS, *_SETTINGS))
    values = _SETTING.findall("\n".join(texts))
    if not values:
        return None
    enabled = dump.names(_WANTED_UNITS)  # empty without systemd, or in a partial copy
    started = "invocation:libvirt-guests.service" in dump.names("run/systemd/units")
    if enabled and "libvirt-guests.service" not in enabled and not started:
        # Newer daemons can do this job themselves, and shut down a guest that they fail to save.
        return "shutdown" if _DAEMON_SHUTS_DOWN.search(dump.text(_QEMU_CONF) or "") else "nothing"
    return "shutdown" if values[-1] == "shutdown" else "suspend"  # as the script reads it
