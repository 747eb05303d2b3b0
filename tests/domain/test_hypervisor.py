"""XML that suits what libvirt, QEMU and the guest's kernel really do."""

import re
from dataclasses import replace

import pytest

from tests.domain.helpers import HOST, build, domain, placed, plan_of, read, schema_errors
from tests.support.hosts import make_host
from tests.support.planning import vm
from tests.support.said import Code, raising
from vmplace.domain.write import new_domain, to_text
from vmplace.errors import InputError
from vmplace.host.abilities import with_abilities
from vmplace.host.load import load_host
from vmplace.host.model import Device
from vmplace.model.placement import Topology
from vmplace.model.request import Spec
from vmplace.model.state import ExistingDomain, HostState
from vmplace.planner.plan import make_plan
from vmplace.startable.checks import check_startable
from vmplace.units import GIB, MIB

ZEN1, ZEN5 = load_host("epyc-7601"), load_host("epyc-9655")
WEIGHTS = [
    vm(name, 4, 4, cpus="shared", weight=w) for name, w in zip("abc", (0.5, 1, 2), strict=True)
]


def told(plan, words):
    return [notice for notice in plan.notices if words in notice]


def written(plan):
    return [new_domain(planned, plan) for planned in plan.vms]


def shares(plan):
    return [int(root.findtext("cputune/shares")) for root in written(plan)]


def first_release(weight=2):
    entry = (
        f"<v:placement xmlns:v='urn:vmplace:domain' version='1' policy='shared' weight='{weight}'/>"
    )
    body = f"<metadata>{entry}</metadata><cputune><shares>{1024 * weight}</shares></cputune>"
    return domain(body, vcpu="<vcpu cpuset='1-7'>4</vcpu>")


@pytest.mark.parametrize(
    ("cgroup", "hypervisor", "expected"),
    [
        (None, "kvm", [50, 100, 200]),
        (2, "kvm", [50, 100, 200]),
        (1, "kvm", [512, 1024, 2048]),
        (2, "xen", [128, 256, 512]),
    ],
)
def test_shares_are_on_the_hosts_scale(cgroup, hypervisor, expected):
    host = replace(HOST, cgroup_version=cgroup)
    assert shares(plan_of(*WEIGHTS, host=host, hypervisor=hypervisor)) == expected


def test_shares_of_an_offline_plan_are_written_for_the_host_that_it_meets():
    plan = plan_of(*WEIGHTS)
    met = replace(plan, host=with_abilities(plan.host, replace(HOST, cgroup_version=1)))
    assert shares(met) == [512, 1024, 2048]


def test_shares_stay_within_what_the_kernel_takes_and_are_absent_without_weights():
    extremes = (vm(n, 1, 1, cpus="shared", weight=w) for n, w in (("a", 0.001), ("b", 1000)))
    assert shares(plan_of(*extremes)) == [2, 10_000]
    assert build(cpus="shared")[0].find("cputune/shares") is None


def test_the_first_releases_shares_are_mended_and_a_users_own_stay():
    assert placed(first_release()).findtext("cputune/shares") == "200"
    v1 = replace(HOST, cgroup_version=1)
    assert placed(first_release(), v1).findtext("cputune/shares") == "2048"
    assert placed(first_release(), cpus="dedicated").find("cputune/shares") is None
    own = domain("<cputune><shares>2048</shares></cputune>")
    assert placed(own, cpus="shared").findtext("cputune/shares") == "2048"


@pytest.mark.parametrize(("cgroup", "notices"), [(2, 1), (1, 0)])
def test_a_neighbour_on_the_old_scale_is_named(cgroup, notices):
    old = ExistingDomain("vm", read(first_release()))
    plan = make_plan(HostState(replace(HOST, cgroup_version=cgroup), (old,)), Spec(tuple(WEIGHTS)))
    assert len(told(plan, "shares of vm are on another scale")) == notices


def test_an_open_size_stops_at_the_machine_types_limit():
    plan = plan_of(vm("big"), host=replace(ZEN5, max_vcpus={"q35": 288}))
    assert len(plan.vms[0].placement.pins) == 288
    assert told(plan, "288 vCPUs, the most that q35 takes")
    roomy = plan_of(vm("big"), host=replace(ZEN5, max_vcpus={"q35": 4096}))
    assert (len(roomy.vms[0].placement.pins), told(roomy, "q35")) == (368, [])


def test_an_unknown_limit_is_a_notice_past_288():
    assert told(plan_of(vm("big"), host=ZEN5), "368 vCPUs, and more than 288 need")
    assert not told(plan_of(vm("big", 288), host=ZEN5), "q35")


