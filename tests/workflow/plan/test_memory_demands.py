"""Guests whose memory is not one amount of DRAM: far cells, DIMMs, virtio-mem, private memory."""

import json
import random
from dataclasses import replace

import pytest
from lxml import etree

from tests.support.hosts import make_host, with_far_nodes
from tests.support.said import Code
from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.model import Pool
from vmplace.host.snapshot import dump_snapshot
from vmplace.inventory.state import inventory_of
from vmplace.model.migration import migration_blockers
from vmplace.model.state import ExistingDomain
from vmplace.units import GIB, MIB
from vmplace.workflow.migrate.arrival import placed_as, plan_alone, request_for

# Node 0 has CPUs 0-7 and 16-23, and node 1 the others. Node 2 is beside node 0, and 3 beside 1.
PLAIN = make_host(sockets=2, nodes=1, l3=1, cores=8, gib=64, vendor="Intel")
TIERED = with_far_nodes(PLAIN, 0, 1)
PINS = "".join(f"<vcpupin vcpu='{i}' cpuset='{cpu}'/>" for i, cpu in enumerate((1, 17, 2, 18)))
PAGES_2M = "<memoryBacking><hugepages><page size='2048'/></hugepages></memoryBacking>"
PAGES_1G = PAGES_2M.replace("2048", "1048576")
HOTPLUG = "<maxMemory slots='4' unit='GiB'>512</maxMemory>"
SNP = "<launchSecurity type='sev-snp'><policy>0x30000</policy></launchSecurity>"


def guest(cells=(("0-3", 8192, 0),), body="", devices="", name="vm", pins=PINS):
    """A domain on node 0's cores. Each cell is its vCPUs, its MiB and its host nodes."""
    numa = "".join(
        f"<cell id='{i}' {cpus and f'cpus={cpus!r}'} memory='{mib}' unit='MiB'/>"
        for i, (cpus, mib, _) in enumerate(cells)
    )
    bound = "".join(
        f"<memnode cellid='{i}' mode='strict' nodeset='{cell[2]}'/>" for i, cell in enumerate(cells)
    )
    return f"""<domain type='qemu'><name>{name}</name><vcpu>4</vcpu>{body}
      <cputune>{pins}<emulatorpin cpuset='0,16'/></cputune><numatune>{bound}</numatune>
      <os><type arch='x86_64' machine='q35'>hvm</type></os><features><acpi/></features>
      <cpu><topology sockets='1' cores='2' threads='2'/><numa>{numa}</numa></cpu>
      <devices>{devices}<memballoon model='none'/></devices></domain>"""


def dimm(gib, page_kib=None, nodes=None):
    source = f"<nodemask>{nodes}</nodemask>" * (nodes is not None)
    source += f"<pagesize>{page_kib}</pagesize>" * bool(page_kib)
    target = f"<target><size unit='GiB'>{gib}</size><node>0</node></target>"
    return f"<memory model='dimm'>{source and f'<source>{source}</source>'}{target}</memory>"


def virtio_mem(gib, requested, current=0):
    sizes = f"<size unit='GiB'>{gib}</size><requested unit='GiB'>{requested}</requested>"
    sizes += f"<current unit='GiB'>{current}</current>" * bool(current)
    block = "<node>0</node><block unit='MiB'>2</block>"
    return f"<memory model='virtio-mem'><target>{sizes}{block}</target></memory>"


def read(xml):
    return read_domain(parse_domain(xml.encode(), "vm.xml"), "vm.xml")


def demands(xml):
    """Each demand's GiB, nodes and page size."""
    return [(d.memory_kib / GIB, set(d.nodes), d.page_kib) for d in read(xml).placement.demands]


def with_pools(host, node, *pools):
    nodes = (replace(n, pools=pools) if n.id == node else n for n in host.nodes)
    return replace(host, nodes=tuple(nodes))


