"""Input that could be read in two ways is refused, and what only looks so is not."""

import json

import pytest

HOST = ("--host", "epyc-7601")


@pytest.fixture
def plan(vmplace, tmp_path):
    def run(*options, status, vm=(), **keys):
        entry = {"name": "db", "vcpus": 2, "memory": "2GiB", **dict(vm)}
        (tmp_path / "spec.yaml").write_text(json.dumps({"vms": [entry], **keys}))
        return vmplace("plan", tmp_path / "spec.yaml", *options, status=status)

    return run


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("disk", "/a.qcow2, /b.qcow2"),
        ("disk", "/dev/sda,/dev/sdb"),
        ("disk", "/dev/sda /dev/sdb"),
        ("disk", "a.qcow2;b.RAW"),
        ("disk", "a.qcow2 b.qcow2"),
        ("disk", ["/a.qcow2,", "/b.qcow2"]),
        ("disk", {"path": "/a.qcow2, ~/b"}),
        ("network", "default, storage"),
        ("network", "bridge:br0 bridge:br1"),
        ("near", "enp65s0 enp66s0"),
        ("hostdev", "0000:41:00.0, 0000:c1:00.0"),
    ],
)
def test_several_items_in_one_value_are_refused(plan, key, value):
    assert "as a list: [" in plan(*HOST, vm={key: value}, status=2).stderr


@pytest.mark.parametrize(
    "path", ["/vms/Windows 11, old.qcow2", "/vms/a,b.img", "/vms/win 10.22h2 os.qcow2"]
)
def test_a_path_may_have_spaces_and_commas(plan, path):
    assert f'"{path}"' in plan(*HOST, vm={"disk": path}, status=0).stdout


def test_a_file_that_exists_may_have_any_name(plan, tmp_path):
    (disk := tmp_path / "a.img, b.img").touch()
    assert f'"{disk}"' in plan(*HOST, vm={"disk": disk.name}, status=0).stdout


@pytest.mark.parametrize(("names", "status"), [("db, web", 2), ("db[1,2]", 0)])
def test_a_waiver_takes_one_name_in_each_value(vmplace, tmp_path, names, status):
    waiver = {"rule": "unpinned", "reason": "idle", "domains": names}
    (waivers := tmp_path / "waivers.yaml").write_text(json.dumps({"waivers": [waiver]}))
    vmplace("audit", *HOST, "--waivers", waivers, status=status)


@pytest.mark.parametrize(
    ("one", "other", "status"),
    [
        ({"rack": "r1"}, {"rack": "R1"}, 2),
        ({"rack": "r1"}, {"rack": "r 1"}, 2),
        ({"rack": "r-1"}, {"rack": "r_01"}, 2),
        ({"rack": "row a"}, {"rack": "row  a"}, 2),
        ({"rack": "s\u00fcd"}, {"rack": "su\u0308d"}, 2),
        ({"rack": "r1", "data_hall": "a"}, {"rack": "r2", "datahall": "a"}, 2),
        ({"rack": "r1"}, {"Rack": " r1 "}, 3),  # one rack, so the two VMs cannot be apart
        ({"rack": "r1-1"}, {"rack": "r11"}, 0),
        ({"rack": "r1"}, {"rack": "r10"}, 0),
        ({"rack": "a", "row": "A"}, {"rack": "b", "row": "A"}, 0),
    ],
)
def test_two_spellings_of_a_label_are_refused(plan, tmp_path, one, other, status):
    hosts = [
        {"name": name, "host": "epyc-7601", "labels": labels}
        for name, labels in (("k1", one), ("k2", other))
    ]
    (fleet := tmp_path / "fleet.yaml").write_text(json.dumps({"hosts": hosts}, ensure_ascii=False))
    plan("--fleet", fleet, vm={"count": 2}, apart={"vms": ["db"], "by": "rack"}, status=status)
