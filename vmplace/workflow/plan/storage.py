"""Finding the controllers of a VM's disks, for I/O threads that have cores of their own."""

from vmplace.domain.disks import writable_disks
from vmplace.domain.names import with_name
from vmplace.host.model import Host
from vmplace.host.storage import controllers_of
from vmplace.model.request import VmRequest
from vmplace.xmlparse import Element


def with_controllers(vm: VmRequest, root: Element | None, host: Host, *, local: bool) -> VmRequest:
    """The request, with the controller of each disk of its entry and of its domain or base."""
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
