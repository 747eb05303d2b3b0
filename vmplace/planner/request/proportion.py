"""The size that an entry leaves out, in proportion to the one that it gives.

A VM gets the same share of the host's usable memory as of its usable cores. Usable is all that the
host does not keep for itself, so other domains change the size only where it would not fit.
"""

from collections.abc import Sequence
from dataclasses import replace

from vmplace.arithmetic import ceil_div
from vmplace.capacity.free import Allocation, FreeResources
from vmplace.host.model import cpus_of
from vmplace.planner.request.resolve import ResolvedVm
from vmplace.units import GIB

GUESSED_KIB_PER_VCPU = GIB  # where the host's description does not give its memory


class Usable:
    """The host's cores and memory, less its own reserve."""

    def __init__(self, free: FreeResources) -> None:
        host, reserve = free.host, free.reserve
        cores = [c for node in host.node_cores.values() for c in node]
        cores = [core for core in cores if reserve.cpus.isdisjoint(core.cpus)] or cores
        homes = {free.memory_node[node] for node in host.node_cores}
        sizes = [max((host.node[n].memory_kib or 0) - reserve.memory_kib[n], 1) for n in homes]
        self.host, self.per_vm_kib = host, free.per_vm_kib
        self.cores, self.cpus = len(cores), len(cpus_of(cores))
        self.kib, self.node_kib = sum(sizes), max(sizes)

    def memory_for(self, vm: ResolvedVm, alloc: Allocation) -> int:
        """The memory that goes with a VM's cores or floating vCPUs, without QEMU's own."""
        if vm.dedicated:
            return self.kib * len(alloc.cores) // self.cores - self.per_vm_kib
        return self.kib * vm.vcpus // self.cpus - self.per_vm_kib

    def vcpus_for(self, vm: ResolvedVm) -> int:
        """The vCPUs that go with a VM's memory: whole cores, equally many on each of its nodes."""
        per_core = self.host.most_threads if vm.policy == "dedicated" else 1
        if not self.host.knows_memory:
            return per_core * ceil_div(vm.memory_kib, GUESSED_KIB_PER_VCPU * per_core)
        share = (vm.memory_kib + self.per_vm_kib) / self.kib
        if not vm.dedicated:
            return max(round(share * self.cpus), 1)
        nodes = 1 if vm.memory_nodes else ceil_div(vm.memory_kib + self.per_vm_kib, self.node_kib)
        return per_core * nodes * max(round(share * self.cores / nodes), 1)


def in_proportion(vms: Sequence[ResolvedVm], free: FreeResources) -> list[ResolvedVm]:
    """The VMs, with a limit on the vCPUs of those that give only their memory."""
    usable = Usable(free) if any(vm.proportional_vcpus for vm in vms) else None
    return [
        replace(vm, most_vcpus=min(vm.most_vcpus, usable.vcpus_for(vm)))
        if usable and vm.proportional_vcpus
        else vm
        for vm in vms
    ]
