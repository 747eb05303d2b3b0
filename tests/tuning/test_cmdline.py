from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hosts import make_host
from tests.support.said import Code, raising
from tests.tuning.plans import SMALL, guest, plan_of, small_host
from vmplace.host.bootargs import MAX_LENGTH, parse_bootargs
from vmplace.model.request import SetAside
from vmplace.tuning.cmdline import (
    boot_needs,
    cmdline_notices,
    cmdline_text,
    kernel_cmdline,
    xen_cmdline,
)
from vmplace.tuning.merge import merge_cmdline
from vmplace.units import GIB

PAGES = [(0, GIB, 4), (3, GIB, 2)]
OFF = "transparent_hugepage=never numa_balancing=disable"


def test_pools_are_counted_per_node_and_the_default_size_is_left_alone():
    plan = plan_of(pages=[(1, SMALL, 512), *PAGES])
    assert cmdline_text(plan) == (
        f"hugepagesz=1G hugepages=0:4,3:2 hugepagesz=2M hugepages=1:512 {OFF}\n"
    )
    assert cmdline_notices(plan) == []


@pytest.mark.parametrize(
    ("fields", "legacy", "count"),
    [
        ({"kernel": "5.15.0-91-generic"}, None, "16"),
        ({"kernel": "5.16.0"}, None, "0:4,3:2"),
        ({"kernel": "6.1.0"}, True, "16"),
        ({"kernel": "5.14.0"}, False, "0:4,3:2"),
        ({"arch": "ppc64le"}, None, "16"),
    ],
)
def test_kernels_without_node_counts_get_enough_for_every_node(fields, legacy, count):
    plan = plan_of(host=small_host(**fields), pages=PAGES)
    assert f"hugepages={count} " in kernel_cmdline(plan, legacy=legacy)
    assert (Code("pages-spread", "10 GiB") in cmdline_notices(plan, legacy=legacy)) == (
        count == "16"
    )


@pytest.mark.parametrize(("kernel", "count"), [("5.18.0", "8"), ("5.19.0", "24:2")])
def test_sparse_node_ids_need_a_later_kernel(kernel, count):
    host = small_host(kernel=kernel)
    host = replace(
        host,
        nodes=tuple(replace(node, id=8 * node.id, distances={}) for node in host.nodes),
        cores=tuple(replace(core, node=8 * core.node) for core in host.cores),
    )
    assert f"hugepages={count} " in kernel_cmdline(plan_of(host=host, pages=[(24, GIB, 2)]))


