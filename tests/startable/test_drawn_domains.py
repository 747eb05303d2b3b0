"""Any domain that libvirt defines is placed soundly, or is refused for a true cause."""

import json
from collections import Counter
from dataclasses import replace

import pytest

import vmplace
from tests.support.drawn import draw, hosts
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import to_text
from vmplace.errors import VmplaceError
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import libvirt
from vmplace.idset import format_ids
from vmplace.model.state import ExistingDomain, HostState
from vmplace.startable.checks import faults
from vmplace.startable.reason import Start, Stops

pytestmark = pytest.mark.libvirt

HOSTS = hosts()
# The operator prepares the host for a plan afterwards, with `vmplace host-config`.
HOST_SETUP = {"hugepage-node-shortfall", "rt-not-isolated"}
# A plan changes neither a CPU's mode or model, nor a limit or a memory device. It names the fault.
OWNERS_OWN = {
    "cpu-mode-conflict",
    "cpu-model-unavailable",
    "memory-hard-limit",
    "memory-hotplug-invalid",
    "memory-not-whole-pages",
    "memory-settings-conflict",
    "cache-reservation-invalid",
}


def tree(xml):
    return parse_domain(xml.encode(), "vm.xml")


def drop(root, path):
    for element in root.xpath(path):
        element.getparent().remove(element)


def emulated(xml):
    """The domain for a machine that may lack KVM, without the elements that need KVM."""
    root = tree(xml)
    if root.get("type") == "kvm":
        root.set("type", "qemu")
        drop(root, "cputune/cachetune | cputune/memorytune")
    return root


def folded(xml):
    """The domain with its pins folded onto this machine, and without what needs its setup."""
    root, here = emulated(xml), local_host()
    for element in root.xpath("//*[@cpuset]"):
        element.set("cpuset", format_ids(here.cpus))
    for element in root.xpath("numatune/*"):
        element.attrib.pop("placement", None)
        element.set("nodeset", str(min(here.memory_nodes)))
    for element in root.xpath("//nodemask"):
        element.text = str(min(here.memory_nodes))
    root.find("vcpu").set("placement", "static")
    if root.find("cpu").get("mode") == "host-passthrough":
        root.find("cpu").set("mode", "maximum")
    drop(root, "//hugepages | //pagesize | //allocation | //locked | memtune")
    drop(root, "//vcpusched | features/kvm")
    return root


def refusal(connection, root, start=False):
    """Why libvirt does not define the domain, or does not start it."""
    try:
        guest = connection.raw.defineXML(to_text(root))
        try:
            if start:
                guest.createWithFlags(libvirt().VIR_DOMAIN_START_PAUSED)
                guest.destroy()
        finally:
            guest.undefine()
    except libvirt().libvirtError as error:
        return str(error)
    return None


def planned(xml, case, folder):
    (folder / "vm.xml").write_text(xml)
    spec = json.dumps({"vms": [{"domain": str(folder / "vm.xml"), **case.entry}]})
    plan = vmplace.plan(case.host, vmplace.parse_spec(spec))
    return plan, vmplace.domain_xml(plan)["vm"]


def findings(xml, host):
    domain = ExistingDomain("vm", read_domain(tree(xml), "vm.xml"), autostart=True)
    return {f.rule: f.message for f in audit(Scene(HostState(host, (domain,)))).faults}


def check_queue_mappings(root):
    """libvirt checks these from 10.0, so an older one would not notice."""
    declared = set(range(1, int(root.findtext("iothreads", "0")) + 1))
    for driver in root.xpath("devices/*/driver[iothreads]"):
        named = [int(number) for number in driver.xpath("iothreads/iothread/@id")]
        assert named and len(set(named)) == len(named) and set(named) <= declared
        if queues := sorted(map(int, driver.xpath(".//queue/@id"))):
            assert queues == list(range(int(driver.get("queues"))))
            assert not driver.xpath("iothreads/iothread[not(queue)]")


