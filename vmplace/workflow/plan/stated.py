"""Domains whose placement the spec states. They are not planned, but put back if they differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from vmplace.domain.adopt import fingerprint
from vmplace.domain.edit import clone
from vmplace.domain.read import read_domain
from vmplace.domain.restore import restore
from vmplace.errors import InvalidSpecError, UnsupportedError
from vmplace.host.model import cpus_of
from vmplace.inventory.state import Inventory
from vmplace.model.diff import diff
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import VmRequest
from vmplace.model.state import ExistingDomain
from vmplace.model.stated import Stated
from vmplace.notice import Notice
from vmplace.phrases import listed, named
from vmplace.planner.moves.domains import present_policy
from vmplace.planner.request.resolve import natural
from vmplace.xmlparse import Element

_OTHERWISE = "correct its placement in the spec, or remove that key to have vmplace place it"


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Statements:
    """A spec's stated placements, by each domain's name, beside the host as it is."""

    stated: Mapping[str, Stated]
    present: Inventory

    def fulfilled(self) -> Inventory:
        """The host once each domain is as stated, for the other VMs to be planned in."""
        state = self.present.state
        roots = {name: self._restored(name) for name in self.stated if self._differs(name)}
        domains = (
            replace(d, stored=read_domain(roots[d.name], d.name)) if d.name in roots else d
            for d in state.domains
        )
        state = replace(state, domains=tuple(domains))
        # vmplace's own shared VMs give up cores of their pools to new VMs, as they always do.
        holding = (d for d in state.domains if d.name in self.stated and d.holds_resources)
        fixed = {domain.name for domain in holding if not domain.pool_makes_way}
        return Inventory(state.with_held(fixed), {**self.present.definitions, **roots})

    def added_to(self, plan: Plan, fulfilled: Inventory) -> Plan:
        """The plan with a VM for each domain that is not as stated."""
        if not self.stated:
            return plan
        vms = {vm.name: self._from_present(vm) for vm in plan.vms}
        for name in self.stated.keys() - vms.keys():
            if self._differs(name) or self._strays(name):
                vms[name] = self._vm(fulfilled.state.by_name[name].stored)
        wanted = map(self._wanted, self.stated)
        realtime = {cpu for at in wanted if at.realtime_vcpus for cpu in at.dedicated_cpus}
        return replace(
            plan,
            vms=tuple(vms[name] for name in sorted(vms, key=natural)),
            taken=tuple(at for at in plan.taken if at.name not in vms),
            stated=tuple(self.stated),
            isolate=plan.isolate | cpus_of(plan.host.cores_of(realtime)),
        )

    def _domain(self, name: str) -> ExistingDomain:
        return self.present.state.by_name[name]

    def _wanted(self, name: str) -> Placement:
        return self.stated[name].laid_over(self._domain(name).stored.placement)

    def _differs(self, name: str) -> bool:
        """Whether its definition is not as stated."""
        stated, now = self.stated[name], self._domain(name).stored
        if stated.placement is None:
            return False
        at = self._wanted(name)
        current = now.current_memory_kib or now.placement.memory_kib
        ballooned = current != min(stated.current_memory_kib or at.memory_kib, at.memory_kib)
        return ballooned or at != now.placement or stated.max_memory_kib not in (None, at.most_kib)

    def _strays(self, name: str) -> bool:
        """Whether its autostart is not as stated, or it does not run as it is defined."""
        stated, domain = self.stated[name], self._domain(name)
        switched = not domain.file and stated.autostart not in (None, domain.autostart)
        return switched or bool(stated.placement and domain.edits and not domain.stored.managed_by)

    def _restored(self, name: str) -> Element:
        host, wanted = self.present.state.host, self._wanted(name)
        for kind, absent in (
            ("CPU", wanted.thread_cpus - host.cpus - host.offline),
            ("node", wanted.memory_nodes.difference(host.node)),
        ):
            if absent:
                message = (
                    f'the spec puts "{name}" on {named(kind, absent)}, which {host.name} lacks'
                )
                raise InvalidSpecError(message, _OTHERWISE)
        if self.stated[name].max_memory_kib not in (None, wanted.most_kib):
            message = f'"{name}" has another max_memory than the spec, which only a plan can change'
            raise InvalidSpecError(message, _OTHERWISE).about(name)
        root = clone(self.present.definitions[name])
        restore(root, wanted, self.stated[name].current_memory_kib, host)
        if missed := diff(read_domain(root, name).placement, wanted).changes:
            raise UnsupportedError(
                f'"{name}" differs from the spec in its {listed([a.value for a in missed])}, which '
                "the rest of its XML decides",
                f"change it with `virsh edit`; or {_OTHERWISE}",
            ).about(name)
        return root

    def _from_present(self, vm: PlannedVm) -> PlannedVm:
        """A shared VM that makes way was planned from its stated place, not its present one."""
        if vm.name not in self.stated:
            return vm
        request = vm.request.changed(
            fingerprint=fingerprint(self.present.definitions[vm.name]),
            autostart=self.stated[vm.name].autostart,
        )
        return replace(vm, request=request)

    def _vm(self, wanted: Domain) -> PlannedVm:
        name, at = wanted.name, wanted.placement
        domain = self._domain(name)
        request = VmRequest.of(
            name,
            vcpus=at.vcpu_count,
            memory_kib=at.memory_kib,
            domain=domain.file or name,
            file=domain.file,
            current=domain.stored.placement,
            fingerprint=fingerprint(self.present.definitions[name]),
            autostart=self.stated[name].autostart,
            share_devices=wanted.constraints.share_devices,
            stated=True,
            current_memory_kib=wanted.current_memory_kib,
        )
        policy = present_policy(self.present.state.host, at)
        reason = Notice("stated", "the spec states its placement")
        return PlannedVm(request, policy, at, (reason,), kept=not self._differs(name))