class Desk:
    """Runs commands on a host's description and on files."""

    def __init__(self, vmplace, folder):
        self.vmplace, self.folder, self.host = vmplace, folder, TIERED

    def file(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name

    def run(self, *arguments, status=0):
        host = self.file("host.json", dump_snapshot(self.host))
        return self.vmplace(*arguments, "--host", host, status=status)

    def spec(self, *vms):
        return self.file("spec.yaml", json.dumps({"vms": vms}))

    def place(self, xml, status=0, **keys):
        """The plan for an existing domain, with these keys in its entry."""
        entry = {"domain": str(self.file("vm.xml", xml)), **keys}
        return self.run("plan", self.spec(entry), status=status)

    def placed(self, xml, **keys):
        """The domain's new XML, which a second plan leaves as it is."""
        new = self.place(xml, **keys).stdout
        assert self.place(new, **keys).stdout == new
        return new

    def plan(self, *vms, options=()):
        return json.loads(self.run("plan", self.spec(*vms), "--format", "json", *options).stdout)

    def findings(self, xml):
        audit = self.run("audit", self.file("vm.xml", xml), "--format", "json", status=None)
        return {f["rule"] for f in json.loads(audit.stdout)["findings"] if f["severity"] != "info"}


@pytest.fixture
def desk(vmplace, tmp_path):
    return Desk(vmplace, tmp_path)


def cells_of(plan):
    return {
        vm["placement"]["name"]: [cell["nodes"] for cell in vm["placement"]["cells"]]
        for vm in plan["vms"]
    }


def pages_of(plan):
    return {(p["node"], p["page_kib"]): p["count"] for p in plan["pages"]}


CACHE = {"name": "cache", "vcpus": 4, "memory": "8GiB", "far_memory": "24GiB"}
TWO_TIERS = guest([("0-3", 8192, 0), ("", 16384, 2)])


@pytest.mark.parametrize(("cpus", "page_kib"), [("dedicated", GIB), ("shared", None)])
def test_far_memory_is_a_cell_on_the_nearest_node_without_cpus(desk, cpus, page_kib):
    xml = desk.run("plan", desk.spec(CACHE | {"cpus": cpus, "nodes": 1})).stdout
    assert demands(xml) == [(8, {1}, page_kib), (24, {3}, None)]
    near, far = read(xml).placement.cells
    assert (near.distances, far.distances, far.vcpus) == ((10, 14), (14, 10), set())
    assert (near.mode, far.mode) == ("strict", "strict")
    assert desk.findings(xml) <= {"hugepage-node-shortfall"}


def test_far_memory_is_on_huge_pages_only_if_the_entry_gives_a_size(desk):
    assert pages_of(desk.plan(CACHE)) == {(0, GIB): 8}
    assert pages_of(desk.plan(CACHE | {"hugepages": "1G"})) == {(0, GIB): 8, (2, GIB): 24}


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_vms_go_to_the_socket_whose_far_node_has_room(desk, cpus):
    plan = desk.plan(CACHE | {"count": 2, "far_memory": "40GiB", "cpus": cpus})
    assert sorted(cells_of(plan).values()) == [["0", "2"], ["1", "3"]]
    desk.host = with_far_nodes(PLAIN, 1)
    plan = desk.plan(CACHE | {"count": 2, "cpus": cpus})
    assert list(cells_of(plan).values()) == [["1", "2"]] * 2


def test_nodes_can_choose_the_far_node_and_the_plan_says_what_that_costs(desk):
    plan = desk.plan(CACHE | {"nodes": "0,3"})
    assert cells_of(plan) == {"cache": ["0", "3"]}
    assert plan["vms"][0]["given_up"] and not plan["proven"]


def test_far_memory_that_no_one_node_holds_is_spread(desk):
    assert cells_of(desk.plan(CACHE | {"far_memory": "100GiB"}))["cache"][1] == "2-3"


@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_a_created_vm_stays_and_follows_its_entry(desk, cpus):
    entry, out = CACHE | {"cpus": cpus}, desk.folder / "out"
    desk.run("plan", desk.spec(entry | {"nodes": 1}), "--out-dir", out)
    assert desk.plan(entry, options=("--existing", out))["vms"][0]["kept"]
    for far, sizes in (({"far_memory": "4GiB"}, [(8, {1}), (4, {3})]), ({}, [(8, {1})])):
        unsized = {"name": "cache", "cpus": cpus, **far}
        xml = desk.run("plan", desk.spec(unsized), "--existing", out).stdout
        assert [demand[:2] for demand in demands(xml)] == sizes


def test_an_existing_domain_can_gain_and_resize_far_memory(desk):
    tiered = desk.placed(guest(), far_memory="4GiB")
    assert demands(tiered) == [(8, {0}, None), (4, {2}, None)]
    assert demands(desk.placed(tiered, far_memory="6GiB"))[1] == (6, {2}, None)


def test_too_much_far_memory_is_refused_with_what_fits(desk):
    said = desk.run("plan", desk.spec(CACHE | {"far_memory": "200GiB"}), status=3).stderr
    assert Code("does-not-fit", "cache", "nodes 2-3", "far_memory: 115GiB") in said


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"far_memory": "lots"}, "bad-value"),
        ({"far_memory": 4096}, "bad-value"),
        ({"far_memory": "0GiB"}, "bad-value"),
        ({"far_memory": "1536MiB", "hugepages": "1G"}, "invalid-spec"),
        ({"cpus": "auto"}, "invalid-spec"),
        ({"memory_mode": "restrictive"}, "invalid-spec"),
        ({"memory_mode": "interleave"}, "invalid-spec"),
    ],
)
def test_bad_far_memory_is_refused(desk, keys, code):
    assert Code(code, "far_memory") in desk.run("plan", desk.spec(CACHE | keys), status=2).stderr


