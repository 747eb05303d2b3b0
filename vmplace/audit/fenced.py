"""Which CPUs a fence keeps for each domain, now or as soon as the domain starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from vmplace.capacity.fences import wanted_fences
from vmplace.host.model import Fence
from vmplace.idset import EMPTY, IdSet
from vmplace.model.state import HostState


@dataclass(frozen=True, eq=False)
class Fences:
    """The fences of a host's domains."""

    state: HostState
    applied: bool = False  # the state is on paper, and `enforce` has yet to follow its changes

    @property
    def _follow(self) -> bool:
        """Whether the units of `enforce` make this host's fences follow its guests."""
        return bool(self.state.host.enforced) and self.state.host.fences is not None

    @cached_property
    def present(self) -> Mapping[str, Fence]:
        """The fence of each domain in use that has one, by the domain's name.

        A fence counts only on cores that the domain is pinned to, as a snapshot may be older than
        the domain's pins.
        """
        host, found = self.state.host, {}
        if self.applied:
            wanted = wanted_fences(self.state) if self._follow else {}
            return {name: Fence(name, fence.cpus) for name, fence in wanted.items()}
        for fence in host.fences or ():
            vm = self.state.by_name.get(fence.domain)
            if vm and (vm.running or vm.file):
                own = host.whole_cores(vm.placement.thread_cpus)
                found[vm.name] = replace(fence, cpus=fence.cpus & own, closed=fence.closed & own)
        return found

    @cached_property
    def missing(self) -> Mapping[str, IdSet]:
        """For each running guest that should have a fence, the CPUs that the fence lacks."""
        if self.applied or self.state.host.fences is None:
            return {}
        return {
            name: wanted.cpus - (self.present[name].cpus if name in self.present else EMPTY)
            for name, wanted in wanted_fences(self.state).items()
        }

    @cached_property
    def coming(self) -> Mapping[str, IdSet]:
        """The CPUs that the units of `enforce` will fence for each domain that does not run yet.

        All domains are taken to run at once, so a CPU that any of them needs is left out.
        """
        domains = self.state.domains
        if not self._follow or all(vm.running for vm in domains):
            return {}
        started = tuple(vm if vm.running else replace(vm, live=vm.stored) for vm in domains)
        return {
            name: wanted.cpus
            for name, wanted in wanted_fences(replace(self.state, domains=started)).items()
            if not self.state.by_name[name].running
        }

    @cached_property
    def cpus(self) -> IdSet:
        """The CPUs of the present and the coming fences."""
        return EMPTY.union(*(fence.cpus for fence in self.present.values()), *self.coming.values())

    def narrowed(self, pin: IdSet) -> IdSet:
        """Where a thread outside the fences runs. A pin that has no other CPU stays as it is."""
        return (pin - self.cpus or pin) if self.cpus else pin
