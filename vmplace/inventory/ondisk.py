"""The system libvirt's domains, read from the daemon's own files.

`enforce` runs before the daemon at boot, and whenever the daemon is busy with a guest. So it must
neither wait for the daemon, nor wake it up.
"""

from collections.abc import Iterator

from vmplace.domain.edit import remove
from vmplace.domain.read import read_domain
from vmplace.errors import InputError, MalformedError, VmplaceError
from vmplace.host.cgroups import RUNNING
from vmplace.host.model import Host
from vmplace.host.tree import Dump
from vmplace.hypervisor.hostrecord import record_on_disk
from vmplace.inventory.policy import find_policy
from vmplace.inventory.state import state_of
from vmplace.model.domain import Domain
from vmplace.model.policy import HostPolicy
from vmplace.model.state import ExistingDomain, HostState
from vmplace.notice import Notice
from vmplace.xmlparse import parse_xml

_DEFINED = "etc/libvirt/qemu"
_SAVED = "var/lib/libvirt/qemu/save"


def state_on_disk(dump: Dump, host: Host) -> tuple[HostState, list[Notice]]:
    """The host's state, and a notice of each file that had to be passed over.

    One bad file must not leave the other guests without their huge pages at a boot.
    """
    unread: list[Notice] = []
    stored, live = (dict(_domains(dump, folder, unread)) for folder in (_DEFINED, RUNNING))
    autostart, saved = set(dump.names(f"{_DEFINED}/autostart")), set(dump.names(_SAVED))
    domains = [
        ExistingDomain(
            name,
            domain,
            live.get(name),
            persistent=name in stored,
            autostart=f"{name}.xml" in autostart,
            managed_save=f"{name}.save" in saved,
            on_hold=domain.on_hold,
        )
        for name, domain in sorted((live | stored).items())
    ]
    recorded = HostPolicy(remembered=True)
    try:
        recorded = HostPolicy(remembered=True, on_host=record_on_disk(dump).policies)
        policy = find_policy(None, None, this_machine=True) or recorded
        return state_of(host, domains, policy), unread
    except VmplaceError as error:
        return state_of(host, domains, recorded), [*unread, error.as_notice()]


def _domains(dump: Dump, folder: str, unread: list[Notice]) -> Iterator[tuple[str, Domain]]:
    for file in dump.names(folder):
        if file.endswith(".xml") and (data := dump.tree.read(f"{folder}/{file}")):
            try:
                domain = _domain(data, f"/{folder}/{file}", unread)
                yield domain.name, domain
            except InputError as error:
                unread.append(error.as_notice())


def _domain(data: bytes, source: str, unread: list[Notice]) -> Domain:
    """A definition, or the live one in a status file. With bad metadata, its pins still count."""
    root = parse_xml(data, source)
    element = root if root.tag == "domain" else root.find("domain")
    if element is None:
        raise MalformedError(f"{source} holds no domain", "move it out of libvirt's folder")
    try:
        return read_domain(element, source)
    except InputError as error:
        remove(element.findall("metadata"))
        domain = read_domain(element, source)
        unread.append(error.as_notice())
        return domain
