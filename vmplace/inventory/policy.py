"""The file that holds a host's policy."""

import os
from pathlib import Path

from vmplace.model.policy import HostPolicy


def default_policy_file() -> Path:
    """Where this machine's policy is, if it has one."""
    return Path(os.environ.get("VMPLACE_CONFIG_DIR") or "/etc/vmplace") / "host.yaml"


def find_policy(path: Path | None, *, this_machine: bool) -> HostPolicy | None:
    """The policy in `path`, or else in this machine's own file. None leaves it to the domains."""
    if path is None:
        path = default_policy_file()
        if not this_machine or _is_absent(path):
            return None
    from vmplace.spec.load import read_policy_file  # YAML is slow to import

    return read_policy_file(path)


def _is_absent(path: Path) -> bool:
    """A file that may be there but cannot be read must not pass for no policy."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False
