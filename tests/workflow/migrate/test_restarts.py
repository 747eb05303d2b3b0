"""An arriving guest gets no memory that a running guest gives up only at its restart."""

import pytest

import vmplace as api
from tests.support.said import Code, raising
from vmplace.hypervisor.inventory import Guest
from vmplace.inventory.domains import from_guest
from vmplace.inventory.state import inventory_of
from vmplace.workflow.migrate.way import check_clears_in_time, way_in
from vmplace.workflow.plan.neighbours import may_make_way, try_among

HOST = api.probe("altra-q80")


def spec_of(name, gib, more):
    return api.parse_spec(
        f"vms: [{{name: {name}, vcpus: 4, memory: {gib}GiB, hugepages: none, {more}}}]"
    )


def making_way(running):
    """Each of the two nodes has a VM of 90 GiB, and one of them must move for one of 200 GiB."""
    definitions = api.domain_xml(api.plan(HOST, spec_of("old", 90, "count: 2")))
    guests = (
        Guest(name, name, xml, xml if running else None, running, True, True, False, None)
        for name, text in definitions.items()
        for xml in [text.encode()]
    )
    inventory = inventory_of(HOST, map(from_guest, guests))
    plan = try_among(inventory, spec_of("new", 200, "max_nodes: 1"), may_make_way(inventory, True))
    assert len(way_in(plan)) == 1
    return inventory, plan


@pytest.mark.parametrize("running", [False, True])
def test_a_vm_with_strict_memory_makes_way_only_if_it_is_shut_off(running):
    inventory, plan = making_way(running)
    if running:
        with raising(Code("in-use", "new", way_in(plan)[0].name)):
            check_clears_in_time(inventory, plan, cgroups=True)
    else:
        check_clears_in_time(inventory, plan, cgroups=True)
