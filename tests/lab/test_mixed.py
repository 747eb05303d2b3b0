"""A mixed guest on the emulated NUMA host, checked against /proc."""

import pytest

from tests.support.placed import check_guest, observed, planned

pytestmark = pytest.mark.lab

UPF = """
reserve: {cpus: 0}
vms: [{name: upf, vcpus: 4, memory: 64MiB, shared_vcpus: 0-1, nodes: 1}]
"""


def test_a_mixed_guests_threads_are_where_the_plan_says(lab):
    (lab.share / "upf.yaml").write_text(UPF)
    upf = planned(lab, "upf.yaml")["upf"]
    lab.run("vmplace apply upf.yaml --start --allocate-hugepages --yes")
    check_guest(lab, upf)
    vcpus = dict(sorted(thread for thread in observed(lab, "upf")[0] if thread[0][:4] == "CPU "))
    pool, same_pool, first, second = vcpus.values()
    assert pool == same_pool and len(pool) > 1
    assert len(first) == len(second) == 1 and len(pool | first | second) == len(pool) + 2
    lab.run("vmplace apply upf.yaml --check")
