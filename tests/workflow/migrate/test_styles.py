"""A domain that libvirt holds keeps its style of pins, and its own L3 groups, on another host."""

import pytest

from tests.support.embed import small_domain
from tests.support.hosts import make_host
from tests.support.planning import plan_on, state_of, vm
from vmplace.domain.read import read_domain
from vmplace.domain.write import to_text
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.migration.facts import read_departure
from vmplace.hypervisor.migration.volumes import Storage
from vmplace.workflow.migrate.arrival import arrival_of, placed_as, plan_alone, request_for

pytestmark = pytest.mark.libvirt

SOURCE = make_host(nodes=1)  # the sibling of CPU n is n+16
DESTINATION = make_host(nodes=2)  # and here n+32
OWN_L3 = """<metadata><v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'
  own_l3='yes'/></metadata>"""


def arrived(embed, pins, extra="", taken=()):
    """The placement of the XML that a migration would define on the destination."""
    tune = "".join(f"<vcpupin vcpu='{v}' cpuset='{pin}'/>" for v, pin in enumerate(pins))
    extra += f"<cputune>{tune}</cputune><cpu><topology sockets='1' cores='2' threads='2'/></cpu>"
    embed.raw.defineXML(small_domain("vm", extra, vcpus=4))
    departure = read_departure(embed, *list_guests(embed), Storage(embed))
    state = state_of(DESTINATION, taken)
    plan = plan_alone(state, placed_as(request_for(departure.root, SOURCE), None))
    stored = arrival_of(departure, SOURCE, state, plan).stored
    embed.raw.defineXML(to_text(stored))
    return read_domain(*(guest.definition() for guest in list_guests(embed)), "vm").placement


def test_pins_to_whole_cores_name_the_destinations_siblings(embed):
    at = arrived(embed, ["1,17", "1,17", "2,18", "2,18"]).on(DESTINATION)
    assert len(at.own_pins) == 4 and [max(pin) - min(pin) for pin in at.core_pins] == [32, 32]


def test_a_mixed_guest_arrives_mixed(embed):
    at = arrived(embed, ["4-7", "4-7", "1", "17"])
    assert at.shared_vcpus == {0, 1} and len(DESTINATION.cores_of(at.dedicated_cpus)) == 1
    assert DESTINATION.nodes_of(at.pool_cpus) == DESTINATION.nodes_of(at.dedicated_cpus)


def test_a_guest_with_own_l3_arrives_in_a_group_where_no_vm_runs(embed):
    others = [v.placement for v in plan_on(DESTINATION, vm("small", 2, 1, count=3)).vms]
    at = arrived(embed, ["1", "17", "2", "18"], OWN_L3, others)
    used = DESTINATION.l3_groups_of(cpu for other in others for cpu in other.thread_cpus)
    assert at.own_l3 and used.isdisjoint(DESTINATION.l3_groups_of(at.cpus))
