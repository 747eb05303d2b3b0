"""Giving a new UEFI domain a file of firmware variables that no earlier domain has used.

libvirt names that file after the domain, and reuses one that exists. vmplace deletes no file, so
a name that is made again would inherit the keys and boot entries of the domain that had it.
"""

import copy
import re

from lxml import etree

from vmplace.domain.edit import add, ensure, remove
from vmplace.domain.firmware import lacks_variables_file, set_variables_file
from vmplace.hypervisor.connection import Connection, libvirt
from vmplace.xmlparse import Element


def choose_nvram(connection: Connection, root: Element) -> None:
    """Name the file after the UUID too, in the folder and format that libvirt would choose.

    A preview gets no path, as libvirt answers only on a writable connection. Nothing is changed.
    """
    if connection.readonly or not lacks_variables_file(root):
        return
    trial = _trial_domain(root)
    path = _default_path(connection, trial)
    if path is None:  # the firmware is not installed yet, so ask with any loader
        system = ensure(trial, "os")
        system.attrib.clear()
        remove([child for child in system if child.tag != "type"])
        add(system, "loader", "/dev/null", readonly="yes", type="pflash")
        path = _default_path(connection, trial)
    if path is not None:
        folder, _, file = path.rpartition("/")
        set_variables_file(root, f"{folder}/{root.findtext('name')}_{file}")


def _trial_domain(root: Element) -> Element:
    """A domain that gets the same firmware, and whose name is the UUID."""
    trial = etree.Element("domain", type=root.get("type", "kvm"))
    add(trial, "name", root.findtext("uuid"))
    add(trial, "memory", 1, unit="GiB")
    for path in ("os", "features/acpi", "features/smm", "devices/emulator"):
        parent = path.rpartition("/")[0]
        for element in root.iterfind(path):
            (ensure(trial, parent) if parent else trial).append(copy.deepcopy(element))
    return trial


def _default_path(connection: Connection, trial: Element) -> str | None:
    """No call gives the path, but QEMU's command line has it."""
    try:
        command = connection.raw.domainXMLToNative("qemu-argv", etree.tostring(trial).decode())
    except libvirt().libvirtError:
        return None
    found = re.search(rf'"(/[^"]*/{trial.findtext("name")}(_VARS\.\w+|\.json))"', command)
    return found[1] if found else None
