"""From what the user gave to a plan.

What only some plans need (YAML, libvirt, existing domains) is imported where it is used.
"""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from vmplace.errors import UsageError, WrongFormatError
from vmplace.files import read_bytes
from vmplace.inventory.policy import find_policy
from vmplace.inventory.source import find_host
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.notice import Notice
from vmplace.workflow.plan.inputs import PlanInputs, spec_from
from vmplace.workflow.plan.intent import check_saved_plan
from vmplace.workflow.plan.place import place

if TYPE_CHECKING:
    from vmplace.hypervisor.inventory import Guest


# For a spec, the names of the domains that are undefined when its plan is applied.
Leaving = Callable[[Spec], Collection[str]]
# Reads the host and its domains at a URI, and gives the plan for them. --prune passes a `Leaving`.
PlanSource = Callable[[str | None, Leaving | None], Plan]

_SAVED = re.compile(rb'"format"\s*:\s*"vmplace-')
_WITH_SAVED_PLAN = ("spec", "uri", "host_source", "node_memory_kib", "legacy_cmdline", "policy")
_OPTIONS = {
    "profiles": "profile",
    "domains": "domain",
    "memory_kib": "memory",
    "page_kib": "hugepages",
}


def plan_from(inputs: PlanInputs) -> Plan:
    """The plan that the inputs ask for, or the saved one that they name."""
    return plan_source(inputs)(inputs.uri, None)


def plan_source(inputs: PlanInputs, placer: Callable[..., Plan] = place) -> PlanSource:
    """Read and check the spec or the saved plan now, and leave the host for later.

    `placer` takes the arguments of `place`.
    """
    if inputs.spec and inputs.spec.is_dir():
        raise WrongFormatError(
            f"{inputs.spec} is a folder, not a spec or a saved plan",
            f"for a plan from --out-dir, pass {inputs.spec / 'plan.json'}",
        )
    data = read_bytes(inputs.spec) if inputs.spec else None
    if inputs.spec and data and _SAVED.search(data):
        from vmplace.inventory.planfile import read_plan

        saved = read_plan(data, str(inputs.spec))
        return lambda uri, leaving: _checked(saved, replace(inputs, uri=uri), leaving)
    spec, notices = spec_from(inputs, data)
    return lambda uri, leaving: _planned(spec, notices, replace(inputs, uri=uri), leaving, placer)


def _planned(
    spec: Spec,
    notices: list[Notice],
    inputs: PlanInputs,
    leaving: Leaving | None,
    placer: Callable[..., Plan],
) -> Plan:
    with connected(inputs.uri, inputs.host_source) as (uri, guests, this_machine):
        host = find_host(replace(inputs.source, access=uri))
        policy = find_policy(inputs.policy, uri, this_machine=this_machine)
    if guests is None and inputs.host_source is None:
        text = (
            "libvirt's daemon or Python module is missing, so the domains on this machine were "
            "not counted; pass --connect URI, or their XML with --existing"
        )
        notices = [*notices, Notice("domains-not-counted", text)]
    plan = placer(
        host,
        spec,
        inputs.existing,
        guests,
        policy,
        move_others=inputs.move_others,
        leaving=leaving(spec) if leaving else (),
        local=this_machine,
    )
    return replace(plan, notices=(*notices, *plan.notices))


@contextmanager
def connected(
    uri: str | None, host_source: str | None
) -> Iterator[tuple[str | None, "list[Guest] | None", bool]]:
    """The connection's URI and guests, kept open, and whether the plan is for this machine.

    `--host` alone means offline.
    """
    if uri or host_source is None:
        from vmplace.hypervisor.connection import (
            check_no_domains,
            connect,
            default_available,
            default_uri,
        )

        if uri or default_available():
            from vmplace.hypervisor.inventory import list_guests

            uri = uri or default_uri()
            with connect(uri) as connection:
                yield uri, list_guests(connection), connection.local
            return
        check_no_domains()
    yield None, None, host_source is None


def _checked(plan: Plan, inputs: PlanInputs, leaving: Leaving | None) -> Plan:
    """A saved plan, unless the options or the host's policy contradict it."""
    if leaving:
        raise UsageError(
            f"{inputs.spec} is a saved plan, which knows nothing of the VMs made since",
            "give --prune the spec itself",
        )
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
    if inputs.uri or inputs.policy:
        from vmplace.inventory.state import take_inventory

        with (
            connected(inputs.uri, inputs.host_source)
            if inputs.uri
            else nullcontext((None, None, False)) as found
        ):
            uri, guests, this_machine = found
            policy = find_policy(inputs.policy, uri, this_machine=this_machine)
        check_saved_plan(plan, take_inventory(plan.host, guests or (), policy=policy).state)
    return plan