def test_far_memory_needs_kvm_and_a_node_without_cpus(desk):
    on_xen = desk.run("plan", desk.spec(CACHE), "--hypervisor", "xen", status=2)
    assert Code("unsupported", "cache", "far_memory") in on_xen.stderr
    desk.host = PLAIN
    assert Code("not-on-host", "cache") in desk.run("plan", desk.spec(CACHE), status=2).stderr


def test_capacity_and_count_max_count_far_memory(desk):
    entry = CACHE | {"vcpus": 2, "memory": "1GiB"}
    found = json.loads(desk.run("capacity", desk.spec(entry), "--format", "json").stdout)
    assert (found["total"], found["hosts"][0]["limit"]) == (4, "memory")
    assert found["vm"]["far_memory_kib"] == 24 * GIB
    assert len(desk.plan(entry | {"count": "max"})["vms"]) == 4


def test_a_fleet_gives_far_memory_to_the_hosts_that_have_it(desk, vmplace):
    hosts = {"a": PLAIN, "b": with_far_nodes(PLAIN, 0), "c": with_far_nodes(PLAIN, 1)}
    entries = [
        {"name": name, "host": str(desk.file(f"{name}.json", dump_snapshot(host)))}
        for name, host in hosts.items()
    ]
    fleet = "--fleet", desk.file("fleet.yaml", json.dumps({"hosts": entries})), "--format", "json"
    plan = json.loads(vmplace("plan", desk.spec(CACHE | {"count": 4}), *fleet).stdout)
    assert {h["name"]: len(h["vms"]) for h in plan["hosts"] if h["vms"]} == {"b": 2, "c": 2}
    vmplace("plan", desk.spec(CACHE | {"count": 5}), *fleet, status=3)
    counts = json.loads(vmplace("capacity", desk.spec(CACHE), *fleet).stdout)["hosts"]
    assert [host["count"] for host in counts] == [0, 2, 2]


def test_the_table_shows_far_memory_on_its_node(desk):
    table = desk.run("plan", desk.spec(CACHE), "--format", "table").stdout
    assert "0, memory 0,2" in table
    used, unused = (line.count("█") for line in table.partition("memory only")[2].splitlines()[1:3])
    assert used - unused == 4  # tenths of the node


@pytest.mark.parametrize(
    ("keys", "nodes"),
    [
        ({}, [{0}, {2}]),
        ({"nodes": 1}, [{1}, {3}]),
        ({"nodes": 1, "cpus": "shared"}, [{1}, {3}]),
        ({"forget": "far_memory"}, [{0}, {0}]),
    ],
)
def test_each_cell_keeps_its_kind_of_memory(desk, keys, nodes):
    assert [nodes for _, nodes, _ in demands(desk.placed(TWO_TIERS, **keys))] == nodes


def test_the_mode_of_a_far_cell_does_not_spread_to_the_others(desk):
    xml = guest([("", 2048, "2-3"), ("0-3", 4096, 0)]).replace("strict", "interleave", 1)
    cells = read(desk.placed(xml, nodes=1)).placement.cells
    assert [(cell.mode, cell.nodes) for cell in cells] == [("interleave", {2, 3}), ("strict", {1})]


def test_a_cell_keeps_to_like_nodes_where_a_host_has_two_kinds(desk):
    desk.host = with_far_nodes(PLAIN, 0, 1, 1)
    hbm = {1: {4: 11}, 4: {1: 11}}
    nodes = (replace(n, distances={**n.distances, **hbm.get(n.id, {})}) for n in desk.host.nodes)
    desk.host = replace(desk.host, nodes=tuple(nodes))
    assert demands(desk.placed(TWO_TIERS, nodes=1))[1][1] == {3}


