"""A size that is left out is in proportion to the one that is given, and `max` is all."""

import pytest

from tests.support.planning import plan_again
from vmplace import parse_spec, plan, probe
from vmplace.errors import InputError
from vmplace.units import GIB

XEON, EPYC = probe("xeon-8480-8gpu"), probe("epyc-7601")


def spec_of(*entries):
    return parse_spec(f"vms: [{', '.join(f'{{{entry}}}' for entry in entries)}]")


def sizes(made):
    return [(len(vm.placement.pins), vm.placement.memory_kib / GIB) for vm in made.vms]


@pytest.mark.parametrize(
    ("host", "keys", "size"),
    [
        (XEON, "vcpus: 2", (2, 8)),  # 1 of 110 cores, and of about 960 GiB
        (XEON, "memory: 4GiB", (2, 4)),
        (XEON, "memory: 86GiB", (20, 86)),
        (XEON, "memory: 86GiB, cpus: one-per-core", (10, 86)),
        (XEON, "memory: 86GiB, cpus: shared", (20, 86)),
        (XEON, "vcpus: 20, cpus: shared", (20, 86)),
        (XEON, "vcpus: 2, memory: max", (2, 477)),
        (XEON, "vcpus: max, memory: 4GiB", (220, 4)),
        (XEON, "vcpus: max", (220, 956)),
        (XEON, "memory: max", (220, 956)),
        (EPYC, "vcpus: 14", (14, 28)),
        (EPYC, "memory: 28GiB", (14, 28)),
        (EPYC, "memory: 100GiB", (48, 100)),  # equal cells on four nodes
    ],
)
def test_the_missing_size(host, keys, size):
    assert sizes(plan(host, spec_of(f"name: vm, {keys}"))) == [size]


def test_each_vm_has_its_own_proportion_and_max_takes_the_rest():
    spec = spec_of("name: a, vcpus: 2", "name: b, vcpus: 8", "name: c, vcpus: 2, memory: max")
    a, b, c = sizes(plan(XEON, spec))
    assert (a, b) == ((2, 8), (8, 34))
    assert c[1] > 400
    spec = spec_of("name: a, memory: 400GiB", "name: b, memory: 4GiB, count: 10")
    assert sizes(plan(XEON, spec)) == [(92, 400), *[(2, 4)] * 10]


def test_a_size_is_smaller_if_that_is_what_fits():
    big = "name: big, nodes: 0, vcpus: 2, memory: 20GiB"
    assert sizes(plan(EPYC, spec_of(big, "name: vm, nodes: 0, vcpus: 12")))[1] == (12, 8)
    wide = "name: big, nodes: 0, vcpus: 12, memory: 1GiB"
    assert sizes(plan(EPYC, spec_of(wide, "name: vm, nodes: 0, memory: 20GiB")))[1] == (2, 20)


@pytest.mark.parametrize("given", ["vcpus: 2", "memory: 4GiB"])
def test_an_existing_vm_keeps_the_size_that_it_has(given):
    other = "memory" if given.startswith("vcpus") else "vcpus"
    first = plan(XEON, spec_of(f"name: vm, {given}, {other}: max"))
    again = plan_again(first, spec_of(f"name: vm, {given}"))
    assert (sizes(again), again.vms[0].kept) == (sizes(first), True)


def test_the_options_take_max_and_override_it(vmplace, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("vms: [{name: vm, vcpus: 2, memory: max}]")
    host = ("--host", "xeon-8480-8gpu")
    assert f">{4 * GIB}</memory>" in vmplace("plan", spec, "--memory", "4GiB", *host).stdout
    assert ">220</vcpu>" in vmplace("plan", spec, "--vcpus", "max", *host).stdout
    assert f">{477 * GIB}</memory>" in vmplace("plan", "--vcpus=2", "--memory=max", *host).stdout


@pytest.mark.parametrize("keys", ["domain: db, memory: max", "name: a, count: max, vcpus: max"])
def test_max_is_refused_where_it_has_no_meaning(keys):
    with pytest.raises(InputError):
        spec_of(keys)
