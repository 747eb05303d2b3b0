"""Where the VMs of a host go when it is emptied."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from vmplace.fleet.choose import Choice, Planner, Veto, choose_hosts
from vmplace.model.fleet import Fleet
from vmplace.model.request import Spec, VmRequest


def choose_destinations(
    fleet: Fleet, requests: Sequence[VmRequest], veto: Veto, planner: Planner, move_others: bool
) -> Choice:
    """Other hosts for these domains, planned together and within every rule that is recorded."""
    moving = {request.name for request in requests}
    spec = Spec(vms=tuple(requests))
    choose = partial(choose_hosts, fleet, veto=veto, planner=planner, move_others=move_others)
    choice = choose(spec, moving=moving)
    # The rules were kept as if all would go. One that stays binds the others where it is.
    while staying := moving.intersection(choice.left_out):
        moving -= staying
        if not moving:
            break
        spec = Spec(vms=tuple(request for request in requests if request.name in moving))
        again = choose(spec, moving=moving)
        choice = replace(again, left_out={**choice.left_out, **again.left_out}, proof=choice.proof)
    return choice
