"""Real domains on real hosts."""

import json

import pytest

HOSTS = (
    "capabilities/ampere-altra-2s.xml",
    "capabilities/xen-old-no-ids.xml",
    "hwloc/threadripper-2990wx-memoryless-v1.xml",
    "lscpu/core-i7-1370p-hybrid-e.txt",
    "sysfs/power9-gpu-nodes.tar.gz",
    "sysfs/xeon-6230-rt-isolcpus-pci.tar.gz",
    "sysfs/xeon-cpu0-node0-offline.tar.gz",
)


def findings(vmplace, corpus, domains, host, status):
    arguments = (corpus / "domains" / domains, "--host", corpus / "hosts" / host)
    return json.loads(vmplace("audit", *arguments, "--format", "json", status=status).stdout)


@pytest.mark.parametrize("host", HOSTS)
def test_every_domain_is_audited(vmplace, corpus, host):
    report = findings(vmplace, corpus, "", host, status=1)
    assert len(report["hosts"][0]["domains"]) == len(list(corpus.glob("domains/*.xml")))
    for form in ("table", "html"):
        arguments = (corpus / "domains", "--host", corpus / "hosts" / host, "--format", form)
        assert "vhostuser-not-shared" in vmplace("audit", *arguments, status=1).stdout


def test_a_well_pinned_workstation_has_only_its_balloon_and_its_caches(vmplace, corpus):
    """Six whole cores in two L3 groups, with the helpers on the other die.

    Its caches pass through, and so tell it of L3 groups of four cores, where the host's have three.
    """
    report = findings(vmplace, corpus, "vfio-win10-ryzen-3900x.xml", "lscpu/ryzen-3900x-e.txt", 1)
    rules = [finding["rule"] for finding in report["findings"]]
    assert rules == ["guest-l3-mismatch", "balloon-with-hugepages"]


def test_disabled_vcpus_that_align_a_guest_with_its_caches_are_no_fault(vmplace, corpus):
    host = "sysfs/ryzen-1600-2ccx.tar.gz"
    assert findings(vmplace, corpus, "vfio-win10-disabled-vcpus.xml", host, 0)["findings"] == []


def test_the_same_pins_on_another_cpu_are_no_longer_siblings(vmplace, corpus):
    report = findings(
        vmplace, corpus, "vfio-win10-disabled-vcpus.xml", "lscpu/ryzen-3900x-e.txt", 1
    )
    assert "smt-sibling-mismatch" in [finding["rule"] for finding in report["findings"]]