def test_vcpus_whose_memory_is_far_keep_it_there(desk):
    assert demands(desk.placed(guest([("0-3", 8192, 2)]), memory="4GiB"))[0][:2] == (4, {2})
    both = guest([("0-1", 4096, 2), ("2-3", 4096, 3)])
    assert [nodes for _, nodes, _ in demands(desk.placed(both))] == [{2}, {3}]
    assert Code("unsupported", "vm", "far_memory") in desk.place(both, 2, memory="4GiB").stderr


def test_a_migrating_guest_gets_the_far_nodes_of_its_destination():
    request = placed_as(request_for(parse_domain(TWO_TIERS.encode(), "vm.xml"), TIERED), None)
    there = with_far_nodes(make_host(sockets=2, nodes=2, l3=1), 1)
    [vm] = plan_alone(inventory_of(there, (), None).state, request).vms
    assert [cell.nodes for cell in vm.placement.cells] in ([{2}, {4}], [{3}, {4}])


@pytest.mark.parametrize(
    ("backing", "device", "pages"),
    [
        ("", dimm(2, 2048, "1-3"), {(1, 2 * MIB): 1024}),
        (PAGES_2M, dimm(2, 1048576, "0"), {(1, 2 * MIB): 4096, (1, GIB): 2}),
        (PAGES_1G, dimm(2, 4), {(1, GIB): 8}),
        (PAGES_1G, dimm(2) + dimm(1, 2048), {(1, 2 * MIB): 512, (1, GIB): 10}),
        ("", dimm(2, 2048, 2), {(3, 2 * MIB): 1024}),
    ],
)
@pytest.mark.parametrize("cpus", ["dedicated", "shared"])
def test_a_dimm_has_its_own_pages(desk, backing, device, pages, cpus):
    xml = guest(body=HOTPLUG + backing, devices=device)
    placed = desk.placed(xml, nodes=1, cpus=cpus)
    assert [page for *_, page in demands(placed)] == [page for *_, page in demands(xml)]
    plan = desk.plan({"domain": str(desk.file("vm.xml", xml)), "nodes": 1, "cpus": cpus})
    assert pages_of(plan) == pages
    for node in {node for node, _ in pages}:
        pools = (Pool(size, count) for (at, size), count in pages.items() if at == node)
        desk.host = with_pools(desk.host, node, *pools)
    assert "hugepage-node-shortfall" not in desk.findings(placed)
    desk.host = with_pools(TIERED, 0, Pool(GIB, 1))
    assert "hugepage-node-shortfall" in desk.findings(placed)


@pytest.mark.parametrize(("nodes", "rule"), [(1, "memory-remote"), (9, "bind-to-unusable-node")])
def test_the_audit_finds_and_fixes_a_dimm_on_the_wrong_node(desk, vmplace, nodes, rule):
    assert not desk.findings(guest(body=HOTPLUG, devices=dimm(2, nodes=2)))
    assert rule in desk.findings(guest(body=HOTPLUG, devices=dimm(2, nodes=nodes)))
    desk.run("audit", desk.folder / "vm.xml", "--fix", "-o", desk.folder / "fix.json")
    fixed = vmplace("plan", desk.folder / "fix.json").stdout
    assert demands(fixed) == [(8, {0}, None), (2, {0}, None)]


def test_a_far_cell_whose_node_is_missing_does_not_move_to_dram_unasked(desk):
    xml = guest([("0-3", 4096, 0), ("", 2048, 9)])
    assert [nodes for _, nodes, _ in demands(desk.placed(xml))] == [{0}, {2}]
    desk.host = PLAIN
    refused = desk.run("plan", "--domain", desk.file("vm.xml", xml), status=2)
    assert Code("not-on-host", "vm") in refused.stderr
    assert [nodes for _, nodes, _ in demands(desk.placed(xml, forget="far_memory"))] == [{0}, {0}]


def test_a_node_without_cpus_in_nodes_holds_all_cells_of_an_ordinary_guest(desk):
    placed = desk.placed(guest([("0-3", 4096, 0), ("", 2048, 0)]), nodes="1,2")
    assert [nodes for _, nodes, _ in demands(placed)] == [{2}, {2}]


def test_pools_that_fill_a_node_hold_a_guest_with_two_page_sizes(desk):
    desk.host = with_pools(PLAIN, 0, Pool(2 * MIB, 8192), Pool(GIB, 40))
    xml = guest([("0-3", 40960, 0)], HOTPLUG + PAGES_1G, dimm(16, 2048))
    assert desk.plan({"domain": str(desk.file("vm.xml", xml))})["vms"][0]["kept"]


