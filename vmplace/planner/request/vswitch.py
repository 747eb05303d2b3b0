"""Drawing a VM with a vhost-user interface to the nodes on which its virtual switch runs."""

from dataclasses import replace

from vmplace.host.model import Host
from vmplace.host.pci import Weight
from vmplace.idset import IdSet
from vmplace.planner.request.affinity import affinity_to
from vmplace.planner.request.resolve import ResolvedVm


def near_switch(vm: ResolvedVm, host: Host, nodes: IdSet) -> ResolvedVm:
    """The VM with an affinity to each of the switch's `nodes`, unless something else draws it."""
    if not vm.request.devices.switched or vm.affinities or nodes >= host.node_cores.keys():
        return vm
    drawn = (affinity_to(host, "the virtual switch", node, Weight.MOST) for node in sorted(nodes))
    return replace(vm, affinities=tuple(affinity._replace(switch=True) for affinity in drawn))


def misses_switch(vm: ResolvedVm, nodes: IdSet) -> bool:
    """Whether a VM that is drawn to a switch would be on none of the switch's nodes."""
    wanted = {affinity.node for affinity in vm.affinities if affinity.switch}
    return bool(wanted) and wanted.isdisjoint(nodes)