def test_more_vcpus_than_the_domains_own_machine_type_takes_are_refused():
    host = replace(ZEN5, max_vcpus={"q35": 1024, "pc-q35-7.2": 288})
    old = domain(vcpu="<vcpu>300</vcpu>", machine="pc-q35-7.2")
    with raising(Code("cannot-start", "too-many-vcpus", "pc-q35-7.2", "288")):
        check_startable(host, [read(old)])
    with raising(Code("cannot-start", "too-many-vcpus", "q35", "288")):
        plan_of(vm("big", 300), host=replace(host, max_vcpus={"q35": 288}))


def address_width(root):
    return root.find("devices/iommu/driver").get("aw_bits")


def test_the_iommu_reaches_all_memory():
    (root,) = written(plan_of(vm("big"), host=ZEN5))
    assert read(root).placement.memory_kib > 512 * GIB
    assert (address_width(root), schema_errors(root)) == ("48", "")
    (old,) = written(plan_of(vm("big"), host=replace(ZEN5, libvirt_version=6_000_000)))
    assert address_width(old) is None


@pytest.mark.parametrize(("gib", "bits"), [(500, None), (600, "48")])
def test_a_domains_own_iommu_is_widened_only_for_memory_past_its_reach(gib, bits):
    own = domain(devices="<iommu model='intel'><driver intremap='on'/></iommu>", gib=gib)
    once = placed(own, ZEN5)
    assert address_width(once) == bits
    assert to_text(placed(once, ZEN5)) == to_text(once)