def test_the_system_page_size_means_ordinary_pages(desk):
    xml = guest(body=PAGES_2M.replace("2048", "4"))
    assert demands(desk.placed(xml)) == [(8, {0}, None)]
    assert not desk.findings(xml)


ELASTIC = guest(body=HOTPLUG + PAGES_2M, devices=virtio_mem(248, 8))


def test_virtio_mem_counts_as_what_is_requested(desk):
    desk.host = with_pools(TIERED, 0, Pool(2 * MIB, 8192))
    assert not desk.findings(ELASTIC)
    plan = desk.plan({"domain": str(desk.file("vm.xml", ELASTIC)), "memory": "256GiB"})
    assert plan["vms"][0]["kept"] and pages_of(plan) == {(0, 2 * MIB): 8192}
    assert "hugepage-node-shortfall" in desk.findings(ELASTIC.replace(">8</req", ">9</req"))


def test_what_a_guest_has_not_given_back_counts_too():
    at = read(guest(devices=virtio_mem(32, 4, current=12))).placement
    assert (at.memory_kib, at.most_kib) == (20 * GIB, 40 * GIB)


@pytest.mark.libvirt
def test_cells_are_whole_pages_and_a_memnode_goes_with_its_cell(desk, embed):
    pins = PINS.replace("'2'/>", "'9'/>").replace("'18'", "'25'")
    halves = guest([("0-1", 33280, 0), ("2-3", 33280, 1)], PAGES_1G, pins=pins)
    assert sorted(gib for gib, *_ in demands(desk.placed(halves))) == [32, 33]
    flat = desk.placed(guest())
    assert demands(flat) == [(8, {0}, None)] and "memnode" not in flat
    embed.raw.defineXML(flat)


ODD = {
    "memnode": guest(),
    "tiers": TWO_TIERS,
    "elastic": ELASTIC,
    "dimms": guest(body=HOTPLUG, devices=dimm(2, 2048, 2) + dimm(1, 4, 0)),
}


def test_an_export_of_odd_domains_changes_nothing(desk):
    for name, xml in ODD.items():
        desk.file(f"vms/{name}.xml", xml.replace("<name>vm<", f"<name>{name}<"))
    desk.file("vms/broken.xml", guest().replace("cellid='0'", "cellid='7'"))
    exported = desk.run("export", desk.folder / "vms")
    assert Code("malformed", "broken.xml") in exported.stderr
    spec = desk.file("spec.yaml", exported.stdout)
    plan = json.loads(desk.run("plan", spec, "--format", "json").stdout)
    assert (sorted(plan["stated"]), plan["vms"]) == (sorted(ODD), [])


@pytest.mark.libvirt
def test_libvirt_defines_what_is_planned_for_drawn_memory(desk, embed):
    rng = random.Random(21)
    for _ in range(12):
        far = [("", 2048, rng.choice("023"))] * rng.randint(0, 1)
        devices = [dimm(1, rng.choice([None, 4, 2048]), rng.choice([None, 0, 2])), virtio_mem(8, 1)]
        backing = HOTPLUG + rng.choice(["", PAGES_2M])
        xml = guest([("0-3", 4096, 0), *far], backing, "".join(rng.sample(devices, 2)))
        cpus = rng.choice(["dedicated", "shared"])
        placed = desk.placed(xml, nodes=rng.randint(0, 1), cpus=cpus)
        defined = embed.raw.defineXML(placed)
        assert demands(defined.XMLDesc()) == demands(placed)
        kinds = [[(g, min(n) > 1, page) for g, n, page in demands(x)] for x in (xml, placed)]
        assert kinds[0] == kinds[1]
        defined.undefine()


def test_a_confidential_guest_gets_no_huge_pages_unasked_and_cannot_be_saved(desk):
    base = desk.file("base.xml", f"<domain type='kvm'>{SNP}</domain>")
    entry = {"name": "cvm", "vcpus": 4, "memory": "8GiB", "base": str(base)}
    planned = desk.run("plan", desk.spec(entry))
    assert etree.fromstring(planned.stdout).find("memoryBacking/hugepages") is None
    assert Code("cannot-be-saved", "cvm") in planned.stderr
    assert migration_blockers(ExistingDomain("cvm", read(planned.stdout)))
    asked = desk.run("plan", desk.spec(entry | {"hugepages": "2M"}))
    assert demands(asked.stdout)[0][2] == 2 * MIB
    assert Code("private-memory", "cvm") in asked.stderr
