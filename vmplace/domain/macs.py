"""Keeping a VM from getting a MAC address that another domain has."""

from collections.abc import Mapping

from vmplace.domain.record import read_intent
from vmplace.errors import InUseError
from vmplace.model.plan import PlannedVm
from vmplace.notice import Notice
from vmplace.xmlparse import Element


def check_macs(vm: PlannedVm, definitions: Mapping[str, Element]) -> list[Notice]:
    """Refuse a new clash that no `share_devices` allows, and return notices of the others.

    libvirt accepts the clash, and on one network each guest then takes the other's traffic.
    """
    notices = []
    for mac in filter(None, (options.mac for options in vm.request.devices.network_options)):
        users = [name for name, root in definitions.items() if mac in _macs(root)]
        for name in (name for name in users if name != vm.name):
            text = f'"{vm.name}" gets the mac {mac}, which "{name}" has too'
            clash = Notice("shared-mac", text, vm.name, name)
            both = (vm.request.constraints, read_intent(definitions[name])[0])
            if vm.name not in users and not any(one.share_devices for one in both):
                raise InUseError(
                    clash,
                    "give it another, or leave mac out; if the two are never on one network at "
                    "once, give it share_devices: true",
                ).about(vm.name, name)
            notices.append(clash)
    return notices


def _macs(root: Element) -> set[str]:
    return {mac.get("address", "").lower() for mac in root.iterfind("devices/interface/mac")}
