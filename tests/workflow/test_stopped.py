"""Stopped domains on libvirt's real QEMU driver: what they hold is taken."""

import json

import pytest

from tests.support.embed import small_domain
from vmplace.idset import parse_ids

pytestmark = pytest.mark.libvirt
HOST = ("--host", "epyc-7601")
ON_NODE_0 = "vms: [{name: new, vcpus: %d, memory: %dGiB, nodes: 0, %s}]"


def stranger(name, cpus, gib=1, extra=""):
    """A domain with a vCPU on each of these CPUs, and strict memory on node 0."""
    pins = "".join(f"<vcpupin vcpu='{i}' cpuset='{cpu}'/>" for i, cpu in enumerate(cpus))
    binding = "<numatune><memory mode='strict' nodeset='0'/></numatune>"
    extra += f"<cputune>{pins}</cputune>{binding}"
    return small_domain(name, extra, vcpus=len(cpus), mib=gib * 1024)


@pytest.fixture
def plan(vmplace, embed, tmp_path):
    def run(text, *options, status=0):
        (spec := tmp_path / "spec.yaml").write_text(text)
        where = ("-c", embed.uri, *HOST, "--hypervisor", "qemu")
        return vmplace("plan", spec, *where, *options, status=status)

    return run


def planned(plan, text, *options):
    return json.loads(plan(text, *options, "--format", "json").stdout)


def cpus(vm):
    return {cpu for pin in vm["placement"]["pins"] for cpu in parse_ids(pin)}


def test_a_new_vm_and_its_emulator_keep_off_a_stopped_domains_cores(plan, embed):
    embed.raw.defineXML(stranger("old", range(4)))
    spec = ON_NODE_0 % (4, 4, "hugepages: none")
    [vm] = planned(plan, spec)["vms"]
    threads = cpus(vm) | parse_ids(vm["placement"]["emulator"])
    assert {cpu % 64 for cpu in threads} <= {4, 5, 6, 7}
    embed.raw.defineXML(plan(spec).stdout)
    assert planned(plan, spec)["vms"][0]["kept"]


@pytest.mark.parametrize(("held", "gib"), [(range(1, 8), 1), ([1], 26)], ids=["cores", "memory"])
def test_a_refusal_names_the_domain_and_the_option(plan, embed, held, gib):
    embed.raw.defineXML(stranger("old", held, gib))
    spec = ON_NODE_0 % (4, 8, "cpus: dedicated")
    refusal = plan(spec, status=3).stderr
    assert '"old"' in refusal
    assert "--ignore-stopped" in refusal


@pytest.mark.parametrize(
    "spec",
    [
        ON_NODE_0 % (14, 24, "hugepages: 1G"),
        ON_NODE_0 % (4, 24, "emulator: core"),
        ON_NODE_0 % (4, 24, "cpus: shared"),
        "vms: [{name: new, per: node, vcpus: 2, memory: 1GiB}]",
        "vms: [{name: new, per: node, count: 2, vcpus: 2, memory: 1GiB}]",
    ],
)
def test_vms_that_a_stopped_domain_overlaps_already_stay(plan, embed, spec):
    before = planned(plan, spec)
    for vm in before["vms"]:
        embed.raw.defineXML(plan(spec, "--vm", vm["request"]["name"]).stdout)
    huge = "<memoryBacking><hugepages><page size='1' unit='G'/></hugepages></memoryBacking>"
    embed.raw.defineXML(stranger("old", range(8), 24, huge))
    after = planned(plan, spec)
    assert [vm["placement"] for vm in after["vms"]] == [vm["placement"] for vm in before["vms"]]
    assert sum(pool["count"] for pool in after["pages"] if pool["node"] == 0) <= 28


@pytest.mark.parametrize("shared", ["cores", "memory"])
def test_a_fix_puts_a_domain_on_what_no_stopped_domain_holds(
    plan, embed, vmplace, tmp_path, shared
):
    spec = ON_NODE_0 % (4, 20, "hugepages: none")
    ours = {cpu % 64 for cpu in cpus(planned(plan, spec)["vms"][0])}
    rest = sorted(set(range(1, 8)) - ours)
    embed.raw.defineXML(plan(spec).stdout)
    embed.raw.defineXML(stranger("old", rest[:2]))
    held, gib = (sorted(ours), 1) if shared == "cores" else (rest[2:4], 20)
    on_a_vcpu = f"<cputune><emulatorpin cpuset='{held[0]}'/>"
    embed.raw.defineXML(stranger("boot", held, gib).replace("<cputune>", on_a_vcpu)).setAutostart(1)
    vmplace("audit", "-c", embed.uri, *HOST, "--fix", "-o", tmp_path / "fix.json", status=None)
    vms = json.loads((tmp_path / "fix.json").read_text())["vms"]
    fixed = {vm["request"]["name"]: vm for vm in vms}
    vm, theirs = fixed["boot"], cpus(fixed["old"])  # its emulator is at fault too
    assert "new" not in fixed
    assert {cpu % 64 for cpu in cpus(vm)}.isdisjoint({*ours, *theirs})
    if shared == "memory":
        assert [cell["nodes"] for cell in vm["placement"]["cells"]] != ["0"]
