"""A host remembers its policy when its last domain has gone."""

import json

import pytest

import vmplace as api
from vmplace.hypervisor import notes
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.hostrecord import HostRecord, read_record

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]

VM = "{name: vm, vcpus: 1, memory: 8MiB, hugepages: none, cpus: dedicated}"


@pytest.fixture
def spec(site):
    """Write a spec with these VMs and further keys."""

    def write(more="", vms=VM):
        path = site.folder / "spec.yaml"
        path.write_text(f"id: site\nhypervisor: qemu\nvms: [{vms}]\n{more}")
        return path

    return write


@pytest.fixture
def dpdk(site):
    """A policy that leaves VMs the second of the two cores."""
    host = api.probe()
    cpus = [cpu for core in host.cores if site.cpus[1] not in core.cpus for cpu in core.cpus]
    listed = ",".join(map(str, cpus))
    return f"reserve: {{cores_per_node: 0}}\nset_aside: [{{name: dpdk, cpus: '{listed}'}}]"


def record(host):
    with connect(host.uri) as connection:
        return read_record(connection)


def set_aside(vmplace, host, spec):
    plan = json.loads(vmplace("plan", spec(), "-c", host.uri, "--format", "json").stdout)
    return [entry["name"] for entry in plan["set_aside"]]


@pytest.mark.parametrize("way", ["migrate", "drain"])
def test_a_policy_that_only_a_domain_records_outlasts_it(site, vmplace, spec, dpdk, way):
    vmplace("apply", spec(dpdk), "-c", site.a.uri, "--yes")
    site.a.raw.secretLookupByUsage(1, "/vmplace/record").undefine()  # as release 0.2.0 left it
    vmplace("apply", spec(dpdk), "-c", site.a.uri, "--check")
    vmplace(*(site.drain() if way == "drain" else site.migrate()))
    assert not site.a.raw.listAllDomains()
    assert set_aside(vmplace, site.a, spec) == ["dpdk"]


def test_it_outlasts_a_prune(site, vmplace, spec, dpdk):
    shared = VM.replace("dedicated", "shared")
    both = spec(dpdk, f"{shared}, {shared.replace('vm', 'old')}")
    vmplace("apply", both, "-c", site.a.uri, "--yes")
    site.a.raw.secretLookupByUsage(1, "/vmplace/record").undefine()
    vmplace("apply", spec(vms=shared), "-c", site.a.uri, "--prune", "--yes")
    site.a.raw.lookupByName("vm").undefine()
    assert set_aside(vmplace, site.a, spec) == ["dpdk"]


def test_every_command_sees_the_policy_of_an_empty_host(site, vmplace, spec, dpdk):
    (site.folder / "host.yaml").write_text(dpdk)
    at_a = "-c", site.a.uri
    vmplace("apply", spec(), "--policy", site.folder / "host.yaml", *at_a, "--yes")
    site.a.raw.lookupByName("vm").undefine()

    plan = api.plan(api.probe(uri=site.a.uri), api.load_spec(spec()), uri=site.a.uri)
    assert plan.vms[0].placement.pins == (frozenset({site.cpus[1]}),)
    assert "dpdk" in vmplace("host-config", spec(), *at_a, "--format", "json").output
    site.fleet.write_text(f"hosts: [{{name: a, connect: '{site.a.uri}'}}]")
    for where in (at_a, ("--fleet", site.fleet)):
        assert "dpdk" in vmplace("plan", spec(), *where).output
        two = spec(vms=f"{VM}, {VM.replace('vm', 'second')}")
        vmplace("apply", two, *where, "--yes", status=3)
        counted = vmplace("capacity", spec(), *where, "--format", "json").stdout
        assert [host["count"] for host in json.loads(counted)["hosts"]] == [1]

    site.define(site.b, "vm", core=0, start=False)
    vmplace("migrate", "vm", "-c", site.b.uri, "--to", site.a.uri, "--yes")
    assert site.core_of(site.a) == 1
    site.a.raw.lookupByName("vm").undefine()

    site.define(site.a, "theirs", core=0, start=False).setAutostart(1)
    assert "vm-on-set-aside" in {f.rule for f in api.audit_domains(uri=site.a.uri).findings}
    assert "dpdk" in vmplace("export", *at_a).stdout


def test_apply_records_it_once_and_rollback_restores_it(site, vmplace, spec, dpdk):
    at_a = "-c", site.a.uri, "--yes"
    vmplace("apply", spec(dpdk), *at_a)
    first = record(site.a)
    again = vmplace("apply", spec(dpdk), *at_a, "--format", "json").stdout
    assert not json.loads(again)["changed"] and record(site.a) == first

    vmplace("apply", spec("set_aside: []"), *at_a)
    site.a.raw.lookupByName("vm").undefine()
    assert set_aside(vmplace, site.a, spec) == []
    vmplace("rollback", *at_a, "--keep-edits")
    assert record(site.a) == first and set_aside(vmplace, site.a, spec) == ["dpdk"]
    vmplace("rollback", *at_a)
    assert record(site.a) == HostRecord()


def test_a_source_remembers_where_a_domain_went_until_it_is_back(site, vmplace):
    uuid = site.define(site.a, "vm", start=False).UUIDString()
    vmplace(*site.migrate())
    assert record(site.a).departure_of(uuid).to == site.b.uri
    vmplace("migrate", "vm", "--to", "a", "--fleet", site.fleet, *site.common, "--yes")
    assert (record(site.a).departure_of(uuid), record(site.b).departure_of(uuid).to) == (None, "a")


def test_keys_of_a_later_release_stay_and_damage_is_not_passed_over(site, vmplace, spec, dpdk):
    with connect(site.a.uri, readonly=False) as connection:
        later = {"format": "vmplace-record", "version": 1, "later": "<a & b>"}
        notes.write_note(connection, "record", json.dumps(later))
        vmplace("apply", spec(dpdk), "-c", site.a.uri, "--yes")
        assert json.loads(notes.read_note(connection, "record"))["later"] == "<a & b>"
        notes.write_note(connection, "record", "{")
    said = vmplace("plan", spec(), "-c", site.a.uri, status=4).stderr
    assert site.a.raw.secretLookupByUsage(1, "/vmplace/record").UUIDString() in said
