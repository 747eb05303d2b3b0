"""Hosts and places for the domains that move. Each host plans them as it would plan new VMs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from vmplace.errors import DoesNotFitError, InputError
from vmplace.fleet.choose import Choice
from vmplace.fleet.drain import choose_destinations
from vmplace.idset import IdSet
from vmplace.inventory.state import Inventory
from vmplace.model.constraints import recorded_groups
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.migration import Obstacle
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.model.spreading import breaches
from vmplace.notice import Notice
from vmplace.phrases import listed, name_list, some_names
from vmplace.planner.moves.result import has_moved
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.workflow.migrate.order import Trip
from vmplace.workflow.migrate.way import check_clears_in_time, way_in
from vmplace.workflow.plan.fleet import HostPlanner


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Destinations:
    """The hosts that the domains of a trip may go to."""

    trip: Trip
    fleet: Fleet  # without a fleet file, the one destination
    inventories: Mapping[str, Inventory]
    whole: bool  # it is a whole fleet, so the rules by host and label can be kept
    # For each host that may take domains, why each domain that cannot go there cannot.
    refusals: Mapping[str, dict[str, Obstacle]]

    def moves_memory(self, host: str) -> bool:
        """Whether libvirt there can move a running guest's memory, as the system's daemon can."""
        end = self.trip.ends.get(host)
        return end is None or urlsplit(end.uri).path == "/system"

    def choose(self, requests: Sequence[VmRequest], move_others: bool) -> Choice:
        """A host and a place for each domain that fits. Shared VMs make way, as for a new VM."""
        # A domain that comes home keeps its old cores, even if better ones are free.
        host_planner = HostPlanner(
            self.inventories, {}, move_others, improve=not self.trip.returning
        )

        def planner(host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
            found = host_planner.bare(host, spec, nodes)
            if isinstance(found, Plan):
                cgroups = self.moves_memory(host.name)
                check_clears_in_time(self.inventories[host.name], found, cgroups=cgroups)
            return found

        if self.whole:
            return choose_destinations(self.fleet, requests, self._veto, planner, move_others)
        (host,), (request,) = self.fleet.hosts, requests
        found = planner(host, Spec((request,)), {})
        if isinstance(found, Plan):
            bent = tuple(_bent_by(request, host))
            return Choice({host.name: found}, {request.name: host.name}, {}, notices=bent)
        cause = f"{host.name} has no room: {found.error().message}"
        return Choice({}, {}, {request.name: cause}, cause if found.found.proven else None)

    def _veto(self, vm: VmRequest, host: FleetHost) -> str | None:
        if host.name not in self.refusals:
            return "it was not asked for" if self.trip.to else "it cannot be reached"
        obstacle = self.refusals[host.name].get(vm.name)
        return f"it {obstacle.reason}; {obstacle.hint}" if obstacle else None

    def no_room(
        self, choice: Choice, requests: Sequence[VmRequest], move_others: bool
    ) -> DoesNotFitError:
        """The refusal for the domains that are left out, which names the VMs in their way.

        It suggests --move-others only if that is found to help.
        """
        hints = [f"`vmplace capacity{' --fleet' * self.whole}` says what there is room for"]
        for request in (request for request in requests if request.name in choice.left_out):
            if hint := _lifting(request):
                hints.append(hint)
        hints = hints[:2]
        holders = dict(self._holders(choice))
        if holders and not move_others:
            roomy = choice
            with suppress(InputError):  # a VM that would make way cannot do so in time
                roomy = self.choose(requests, move_others=True)
            if len(roomy.left_out) < len(choice.left_out):
                moved = (vm.name for p in roomy.plans.values() for vm in way_in(p) if has_moved(vm))
                hints.insert(0, f"pass --move-others, which repins {name_list(moved) or 'others'}")
        places = [f"{some_names(names)} on {host}" for host, names in holders.items()]
        message = choice.error().message if self.whole else next(iter(choice.left_out.values()))
        message += f"\nin the way: {listed(places, '; ')}" if places else ""
        error = type(choice.error())(message, "; or ".join(hints))
        return error.about(*choice.left_out, *(n for names in holders.values() for n in names))

    def _holders(self, choice: Choice) -> Iterator[tuple[str, list[str]]]:
        """The domains that hold cores or memory on each host that might take one left out."""
        for name, refused in self.refusals.items():
            holding = [d for d in self.fleet.by_name[name].state.domains if d.holds_resources]
            if holding and not refused.keys() >= choice.left_out.keys():
                holding.sort(key=lambda d: (-len(d.dedicated), -d.placement.memory_kib))
                yield name, [domain.name for domain in holding]


def _lifting(request: VmRequest) -> str | None:
    """How to lift what a domain records, if any of that can keep it off a host."""
    binding = tuple(m for m in request.constraints.memberships if not m.group.prefer)
    phrases = replace(request.constraints, memberships=binding).phrases()
    if not (bound := ", ".join(text for _, text in phrases)):
        return None
    bend = " (with prefer: true in the spec, a rule bends instead)" if binding else ""
    return f'"{request.name}" records {bound}, which --forget lifts{bend}'


def _bent_by(request: VmRequest, host: FleetHost) -> Iterator[Notice]:
    """The preferred rules by host or label that a domain bends, as far as its new host shows."""
    held = {domain.name: domain.stored.constraints.memberships for domain in host.state.domains}
    held[request.name] = request.constraints.memberships
    units = dict.fromkeys(held, (host.name,))
    for group in recorded_groups(held).values():
        if group.prefer and group.across_hosts and request.name in group.vms:
            yield from (breach.as_notice() for breach in breaches(group, units))


def opened_for(trip: Trip, fleet: Fleet) -> Fleet:
    """The fleet as a trip sees it: its source is closed, and a host is open to its own guests."""
    if trip.is_homecoming:
        hosts = (replace(h, closed=False) if h.name == trip.to else h for h in fleet.hosts)
        fleet = replace(fleet, hosts=tuple(hosts))
    return fleet.closing(trip.source) if trip.source else fleet
