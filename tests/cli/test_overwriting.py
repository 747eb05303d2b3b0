"""What `-o` and `host-config --out-dir` refuse to write over."""

import pytest

HOST = ("--host", "epyc-7601")


@pytest.mark.parametrize(
    "command",
    [("probe", *HOST, "-o"), ("audit", *HOST, "-o"), ("bench", "build", "-o"), ("stat", "--chart")],
)
@pytest.mark.parametrize("content", [b"QFI\xfb\0\0\0\3", bytes(512)])
def test_a_disk_image_is_not_overwritten(vmplace, tmp_path, command, content):
    (disk := tmp_path / "db.img").write_bytes(content)
    vmplace(*command, disk, status=2)
    assert disk.read_bytes() == content


def test_an_earlier_result_is_overwritten(vmplace, tmp_path):
    vmplace("probe", "--host", "xeon-8480", "-o", tmp_path / "host.json")
    vmplace("probe", *HOST, "-o", tmp_path / "host.json")
    assert "epyc-7601" in (tmp_path / "host.json").read_text()


@pytest.mark.parametrize("options", [(), ("--hook",), ("--hypervisor", "xen", "--cpus", "shared")])
def test_host_config_replaces_only_its_own_files(vmplace, tmp_path, options):
    command = ("host-config", "--vms", 4, *HOST, *options, "--out-dir", tmp_path)
    (readme := tmp_path / "README.txt").write_text("my notes")
    vmplace(*command, status=2)
    assert (list(tmp_path.iterdir()), readme.read_text()) == ([readme], "my notes")
    readme.unlink()
    assert vmplace(*command).stdout == vmplace(*command).stdout
