"""An entry's first VM keeps its name and its disks as the count changes, on real libvirt."""

import json

import pytest
from lxml import etree

from tests.hypervisor.guests import images, stored

pytestmark = pytest.mark.libvirt


@pytest.fixture
def apply(embed, vmplace, tmp_path):
    images(tmp_path, "db", "db1", "db2", "db3")
    disk = f"{tmp_path}/$name.qcow2"
    defaults = {"cpus": "shared", "vcpus": 1, "memory": "32MiB", "disk": disk}

    def run(*entries, options=("--prune", "--yes"), command="apply", status=0, **keys):
        spec = {"id": "site", "defaults": defaults, "vms": entries, **keys}
        (path := tmp_path / "spec.yaml").write_text(json.dumps(spec))
        where = ("--hypervisor", "qemu", "--reserve-cores", 0, "-c", embed.uri)
        return vmplace(command, path, *where, *options, status=status)

    return run


def names(embed):
    return sorted(domain.name() for domain in embed.raw.listAllDomains())


def disks(embed, name):
    return [
        path.rpartition("/")[2] for path in etree.XML(stored(embed, name)).xpath("//disk//@file")
    ]


@pytest.mark.parametrize("options", [("--yes",), ("--prune", "--yes")])
def test_raising_the_count_keeps_the_vm_as_the_first(apply, embed, options):
    apply({"name": "db"})
    before = stored(embed, "db")
    apply({"name": "db", "count": 2}, options=options)
    assert names(embed) == ["db", "db2"]
    assert (stored(embed, "db"), disks(embed, "db2")) == (before, ["db2.qcow2"])
    apply({"name": "db", "count": 2}, options=("--prune", "--check"))
    apply({"name": "db"})
    assert (names(embed), stored(embed, "db")) == (["db"], before)


def test_lowering_the_count_to_one_keeps_the_first_vm(apply, embed):
    apply({"name": "db", "count": 2})
    before = stored(embed, "db1")
    apply({"name": "db"})
    assert (names(embed), stored(embed, "db1")) == (["db1"], before)
    apply({"name": "db"}, options=("--prune", "--check"))


@pytest.mark.parametrize("keys", [{"count": "max"}, {"per": "node"}, {"numbered": True}])
def test_other_ways_to_number_an_entry_keep_its_vm(apply, embed, keys):
    apply({"name": "db"})
    before = stored(embed, "db")
    apply({"name": "db", **keys, "disk": []} if keys.get("count") else {"name": "db", **keys})
    assert "db1" not in names(embed)
    assert etree.XML(stored(embed, "db")).findtext("uuid") == etree.XML(before).findtext("uuid")


def test_a_saved_plan_has_the_kept_name(apply, embed, vmplace, tmp_path):
    apply({"name": "db"})
    apply({"name": "db", "count": 2}, command="plan", options=("--out-dir", tmp_path / "out"))
    vmplace("apply", tmp_path / "out/plan.json", "-c", embed.uri, "--yes")
    assert names(embed) == ["db", "db2"]


def test_the_vm_of_another_entry_or_spec_is_not_taken_over(apply, embed):
    apply({"name": "db1"})
    apply({"name": "db1"}, {"name": "db"})
    assert names(embed) == ["db", "db1"]
    apply({"name": "db1"})
    apply({"name": "db"}, id="other")
    assert (names(embed), disks(embed, "db1")) == (["db", "db1"], ["db1.qcow2"])


def test_a_rule_that_names_the_entry_binds_the_kept_vm(vmplace, tmp_path):
    spec, out = tmp_path / "spec.yaml", tmp_path / "out"
    entry = "vms: [{name: db, vcpus: 2, memory: 1GiB, count: %d}]\n"
    spec.write_text(entry % 1)
    vmplace("plan", spec, "--host", "epyc-7601", "--out-dir", out)
    spec.write_text(entry % 10 + "together: {vms: db, by: socket}")
    shown = vmplace("plan", spec, "--host", "epyc-7601", "--existing", out, "--format", "json")
    vms = json.loads(shown.stdout)["vms"]
    assert [vm["request"]["name"] for vm in vms] == ["db", *(f"db{i}" for i in range(2, 11))]
    assert vms[0]["kept"]
    assert all(int(vm["placement"]["cells"][0]["nodes"]) < 4 for vm in vms)


def test_a_fleet_keeps_the_vm_on_its_host(vmplace, tmp_path):
    spec, fleet = tmp_path / "spec.yaml", tmp_path / "fleet.yaml"
    entry = "vms: [{name: db, vcpus: 2, memory: 1GiB, count: %d}]\napart: {vms: db, by: host}"
    spec.write_text(entry % 1)
    vmplace("plan", spec, "--host", "epyc-7601", "--out-dir", tmp_path / "old")
    spec.write_text(entry % 2)
    hosts = "{name: a, host: epyc-7601}, {name: b, host: epyc-7601, existing: old}"
    fleet.write_text(f"hosts: [{hosts}]")
    vmplace("plan", spec, "--fleet", fleet, "--out-dir", tmp_path / "new")
    written = {f"{path.parent.name}/{path.stem}" for path in tmp_path.glob("new/*/*.xml")}
    assert written == {"a/db2", "b/db"}
