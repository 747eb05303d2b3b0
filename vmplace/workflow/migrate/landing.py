"""One destination while the guests of its plan arrive.

The lock keeps other runs of vmplace away, but not `virsh`, so the host is read again from time to
time. Reading it for every guest would make a drain's cost grow with the square of their number.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from vmplace.capacity.crowding import rivals
from vmplace.errors import StaleError
from vmplace.hypervisor.journal import Changes
from vmplace.hypervisor.migration.record import Migration
from vmplace.inventory.source import RawInventory, Source, find_host
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.phrases import name_list
from vmplace.planner.moves.result import has_moved
from vmplace.workflow.apply.targets import Target as WayTarget
from vmplace.workflow.migrate.hosts import OpenHost
from vmplace.workflow.migrate.storage import Target
from vmplace.workflow.migrate.transfer import CrowdedOutError, Transfer, check_room, pool_growth
from vmplace.workflow.migrate.way import once_made, way_changes, way_in, way_targets

LOOK_SECONDS = 2.0  # the least time between two readings
_PATIENCE = 10  # nor is the host read before this many times the last reading's duration is over


class Arrived(NamedTuple):
    """A domain that has reached the destination."""

    migration: Migration
    transfer: Transfer


class Landing:
    """A destination, its plan, and what is known of it. Use it only under the host's lock."""

    def __init__(self, host: OpenHost, state: HostState, plan: Plan, grows_pools: bool) -> None:
        self.host, self.plan, self.grows_pools = host, plan, grows_pools
        self.way_is_made = not way_in(plan)
        self.disturbed = False  # the plan alone no longer says what is free
        self.arrived: dict[str, Arrived] = {}
        self.unverified: list[Arrived] = []  # they have arrived since the host was last read
        self._planned = {vm.name for vm in plan.vms}
        self._counted = self._others(state)
        self._was_drained = state.drained
        self._due = 0.0
        self.raw: RawInventory
        self.target: Target

    def _others(self, state: HostState) -> Mapping[str, tuple[Placement, ...]]:
        return {d.name: d.placements for d in state.without(self._planned).domains}

    def look(self, *, now: bool = False) -> bool:
        """Read the host if that is due, or `now`. Returns whether other domains have changed.

        Once they have, the host is read at every call, and each guest is checked on its own.
        """
        began = time.monotonic()
        if now or self.disturbed or began >= self._due:
            self.raw = self.host.read()
            self.target = Target(self.host.connection, self.host.endpoint.name, self.raw.guests)
            self.disturbed |= self._others(self.raw.state) != self._counted
            self.unverified = self.unverified if self.disturbed else []
            ended = time.monotonic()
            self._due = ended + max(LOOK_SECONDS, _PATIENCE * (ended - began))
        return self.disturbed

    def note_arrival(self, arrived: Arrived) -> None:
        """Note that a guest has arrived, after the host's VMs made way if it needed that."""
        if self.needs_way(arrived.transfer):
            self.way_is_made, self._due = True, 0.0
        self.arrived[arrived.transfer.name] = arrived
        self.unverified.append(arrived)

    def preparation(self, transfer: Transfer) -> Changes:
        """The changes that a guest needs before it arrives. Raises if its place has been taken."""
        state, changes = self.raw.state, Changes()
        if state.drained and not self._was_drained:
            raise StaleError(f"{state.host.name} was drained just now", "run this again")
        if self.needs_way(transfer):
            targets = self._way_targets()
            changes = way_changes(self.host, self.raw.guests, targets)
            state = once_made(state, targets)
        if self.disturbed:
            check_room(state, transfer.arrival)
        if self.grows_pools or self.disturbed:
            state, plan = self._with_arrivals(state), transfer.arrival.plan
            growth = pool_growth(self.host, state, plan, transfer.starting, transfer.options)
            changes = replace(changes, pools=tuple(growth))
        return changes

    def needs_way(self, transfer: Transfer) -> bool:
        """Whether the host's VMs must make way before this guest. They all do so at once."""
        if self.way_is_made:
            return False
        return transfer.owns_cores or any(map(has_moved, way_in(self.plan)))

    def state_for(self, transfer: Transfer) -> HostState:
        """The host as a guest will find it, as far as that was last read."""
        if self.needs_way(transfer):
            return once_made(self.raw.state, self._way_targets())
        return self.raw.state

    def _way_targets(self) -> list[WayTarget]:
        state, way = self.raw.state, {vm.name: vm.placement for vm in way_in(self.plan)}
        changed = way.keys() - state.by_name.keys() or rivals(state.without(way), way.values())
        if changed:
            message = f"{name_list(changed)} changed on {state.host.name} since the plan was made."
            raise CrowdedOutError(message, "run this again").about(*changed)
        return way_targets(self.raw.parsed(), self.plan, cgroups=self.host.connection.is_system)

    def _with_arrivals(self, state: HostState) -> HostState:
        """The state with the pools as they are now, and the guests that came since the reading."""
        host = find_host(Source(self.host.connection, name=state.host.name))
        recent = [
            a.transfer.as_arrived() for n, a in self.arrived.items() if n not in state.by_name
        ]
        return replace(state, host=host, domains=(*state.domains, *recent))
