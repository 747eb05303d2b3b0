"""Where a host's policy is found, apart from its domains: a file, and the host's own record."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.model.policy import HostPolicy

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Connection


def default_policy_file() -> Path:
    """Where this machine's policy is, if it has one."""
    return Path(os.environ.get("VMPLACE_CONFIG_DIR") or "/etc/vmplace") / "host.yaml"


def find_policy(
    path: Path | None, connection: "Connection | None", *, this_machine: bool
) -> HostPolicy | None:
    """The policy in `path`, or else in this machine's own file, and what the host itself records.

    Without a file the result is None or `remembered`, and `state_of` adds what the domains record.
    """
    from_file = _from_file(path, this_machine)
    if connection is None:
        return from_file
    from vmplace.hypervisor.hostrecord import read_record

    record = read_record(connection)
    if not (record.policies or record.drained):
        return from_file
    policy = from_file or HostPolicy(remembered=True)
    return replace(policy, on_host=record.policies, drained=bool(record.drained))


def _from_file(path: Path | None, this_machine: bool) -> HostPolicy | None:
    if path is None:
        path = default_policy_file()
        if not this_machine or _is_absent(path):
            return None
    from vmplace.spec.load import read_policy_file  # YAML is slow to import

    return read_policy_file(path)


def _is_absent(path: Path) -> bool:
    """Whether the file is known not to exist. One that cannot be read may still hold a policy."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False
