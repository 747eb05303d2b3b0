"""Finding the controllers of a VM's disks, for I/O threads that have cores of their own."""

from collections.abc import Mapping
from dataclasses import replace

from vmplace.domain.disks import writable_disks
from vmplace.domain.names import with_name
from vmplace.host.model import Host
from vmplace.host.storage import controllers_of
from vmplace.model.request import Spec, VmRequest
from vmplace.xmlparse import Element


def with_controllers(
    spec: Spec, originals: Mapping[str, Element], host: Host, *, local: bool
) -> Spec:
    """The spec, with the controller of each disk of each entry and of its domain or base."""
    vms = (_located(vm, originals.get(vm.domain or vm.base or ""), host, local) for vm in spec.vms)
    return replace(spec, vms=tuple(vms))


def _located(vm: VmRequest, root: Element | None, host: Host, local: bool) -> VmRequest:
    if not vm.dedicated_iothreads or vm.iothread_near:
        return vm
    paths = [disk.path for disk in vm.devices.disk_devices if not disk.cdrom]
    paths += writable_disks(root) if root is not None else ()
    first = vm.names(vm.count or 2)[0]
    found = (controllers_of(with_name(path, first), local=local) for path in paths)
    return vm.changed(disk_controllers=tuple(_on_one_node(host, some) for some in found))


def _on_one_node(host: Host, addresses: list[str]) -> str:
    """The first of these controllers, or "" if they are on several nodes or on an unknown one."""
    nodes = {device and device.node for device in map(host.device, addresses)}
    return addresses[0] if len(nodes) == 1 and None not in nodes else ""
