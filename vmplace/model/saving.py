"""Guests that can be neither saved nor migrated, and what the operator is told of them."""

from collections.abc import Mapping, Sequence

from vmplace.host.model import Host
from vmplace.notice import Notice
from vmplace.phrases import name_list

# The usual causes, as messages word them.
INVARIANT_TSC = "the host's invariant TSC"
HOST_DEVICE = "a passed-through device"
XEN_CELLS = "NUMA cells under Xen"
CONFIDENTIAL = "confidential memory"
CURABLE = frozenset([INVARIANT_TSC, XEN_CELLS])  # the causes that `migratable` decides

MAKE_SAVABLE = (
    "To cure the invariant TSC or Xen's cells, apply the VM's spec again without `migratable: "
    "false`, or give its `domain:` entry `migratable: true` and no `placement`. Then restart it."
)
SHUT_DOWN_INSTEAD = (
    "set ON_SHUTDOWN=shutdown in /etc/default/libvirt-guests (/etc/sysconfig/ on RHEL and SUSE), "
    "or run `vmplace enforce --install`"
)
_FATES = {
    "suspend": "When this host shuts down, libvirt-guests kills a guest that it cannot save. To "
    "avoid that, ",
    "nothing": "libvirt-guests is not enabled, so guests are killed when this host shuts down. To "
    "avoid that, enable it and ",
    None: "At a host's shutdown, libvirt-guests kills such a guest by default, except on Debian "
    "and Ubuntu. To avoid that, ",
}


def shutdown_notices(
    host: Host, blockers: Mapping[str, Sequence[str]], told: Sequence[Notice] = ()
) -> list[Notice]:
    """One notice for all the VMs that have blockers, unless one of `told` names the same VMs."""
    names = [name for name, found in blockers.items() if found]
    known = any((t.code, t.subjects) == ("cannot-be-saved", tuple(names)) for t in told)
    if not names or host.on_shutdown == "shutdown" or host.enforced or known:
        return []
    causes = dict.fromkeys(cause for found in blockers.values() for cause in found)
    curable = causes.keys() <= CURABLE
    cure = ", or give such a VM `migratable: true`"
    text = (
        f"{name_list(names)} can be neither saved nor migrated, having {' or '.join(causes)}. "
        f"{_FATES[host.on_shutdown]}{SHUT_DOWN_INSTEAD}{cure if curable else ''}"
    )
    return [Notice("cannot-be-saved", text, *names)]
