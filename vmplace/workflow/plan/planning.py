"""From what the user gave to a plan. Fleets and boot arguments are imported only when used."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vmplace.errors import UsageError, WrongFormatError
from vmplace.files import read_bytes
from vmplace.frozen import frozen
from vmplace.inventory.source import RawInventory, Source, find_host, read_inventory
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.notice import Notice
from vmplace.workflow.operator import Operator
from vmplace.workflow.plan.inputs import PlanInputs, spec_from
from vmplace.workflow.plan.intent import check_saved_plan
from vmplace.workflow.plan.place import place

if TYPE_CHECKING:
    from vmplace.hypervisor.connection import Access

_SAVED = re.compile(rb'"format"\s*:\s*"vmplace-')
_WITH_SAVED_PLAN = ("spec", "uri", "host_source", "node_memory_kib", "legacy_cmdline", "policy")
_OPTIONS = {
    "profiles": "profile",
    "domains": "domain",
    "memory_kib": "memory",
    "page_kib": "hugepages",
}


@frozen
class PlanRequest:
    """A spec or a plan that has been read and checked, and the host that it is meant for."""

    wanted: Spec | Plan
    source: Source
    move_others: bool = False
    notices: tuple[Notice, ...] = ()  # from reading the spec
    fresh: bool = False  # `wanted` is a plan that this run made, under the host's present policy

    def read(self, access: "Access | None" = None) -> RawInventory:
        """Read the host, through `access` if the caller holds a connection to it."""
        source = replace(self.source, access=access or self.source.access)
        if isinstance(self.wanted, Plan):
            source = replace(source, host=self.wanted.host, node_memory_kib=None, files=())
        return read_inventory(source.or_default_connection())

    def plan(self, found: RawInventory, leaving: Collection[str] = ()) -> Plan:
        """The plan for the host as it was found. `leaving` is as for `place`."""
        if isinstance(self.wanted, Spec):
            plan = place(found, self.wanted, move_others=self.move_others, leaving=leaving)
            return replace(plan, notices=(*self.notices, *found.notices, *plan.notices))
        if not self.fresh:
            check_saved_plan(self.wanted, found.state)
        return self.wanted


@frozen
class FleetPlan:
    """A plan for each host that has VMs of the spec. A host on its own has the name ""."""

    plans: Mapping[str, Plan]  # by the host's name, in the fleet file's order
    uris: Mapping[str, str | None]  # for every host, the connection that its VMs' XML comes from
    unreachable: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notices: tuple[Notice, ...] = ()

    @property
    def alone(self) -> Plan | None:
        """The plan of the one host, if there is no fleet."""
        return self.plans.get("")


def plan_hosts(
    inputs: PlanInputs, fleet: Path | None, operator: Operator, *, for_boot: bool = False
) -> FleetPlan:
    """The plans for a fleet, or else for one host. `for_boot` plans that as `host-config` does."""
    if fleet:
        from vmplace.workflow.plan.fleet import plan_fleet

        with operator.working("planning the fleet"):
            return plan_fleet(inputs, fleet)
    if not for_boot:
        return FleetPlan({"": plan_from(inputs)}, {"": inputs.uri})
    from vmplace.workflow.plan.preparing import plan_for_boot

    return FleetPlan({"": plan_for_boot(inputs)}, {"": inputs.uri})


def plan_from(inputs: PlanInputs, access: "Access | None" = None) -> Plan:
    """The plan that the inputs ask for, or the saved one that they name."""
    request = plan_request(inputs)
    return request.plan(request.read(access))


def plan_request(inputs: PlanInputs, *, prune: bool = False) -> PlanRequest:
    """Read and check the spec or the saved plan. The host's domains are not read yet."""
    if inputs.spec and inputs.spec.is_dir():
        raise WrongFormatError(
            f"{inputs.spec} is a folder, not a spec or a saved plan",
            f"for a plan from --out-dir, pass {inputs.spec / 'plan.json'}",
        )
    data = read_bytes(inputs.spec) if inputs.spec else None
    if not (data and _SAVED.search(data)):
        spec, notices = spec_from(inputs, data)
        return PlanRequest(spec, inputs.source, inputs.move_others, tuple(notices))
    from vmplace.inventory.planfile import read_plan

    saved = read_plan(data, str(inputs.spec))
    if prune:
        raise UsageError(
            f"{inputs.spec} is a saved plan, which knows nothing of the VMs made since",
            "give --prune the spec itself",
        )
    _check_unchanged(saved, inputs)
    return PlanRequest(saved, inputs.source)


def _check_unchanged(plan: Plan, inputs: PlanInputs) -> None:
    """Refuse the options that would change a saved plan."""
    conflicting = [
        "--" + _OPTIONS.get(field.name, field.name).replace("_", "-")
        for field in dataclasses.fields(inputs)
        if field.name not in _WITH_SAVED_PLAN and getattr(inputs, field.name) != field.default
    ]
    if inputs.host_source or inputs.node_memory_kib:
        host = find_host(inputs.source)
        memory = [[node.memory_kib for node in h.nodes] for h in (host, plan.host)]
        if host.cores != plan.host.cores or memory[0] != memory[1]:
            conflicting.append("another host")
    if conflicting:
        raise UsageError(
            f"{inputs.spec} is a saved plan, which cannot be changed with {', '.join(conflicting)}",
            "drop those options, or plan again from the spec",
        )