@pytest.mark.parametrize(
    ("vendor", "vcpus", "required"),
    [("AMD", 16, True), ("Hygon", 16, True), ("Intel", 16, False), ("AMD", 8, False)],
)
def test_dies_need_topoext_even_without_siblings(vendor, vcpus, required):
    host = replace(ZEN5, vendor=vendor)
    root, placement = build(host, cpus="one-per-core", vcpus=vcpus)
    assert (placement.topology.threads, placement.topology.dies) == (1, vcpus // 8)
    assert ("topoext" in read(root).cpu_features) == required


def test_apic_ids_are_padded_at_each_level():
    shape = Topology(sockets=2, dies=3, cores=3, threads=2)
    assert [shape.apic_id(v) for v in (0, 5, 6, 17, 18)] == [0, 5, 8, 21, 32]
    assert shape.apic_ids == 54


@pytest.mark.parametrize("per", ["node", "socket"])
def test_on_zen_1_each_8_apic_ids_are_one_l3_group(per):
    plan = plan_of(vm("vm", count=None, per=per), host=ZEN1)
    for placement in (planned.placement for planned in plan.vms):
        groups = [ZEN1.core_of[min(pin)].l3 for pin in placement.pins]
        assert len(set(groups[:8])) == len(set(groups[8:14])) == 1
        assert groups[0] != groups[8]
    assert not told(plan, "Zen 1")


def test_on_zen_1_a_guest_that_is_misled_is_named():
    request = vm("thin", 8, 4, cpus="one-per-core")  # two dies of 4 APIC ids
    assert told(plan_of(request, host=ZEN1), "Linux in thin will not see the true L3 groups")
    assert not told(plan_of(request, host=HOST), "Zen 1")
    assert not told(plan_of(request, host=replace(ZEN1, model="AMD Ryzen 7 PRO 4750G")), "Zen 1")


PREFERRED = vm("big", 24, 50, cpus="shared", memory_mode="preferred")


@pytest.mark.parametrize(
    ("fields", "old"),
    [({"libvirt_version": 8_010_000}, "libvirt 8.10.0"), ({"kernel": "5.10.0-9"}, "Linux 5.10")],
)
def test_preferring_several_nodes_is_refused_on_old_hosts(fields, old):
    host = replace(ZEN1, **fields)
    with pytest.raises(InputError, match=f"{old} can prefer only one"):
        plan_of(PREFERRED, host=host)
    with pytest.raises(InputError, match="can prefer only one"):
        check_startable(host, [read(*written(plan_of(PREFERRED, host=ZEN1)))])
    cell_by_cell = plan_of(replace(PREFERRED, cpus="dedicated"), host=host)
    assert not told(cell_by_cell, "prefers")


@pytest.mark.parametrize("fields", [{}, {"libvirt_version": 9_000_000, "kernel": "5.14.0-70.el9"}])
def test_preferring_several_nodes_is_a_notice_elsewhere(fields):
    assert told(plan_of(PREFERRED, host=replace(ZEN1, **fields)), "needs libvirt 9.0")


@pytest.mark.parametrize(
    ("threads", "fields", "passed"),
    [
        (2, {"vendor": "Intel"}, True),
        (1, {"vendor": "Intel", "offline": frozenset(range(16, 32))}, False),
        (1, {"vendor": "Intel", "cmdline": "quiet"}, False),
        (1, {"vendor": "AMD", "cmdline": "quiet"}, True),
        (1, {"vendor": "AMD", "cmdline": "mitigations=auto,nosmt"}, False),
        (1, {"vendor": "AMD", "cmdline": "quiet", "offline": frozenset({16})}, False),
        (1, {"vendor": "AMD"}, False),
        (1, {"vendor": "", "offline": frozenset(range(16, 32))}, False),
    ],
)
def test_caches_are_not_passed_through_where_siblings_may_be_offline(threads, fields, passed):
    host = make_host(sockets=1, nodes=1, l3=2, cores=8, threads=threads, **fields)
    root, _ = build(host, vcpus=8 * threads)
    assert (root.find("cpu/cache") is not None) == passed


@pytest.mark.parametrize(
    ("page_kib", "mounted", "notices"),
    [(GIB, None, 0), (GIB, (GIB,), 0), (2 * MIB, (GIB,), 1)],
)
def test_a_plan_says_which_page_sizes_need_a_mount(page_kib, mounted, notices):
    host = replace(HOST, mounted_page_kib=mounted)
    plan = plan_of(vm("a", 2, 2, count=2, page_kib=page_kib), host=host)
    assert plan.notices.count(Code("hugetlbfs-mount-missing", "a1", "a2")) == notices


@pytest.mark.parametrize(("size", "notices"), [("1G", 1), ("2M", 0), ("none", 0)])
def test_offline_xml_comes_with_a_notice_if_its_pages_are_not_the_default(size, notices, vmplace):
    result = vmplace("plan", "--host", "epyc-7601", "--vms", 2, "--hugepages", size)
    assert result.stderr.count("need a hugetlbfs mount") == notices


GPU, AUDIO, PORT = "0000:41:00.0", "0000:41:00.1", "0000:40:01.0"


def with_gpu(audio_driver="snd_hda_intel", group=7, host=HOST):
    drivers = {PORT: "pcieport", GPU: "amdgpu", AUDIO: audio_driver}
    devices = (Device(a, 0, iommu_group=group, driver=driver) for a, driver in drivers.items())
    return replace(host, devices=tuple(devices))


def without_groups(host):
    return replace(host, devices=tuple(Device(d.address, d.node) for d in host.devices))


@pytest.mark.parametrize(
    ("host", "vcpus", "hostdevs", "fault"),
    [
        (with_gpu(), 2, (GPU,), f"group 7 with {AUDIO} (snd_hda_intel), which the host uses"),
        (with_gpu(group=None), 2, (GPU,), "the host shows no IOMMU"),
        (with_gpu(host=ZEN5), 280, (GPU, AUDIO), "separate address spaces"),
        (with_gpu(), 2, (GPU, AUDIO), None),
        (with_gpu("vfio-pci", host=ZEN5), 280, (GPU,), None),
        (with_gpu(None), 2, (GPU,), None),
        (replace(HOST, devices=(Device(GPU, 0), Device(AUDIO, 0))), 2, (GPU,), None),
    ],
)
def test_an_iommu_group_that_cannot_be_passed_is_told_and_not_started(host, vcpus, hostdevs, fault):
    request = vm("vm", vcpus, 16, hostdevs=hostdevs)
    domains = [read(*written(plan_of(request, host=without_groups(host))))]
    if fault is None:
        plan = plan_of(request, host=host)
        assert told(plan, "IOMMU") == check_startable(host, domains, {"vm"}) == []
        return
    if "no IOMMU" in fault:  # which the plan's kernel arguments may turn on
        assert told(plan_of(request, host=host), fault) == check_startable(host, domains) != []
    else:
        with pytest.raises(InputError, match=re.escape(fault)):
            plan_of(request, host=host)
    with pytest.raises(InputError) as error:
        check_startable(host, domains, {"vm"})
    assert fault in error.value.message


def test_two_guests_cannot_run_with_parts_of_one_group():
    host = with_gpu("vfio-pci")
    vms = vm("a", 2, 2, hostdevs=(GPU,)), vm("b", 2, 2, hostdevs=(AUDIO,))
    with pytest.raises(InputError, match=f'with {AUDIO} of "b"'):
        plan_of(*vms, host=host)
    a, b = map(read, written(plan_of(*vms, host=without_groups(host))))
    assert check_startable(host, [a], {"a"}) == []
    for arguments in (([a, b], {"a", "b"}), ([a], {"a"}, [b])):
        with raising(Code("cannot-start", "iommu-group-split")):
            check_startable(host, *arguments)
