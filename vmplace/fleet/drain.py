"""Where the VMs of a host go when it is emptied."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vmplace.fleet.choose import Choice, Veto, choose_hosts, plan_on
from vmplace.idset import IdSet
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.plan import Plan
from vmplace.model.request import Spec, VmRequest
from vmplace.planner.nofit.shortfall import Shortfall
from vmplace.planner.plan import spanning_if_needed


def choose_destinations(fleet: Fleet, requests: Sequence[VmRequest], veto: Veto) -> Choice:
    """Other hosts for these domains, planned together and within every rule that is recorded."""
    moving = {request.name for request in requests}
    spec = Spec(vms=tuple(requests))
    choice = choose_hosts(fleet, spec, moving=moving, veto=veto, planner=_plan)
    # The rules were kept as if all would go. One that stays binds the others where it is.
    while staying := moving.intersection(choice.left_out):
        moving -= staying
        if not moving:
            break
        spec = Spec(vms=tuple(request for request in requests if request.name in moving))
        again = choose_hosts(fleet, spec, moving=moving, veto=veto, planner=_plan)
        choice = replace(again, left_out={**choice.left_out, **again.left_out}, proof=choice.proof)
    return choice


def _plan(host: FleetHost, spec: Spec, nodes: Mapping[str, IdSet]) -> Plan | Shortfall:
    return spanning_if_needed(lambda kept: plan_on(host, kept, nodes), spec)
