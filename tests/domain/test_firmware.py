"""Secure Boot, and the file of a new domain's firmware variables."""

from pathlib import Path

import pytest
from lxml import etree

from tests.domain.helpers import build, domain, schema_errors
from vmplace.errors import InputError


def features(root):
    return {f.get("name"): f.get("enabled") for f in root.iterfind("os/firmware/feature")}


@pytest.mark.parametrize(
    ("os", "secure_boot", "wanted"),
    [
        ("other", None, {}),
        ("other", False, {"enrolled-keys": "no"}),
        ("other", True, {"enrolled-keys": "yes", "secure-boot": "yes"}),
        ("windows", None, {"secure-boot": "yes"}),
        ("windows", False, {"enrolled-keys": "no", "secure-boot": "yes"}),
        ("windows", True, {"enrolled-keys": "yes", "secure-boot": "yes"}),
    ],
)
def test_firmware_is_asked_for_no_more_than_the_guest_needs(os, secure_boot, wanted):
    root, _ = build(firmware="uefi", os=os, secure_boot=secure_boot)
    assert features(root) == wanted
    secure = ["yes", "on"] if "secure-boot" in wanted else []
    assert root.xpath("os/loader/@secure | features/smm/@state") == secure
    assert not schema_errors(root)


def test_secure_boot_is_not_dropped_for_a_base_that_names_its_loader():
    base = domain()
    base.find("os").append(etree.fromstring("<loader type='pflash'>/code.fd</loader>"))
    with pytest.raises(InputError, match="secure_boot"):
        build(base_xml=base, firmware="uefi", secure_boot=True)


@pytest.mark.libvirt
@pytest.mark.parametrize("keys", ["firmware: uefi", "base: loader.xml", "base: arm.xml"])
def test_a_name_that_is_made_again_gets_new_variables(vmplace, embed, tmp_path, keys):
    loader = "<loader readonly='yes' type='pflash'>/code.fd</loader><nvram template='/vars.fd'/>"
    for name, system in {
        "loader": f"<os><type arch='x86_64' machine='q35'>hvm</type>{loader}</os>",
        "arm": "<os firmware='efi'><type arch='aarch64' machine='virt'>hvm</type></os>",
    }.items():
        text = f"<domain type='qemu'>{system}<features><acpi/></features><cpu/></domain>"
        (tmp_path / f"{name}.xml").write_text(text)
    if "arm" in keys and "aarch64" not in embed.raw.getCapabilities():
        pytest.skip("QEMU for aarch64 is not installed")

    def apply(*entries):
        size = "vcpus: 1, memory: 64MiB, cpus: shared, hugepages: none"
        vms = ", ".join(f"{{{entry}, {size}}}" for entry in ("name: stays", *entries))
        (tmp_path / "spec.yaml").write_text(f"{{id: site, hypervisor: qemu, vms: [{vms}]}}")
        vmplace("apply", tmp_path / "spec.yaml", "--prune", "-c", embed.uri, "--yes")

    def variables():
        return Path(etree.fromstring(embed.raw.lookupByName("a").XMLDesc()).findtext("os/nvram"))

    apply(f"name: a, {keys}")
    first = variables()
    assert first.parent.name == "nvram"
    first.write_bytes(b"keys")
    apply(f"name: a, {keys}")
    assert variables() == first
    apply()
    apply(f"name: a, {keys}")
    assert variables().parent == first.parent
    assert not variables().exists()
    for _ in ("the new domain", "the prune"):
        vmplace("rollback", "-c", embed.uri, "--yes")
    assert variables().read_bytes() == b"keys"