def true_causes(case):
    """The codes of the refusals for which this domain, its entry and its host give grounds."""
    root, entry, host = tree(case.xml), case.entry, case.host
    at, has = read_domain(root, "vm.xml").placement, root.xpath
    resized = entry.keys() & {"vcpus", "memory"}
    floats = entry.get("cpus") == "shared" or "shared_vcpus" in entry
    grows = entry.keys() & {"max_vcpus", "max_memory", "far_memory"}
    far = at.memory_nodes - host.node_cores.keys()
    users = "devices/memory | vcpu[@current] | cpu/numa/cell[not(@cpus)] | //page[@nodeset]"
    tied = far or has(users)
    # Cells that must stay whole may not fit, once the guest is too large for one node.
    wide = len(at.pins) + 2 > max(map(len, host.node_cores.values()))
    pages = {cell.page_kib for cell in at.cells} | {2048 * (entry.get("hugepages") == "2M")}
    pages -= {None, 0}
    grounds = [
        ("does-not-fit", tied and wide),
        ("does-not-fit", wide and at.memory_kib < 2 * max(pages, default=0)),  # a page on each node
        ("unproven", tied and wide),
        ("not-on-host", "far_memory" in entry and not host.far_nodes),
        ("unsupported", has("//cachetune") and not host.cache_ids),
        ("unsupported", (resized or grows) and far),
        ("unchangeable", tied and (resized or grows)),
        ("unchangeable", "max_vcpus" in entry and len(set(map(len, at.pins))) > 1),  # it is mixed
        ("unchangeable", floats and has("//vcpusched")),
        ("invalid-spec", any(at.memory_kib % page for page in pages)),
        ("invalid-spec", "shared_vcpus" in entry and len(at.pins) == 1),
        ("invalid-spec", "max_memory" in entry and at.memory_kib % 2048),
        ("memory-settings-conflict", "max_memory" in entry and has("//locked")),
        ("memory-not-whole-pages", tied and any(c.own_kib % p for c in at.cells for p in pages)),
        (
            "memory-hard-limit",
            has("memtune") and entry.keys() & {"memory", "far_memory", "hugepages", "realtime"},
        ),
        ("memory-settings-conflict", has("//memory[@model='virtio-mem']") and "realtime" in entry),
    ]
    return {code for code, holds in grounds if holds}


def check(seed, connection, folder):
    """Place one drawn domain. Returns what became of it, and the placed XML if there is one."""
    case = draw(seed, HOSTS)
    if refusal(connection, emulated(case.xml)):
        return "invalid", None
    try:
        plan, xml = planned(case.xml, case, folder)
    except VmplaceError as error:
        assert true_causes(case) & {error.code, *error.subjects}, f"{error.code}: {error}"
        return "refused", None
    assert refusal(connection, emulated(xml)) is None
    check_queue_mappings(tree(xml))

    conceded = {rule for concession in plan.vms[0].given_up for rule in concession.rules}
    told = {notice.code for notice in plan.notices}
    unmendable = OWNERS_OWN & told & findings(case.xml, case.host).keys()
    allowed = HOST_SETUP | conceded | unmendable
    assert {r: text for r, text in findings(xml, case.host).items() if r not in allowed} == {}

    assert planned(xml, case, folder)[1] == xml
    return "placed", xml


def check_all(seeds, connection, folder):
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[check(seed, connection, folder)[0]] += 1
        except AssertionError as error:
            case = draw(seed, HOSTS)
            pytest.fail(f"seed {seed}, {case.host.name}, {case.entry}: {error}\n{case.xml}")
    assert outcomes["placed"] > 0.6 * len(seeds), outcomes


def test_each_drawn_domain_is_placed_soundly_or_refused_truly(embed, tmp_path):
    check_all(range(100), embed, tmp_path)


@pytest.mark.slow
def test_many_more_are(embed, tmp_path):
    check_all(range(100, 3000), embed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_the_list_foretells_which_placed_guests_start(seed, embed, tmp_path):
    _, xml = check(seed, embed, tmp_path)
    here = replace(local_host(), cgroup_version=None)  # the driver uses no cgroups
    for root in map(folded, filter(None, [xml, draw(seed, HOSTS).xml])):
        found = faults(Start(here, read_domain(root, "vm.xml")))
        foretold = [fault.clause for fault in found if fault.reason.stops <= Stops.START]
        failure = refusal(embed, root, start=True)
        assert bool(failure) == bool(foretold), (failure, foretold)
