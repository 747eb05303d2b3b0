"""A spec for a fleet as single VMs, each either on a host already or in need of one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from vmplace.errors import DoesNotFitError, InvalidSpecError, NotFoundError, suggest
from vmplace.fleet.rules import check_labels
from vmplace.model.constraints import Group
from vmplace.model.fleet import Fleet, FleetHost, breaches_of
from vmplace.model.request import Spec, VmRequest
from vmplace.planner.intent import recalled_groups


@dataclass(frozen=True)
class Requests:
    """The single VMs of a spec, and the rules that bind them."""

    staying: Mapping[str, list[VmRequest]]  # by the name of the host that has them
    arriving: list[VmRequest]
    stated: list[Group]  # the spec's rules, with the VMs of each entry listed
    recorded: list[Group]  # likewise, those that only domains record

    @property
    def groups(self) -> list[Group]:
        """All the rules."""
        return [*self.stated, *self.recorded]


def single_vms(spec: Spec) -> dict[str, list[VmRequest]]:
    """The VMs of each entry, by its name."""
    found = {}
    for entry in spec.vms:
        if entry.count is None or entry.per:
            raise InvalidSpecError(
                f'"{entry.name}" has {f"per: {entry.per}" if entry.per else "count: max"}, which '
                "is for one host",
                "in a fleet give it a count (`vmplace capacity` says how many fit), and confine "
                "it with max_nodes, or spread it with apart",
            ).about(entry.name)
        names = entry.names(entry.count)
        many = (replace(entry, name=name, count=1, numbered=False) for name in names)
        found[entry.name] = [entry] if names == [entry.name] else list(many)
    return found


def _policy(host: FleetHost, name: str) -> str | None:
    return host.state.by_name[name].stored.cpu_policy


def _unsized(vm: VmRequest) -> InvalidSpecError:
    key, field = ("memory", "memory_kib") if vm.vcpus else ("vcpus", "vcpus")
    has, hint = f"no {key}", "give it vcpus and memory in the spec, or pass --vcpus and --memory"
    if field in vm.max_sizes:
        has, hint = f"{key}: max", "write a figure in place of max, or plan for one host"
    message = f'"{vm.name}" has {has}, and a fleet has no one host to size it by'
    return InvalidSpecError(message, hint).about(vm.name)


def sort_requests(fleet: Fleet, spec: Spec, moving: Collection[str]) -> Requests:
    """A VM stays on the host that has a domain of its name, unless it is `moving`."""
    check_labels(fleet, spec.groups)
    entries = single_vms(spec)
    staying: dict[str, list[VmRequest]] = {}
    arriving = []
    for vm in (vm for vms in entries.values() for vm in vms):
        if vm.name not in moving and (home := fleet.home_of(vm.name)):
            if not (vm.cpus or vm.domain) and _policy(home, vm.name) == "shared":
                vm = replace(vm, cpus="shared")  # as when there were more VMs than cores
            staying.setdefault(home.name, []).append(vm)
        elif vm.vcpus and vm.memory_kib:
            arriving.append(vm)
        else:
            raise _unsized(vm)
    members = {vm.name: [vm.name] for vms in entries.values() for vm in vms}
    existing = members.keys() & fleet.homes.keys()
    members |= {name: [vm.name for vm in vms] for name, vms in entries.items()}

    def expanded(group: Group) -> Group:
        for name in group.vms:
            if name not in members and name not in fleet.homes:
                raise NotFoundError(
                    f'"{name}" is to be kept {group.rule}, but no VM has that name',
                    suggest(name, [*members, *fleet.homes][:200]),
                ).about(name)
        names = {vm for name in group.vms for vm in members.get(name, [name])}
        return replace(group, vms=tuple(sorted(names)))

    stated = dict.fromkeys(map(expanded, spec.groups))
    recalled = map(expanded, recalled_groups(fleet.as_one, spec, existing))
    homes = {name: hosts for name, hosts in fleet.homes.items() if name not in moving}
    if broken := next((b for g in stated if not g.prefer for b in breaches_of(g, homes)), None):
        hint = "a plan moves no VM between hosts: use `vmplace migrate`, or drop the rule"
        raise DoesNotFitError(f"{broken.message} (no placement exists)", hint)
    return Requests(staying, arriving, list(stated), [g for g in recalled if g not in stated])
