"""Existing domains as requests to move them, each with the CPU policy and memory mode it has."""

from collections.abc import Iterable
from contextlib import suppress

from vmplace.capacity.pages import start_commands
from vmplace.domain.adopt import adopt
from vmplace.domain.resctrl import check_can_follow
from vmplace.errors import InputError, NotOursError, OnHoldError, UnchangeableError
from vmplace.host.model import Host
from vmplace.inventory.state import Inventory
from vmplace.model.domain import Domain
from vmplace.model.request import VmRequest
from vmplace.model.stated import lift_hint
from vmplace.planner.moves.domains import present_policy


def movable_request(inventory: Inventory, name: str, *, transient: bool = False) -> VmRequest:
    """The request to place a domain anew. Raises InputError if vmplace must leave it alone.

    `transient` allows a domain with no definition, for a caller that only repins it live.
    """
    state = inventory.state
    domain = state.by_name[name]
    if domain.on_hold:
        raise OnHoldError(
            f'"{name}" is on hold, until a spec has hold: false', lift_hint(name)
        ).about(name)
    if manager := domain.stored.managed_by:
        raise NotOursError(
            f'{manager} manages "{name}", and would undo a change', "move it there"
        ).about(name)
    if domain.managed_save:
        raise UnchangeableError(
            f'"{name}" has a managed-save image, so its next start would ignore a change',
            f"resume it first ({start_commands(state.host, domain.placement)})",
        ).about(name)
    if not (domain.persistent or transient):
        raise UnchangeableError(
            f'"{name}" is transient, so it has no definition to change', "define it"
        ).about(name)
    check_can_follow(name, domain.stored.settings.cache_shares, state.host)
    request = as_it_is(state.host, domain.stored, domain.file)
    return adopt(inventory.definitions[name], request, domain.stored)


def as_it_is(host: Host, domain: Domain, file: str | None = None) -> VmRequest:
    """A request to place a domain with the CPU policy and the memory mode that it has on `host`."""
    name, placement = domain.name, domain.placement
    policy = None if domain.placed_by_vmplace else present_policy(host, placement)
    modes = {cell.mode for cell in placement.cells}
    mode = modes.pop() if len(modes) == 1 and placement.memory_nodes else None
    return VmRequest.of(name, cpus=policy, memory_mode=mode, domain=file or name, file=file)


def movable_requests(inventory: Inventory, names: Iterable[str]) -> list[VmRequest]:
    """The requests of those of these domains that vmplace may move to make way for others."""
    requests = []
    for name in names:
        domain = inventory.state.by_name[name]
        if not domain.stored.placement.automatic:  # numad places those
            with suppress(InputError):
                requests.append(_only_making_way(movable_request(inventory, name)))
    return requests


def _only_making_way(request: VmRequest) -> VmRequest:
    """A shared VM keeps its topology, as that does not depend on the cores that it floats on.

    One with `max_vcpus` keeps it anyway, together with its room to grow.
    """
    keeps = request.cpus == "shared" and not request.max_vcpus
    return request.changed(fixed_topology=True) if keeps else request
