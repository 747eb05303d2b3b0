"""Stopped domains on libvirt's real QEMU driver: what they hold is taken."""

import json

import pytest

from tests.support.embed import small_domain
from vmplace import api, probe
from vmplace.errors import DoesNotFitError
from vmplace.idset import parse_ids
from vmplace.units import GIB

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


@pytest.fixture
def full(embed, tmp_path):
    """A spec for one core, on this machine with a stopped domain pinned to all of its CPUs."""
    embed.raw.defineXML(stranger("old", sorted(probe(uri=embed.uri).cpus)))
    (spec := tmp_path / "one.yaml").write_text(
        "{hypervisor: qemu, reserve: {cores_per_node: 0}, "
        "vms: [{name: new, vcpus: 1, memory: 32MiB, hugepages: none, cpus: dedicated}]}"
    )
    return spec


def test_apply_uses_a_stopped_domains_cores_only_when_told_to(full, embed, vmplace):
    apply = ("apply", full, "-c", embed.uri)
    assert '"old"' in vmplace(*apply, "--yes", status=3).stderr
    vmplace(*apply, "--yes", "--ignore-stopped")
    vmplace(*apply, "--check")
    report = vmplace("audit", "-c", embed.uri, "--format", "json", status=None).stdout
    both = [f for f in json.loads(report)["findings"] if f["rule"] == "vcpu-pin-overlap"]
    assert [finding["severity"] for finding in both] == ["info"]


def test_a_saved_plan_remembers_the_choice(full, embed, vmplace, tmp_path):
    saved = tmp_path / "plan.json"
    text = vmplace("plan", full, "-c", embed.uri, "--ignore-stopped", "--format", "json").stdout
    saved.write_text(json.dumps({**json.loads(text), "ignore_stopped": False}))
    assert '"old"' in vmplace("apply", saved, "-c", embed.uri, "--yes", status=2).stderr
    saved.write_text(text)
    vmplace("apply", saved, "-c", embed.uri, "--yes")


def test_the_python_functions_take_the_choice(full, embed):
    with pytest.raises(DoesNotFitError):
        api.apply(api.load_spec(full), uri=embed.uri)
    assert api.plan(
        probe(uri=embed.uri), api.load_spec(full), uri=embed.uri, ignore_stopped=True
    ).vms
    assert api.apply(api.load_spec(full), uri=embed.uri, ignore_stopped=True).changed


@pytest.mark.parametrize("in_fleet", [False, True])
def test_capacity_and_fleets_count_stopped_domains(full, embed, vmplace, tmp_path, in_fleet):
    (fleet := tmp_path / "fleet.yaml").write_text(f"hosts: [{{name: a, connect: '{embed.uri}'}}]")
    where = ("--fleet", fleet) if in_fleet else ("-c", embed.uri)

    def room(*options):
        shown = vmplace("capacity", full, *where, *options, "--format", "json", status=None)
        return json.loads(shown.stdout)["total"]

    assert room() == 0 < room("--ignore-stopped")
    refusal = vmplace("plan", full, *where, "--format", "json", status=3).output
    assert "old" in refusal
    assert "--ignore-stopped" in refusal
    vmplace("plan", full, *where, "--ignore-stopped", "--format", "json")


def test_a_ballooned_guest_counts_at_its_full_size(plan, embed):
    balloon = "<currentMemory unit='GiB'>8</currentMemory>"
    embed.raw.defineXML(small_domain("big", balloon, mib=120 * 1024)).setAutostart(1)
    made = planned(plan, "vms: [{name: vm, count: 4}]")
    assert sum(budget["taken_kib"] for budget in made["budgets"]) >= 120 * GIB
    assert sum(pool["count"] * pool["page_kib"] for pool in made["pages"]) <= 111 * GIB