@given(
    st.dictionaries(
        st.tuples(st.integers(0, 3), st.sampled_from([SMALL, GIB])), st.integers(1, 14), min_size=1
    ),
    st.lists(st.sampled_from([32, 64]), min_size=4, max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_the_kernel_makes_the_pools_and_the_host_keeps_its_share(gib, sizes, double, legacy):
    host = small_host()
    host = replace(host, nodes=tuple(replace(n, memory_kib=sizes[n.id] * GIB) for n in host.nodes))
    scale = {node: 2 if double and sizes[node] == 64 else 1 for node in range(4)}
    needs = {(node, size): n * scale[node] * GIB // size for (node, size), n in gib.items()}
    plan = plan_of(host=host, pages=[(*key, count) for key, count in needs.items()])
    args = parse_bootargs(kernel_cmdline(plan, legacy=legacy), host)
    made = {(p.node, p.page_kib): p.count for p in args.pages}
    assert args.conflicts == ()
    assert legacy or made == needs
    if any(made.get(key, 0) < count for key, count in needs.items()):
        assert Code("pages-left-to-unit") in cmdline_notices(plan, legacy=legacy)
    for node in host.nodes:
        pooled = sum(size * count for (n, size), count in made.items() if n == node.id)
        assert pooled <= node.memory_kib - 3 * GIB


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (guest("b"), OFF),
        (guest("b", page_kib=None), "numa_balancing=disable"),
        (guest("b", nodes=()), "transparent_hugepage=never"),
        (guest("b", nodes=(), page_kib=None), ""),
    ],
)
def test_page_movers_stay_on_for_any_guest_that_needs_them(other, expected):
    assert kernel_cmdline(plan_of(taken=(other,))) == expected
    assert kernel_cmdline(plan_of(guest(), other)) == expected


def test_guests_left_to_numad_get_numa_balancing():
    plan = plan_of(guest(nodes=(), page_kib=None, automatic=True))
    assert kernel_cmdline(plan) == "numa_balancing=enable"


@pytest.mark.parametrize(
    ("kernel", "flags"),
    [
        (None, "managed_irq,domain,"),
        ("5.4.0", ""),
        ("4.18.0-147.el8.x86_64", ""),
        ("4.18.0-193.el8.x86_64", "managed_irq,domain,"),
        ("4.18.0-553.rt7.342.el8_10.x86_64", "managed_irq,domain,"),
        ("4.18.0-425-generic", ""),
    ],
)
def test_isolation_lists_come_from_one_partition(kernel, flags):
    host = small_host(kernel=kernel, isolated=frozenset({5, 6, 7}))
    plan = plan_of(
        host=host,
        isolate=frozenset({1, 17}),
        taken=(guest("old", cpus=(5, 9)),),
        set_aside=(SetAside("dpdk", frozenset({6})),),
    )
    cpus = "1,5-7,17"
    assert kernel_cmdline(plan) == (
        f"{OFF} isolcpus={flags}{cpus} nohz_full={cpus} rcu_nocbs={cpus} "
        "irqaffinity=0,4,8,12,16,20,24,28"
    )
    assert parse_bootargs(kernel_cmdline(plan), host).conflicts == ()


def test_idle_states_are_limited_in_the_drivers_that_the_host_has():
    def limited(**fields):
        return plan_of(host=small_host(**fields), max_cstate=1)

    assert kernel_cmdline(limited()) == f"{OFF} processor.max_cstate=1"
    assert kernel_cmdline(limited(vendor="Intel")).endswith("=1 intel_idle.max_cstate=1")
    assert kernel_cmdline(limited(arch="aarch64")) == OFF
    assert "max_cstate" in cmdline_notices(limited(arch="aarch64"))[0]


def test_a_long_line_is_shortened_and_one_too_long_is_refused():
    host = make_host(sockets=64, nodes=4, l3=1, cores=2)
    plan = plan_of(host=host, pages=[(node, SMALL, 10000) for node in range(256)])
    assert kernel_cmdline(plan) == f"hugepagesz=2M hugepages=2560000 {OFF}"
    scattered = replace(plan, isolate=frozenset(range(1, 1024, 2)))
    assert f"of the {MAX_LENGTH} bytes" in cmdline_notices(scattered)[-1]
    with raising(Code("past-limit", "2047")):
        merge_cmdline(boot_needs(scattered))


def test_dom0_is_the_hosts_share():
    plan = plan_of(hypervisor="xen", max_cstate=1)
    assert cmdline_text(plan) == "dom0_mem=12288M,max:12288M dom0_max_vcpus=8 max_cstate=1\n"
    assert kernel_cmdline(plan) == ""
    arm = replace(plan, host=small_host(arch="aarch64"))
    assert xen_cmdline(arm) == "dom0_mem=12288M dom0_max_vcpus=8"
    assert "dom0_mem" not in xen_cmdline(plan_of(hypervisor="xen", host_kib=0))


def merged(cmdline, *placements, **fields):
    plan = plan_of(*placements, host=small_host(cmdline=cmdline), **fields)
    return merge_cmdline(boot_needs(plan))


def test_merging_keeps_unrelated_arguments_and_adds_to_the_pools():
    own = 'root=/dev/sda1 acpi_osi="Windows 2015" isolcpus=9 default_hugepagesz=1G'
    guests = (guest(), guest("b", nodes=(3,), gib=2))
    change = merged(f"{own} hugepages=8 numa-balancing=disable -- single", *guests, pages=PAGES)
    pools = "vmplace.pages=1G/0/4,1G/3/2 hugepagesz=1G hugepages=0:6,1:2,2:2,3:4"
    assert change.merged == f"{own} {pools} {OFF} -- single"
    assert change.replaced == change.restored == ("hugepages=8", "numa-balancing=disable")
    again = merged(change.merged, *guests, pages=PAGES)
    assert again.merged == change.merged
    assert again.restored[:2] == ("hugepagesz=1G", "hugepages=8")


def test_pools_of_another_size_are_kept():
    assert "hugepagesz=2M hugepages=9 " in merged("hugepages=9", pages=PAGES).merged
    large = "hugepagesz=1G hugepages=112"
    assert merged(large, guest(page_kib=None)).merged == f"{large} numa_balancing=disable"
