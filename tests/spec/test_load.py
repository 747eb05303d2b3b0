"""Spec files, as users type them."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.said import Code
from vmplace.errors import InputError
from vmplace.host.model import Pages
from vmplace.model.constraints import Group
from vmplace.model.request import Reserve, SetAside, Spec, VmRequest
from vmplace.spec import tree
from vmplace.spec.load import read_spec, read_spec_file
from vmplace.spec.merge import merge
from vmplace.units import GIB, MIB

SAMPLE = Path(__file__).parents[1] / "formats/spec-v1.yaml"


@pytest.fixture(autouse=True, params=["default", "without libyaml"])
def loader(request, monkeypatch):
    if request.param != "default":
        monkeypatch.setattr(tree, "_LOADER", yaml.BaseLoader)


def load(text):
    data = text if isinstance(text, bytes) else text.encode()
    return merge([read_spec(data, "s.yaml", Path("/specs"))])


def vm(keys):
    return load(f"vms:\n  - {{name: a, {keys}}}").vms[0]


def test_the_sample_sets_every_key():
    assert load(SAMPLE.read_bytes()) == Spec(
        vms=(
            VmRequest.of(
                "db",
                vcpus=24,
                memory_kib=48 * GIB,
                page_kib=GIB,
                iothreads=2,
                migratable=True,
                memory_mode="interleave",
                nodes=frozenset({0, 1, 2}),
                max_nodes=2,
                disks=("/specs/db.qcow2", "/dev/vg/log"),
                networks=("default",),
            ),
            VmRequest.of(
                "web",
                count=6,
                numbered=True,
                vcpus=4,
                memory_kib=4 * GIB,
                cpus="shared",
                weight=0.5,
                base="/specs/web.xml",
                networks=("bridge:br0",),
            ),
            VmRequest.of(
                "edge",
                count=None,
                numbered=True,
                per="socket",
                each=2,
                realtime=True,
                emulator="core",
                near=("eth0",),
                networks=("default",),
            ),
            VmRequest.of(
                "game",
                numbered=True,
                core_kind="fast",
                largest_l3=True,
                os="windows",
                hostdevs=("0000:41:00.0",),
                networks=("default",),
            ),
            VmRequest("win11", domain="win11"),
        ),
        reserve=Reserve(cores_per_node=1, memory_percent=10, per_vm_kib=512 * MIB),
        set_aside=(SetAside("dpdk", frozenset({2, 3, 66}), (Pages(0, GIB, 4),)),),
        groups=(Group("apart", "socket", ("db", "game1")), Group("together", "node", ("web",))),
        vcpus_per_cpu=4,
        max_cstate=1,
        hypervisor="kvm",
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n\n---\n" + text.replace("\n", "  \n\n") + "---\n",
        lambda text: text.replace("vcpus:", "vCPUs:").replace("max_nodes", "Max-Nodes"),
        lambda text: text.replace("shared", "Shared").replace("GiB", " gb"),
        lambda text: json.dumps(yaml.load(text, yaml.BaseLoader), indent=2),
        lambda text: json.dumps(
            {"$schema": "x", **yaml.safe_load(text.replace("0000:41:00.0", '"0000:41:00.0"'))}
        ),
    ],
)
def test_other_ways_of_saving_mean_the_same(resave):
    assert load(resave(SAMPLE.read_text())) == load(SAMPLE.read_text())


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("near: 0000:41:00.0", "near", ("0000:41:00.0",)),
        ("near: [41:00.1, pci_0000_C1_00_0]", "near", ("0000:41:00.1", "0000:c1:00.0")),
        ("hostdev: 10000:01:00.0", "hostdevs", ("10000:01:00.0",)),
        ("vcpus: 010", "vcpus", 10),
        ("network: no", "networks", ("no",)),
        ("hugepages: no", "page_kib", 0),
        ("hugepages: 2048K", "page_kib", 2 * MIB),
        ("realtime: no", "realtime", False),
        ("memory: 1.5G", "memory_kib", 1536 * MIB),
        ("nodes: 0", "nodes", {0}),
        ("nodes: [0, 4-6, ^5]", "nodes", {0, 4, 6}),
        ("count: max, vcpus: 2", "count", None),
        ("count: 1", "numbered", False),
        ("disk: ~/a.img", "disks", (str(Path.home() / "a.img"),)),
    ],
)
def test_values_mean_what_was_typed(keys, field, value):
    read = vm(keys)
    assert (vars(read) | vars(read.constraints) | vars(read.devices))[field] == value


@pytest.mark.parametrize("name", ["no", "010", "1e3", "0x10", "bücher"])
def test_names_stay_text(name):
    assert load(f"vms: [{{name: {name}}}]").vms[0].name == name


@pytest.mark.parametrize(
    ("keys", "reserve"),
    [
        ("memory: 12GiB", Reserve(total_memory_kib=12 * GIB)),
        ("memory: 7.5 %", Reserve(memory_percent=7.5)),
        ("memory_per_node: 2G, cores_per_socket: 0", Reserve(None, None, 0, None, 2 * GIB)),
        ('cpus: "0,64"', Reserve(cpus=frozenset({0, 64}))),
    ],
)
def test_reserve(keys, reserve):
    assert load(f"reserve: {{{keys}}}\nvms: {{name: a}}").reserve == reserve


def test_anchors_and_merges():
    spec = load(
        "x-small: &small {vcpus: 2, memory: 2G}\n"
        "x-other: &other {vcpus: 6, iothreads: 1}\n"
        "vms:\n"
        "  - &a {name: a, <<: [*small, *other]}\n"
        "  - {<<: *a, name: b, memory: 4G}\n"
    )
    shapes = [(vm.name, vm.vcpus, vm.memory_kib, vm.iothreads) for vm in spec.vms]
    assert shapes == [("a", 2, 2 * GIB, 1), ("b", 2, 4 * GIB, 1)]


def test_paths_start_beside_the_spec(tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("vms: [{name: a, disk: a.img}, {domain: old/b.xml}, {domain: c}]")
    a, b, c = merge([read_spec_file(path.read_bytes(), path)]).vms
    assert (*a.devices.disks, b.domain, c.domain) == (
        f"{tmp_path}/a.img",
        f"{tmp_path}/old/b.xml",
        "c",
    )


def test_the_most_vms():
    rows = [f"  - {{name: vm{i}, vcpus: 2, memory: 1GiB}}\n" for i in range(4096)]
    assert len(load("vms:\n" + "".join(rows)).vms) == 4096


BOMB = "x-0: &a0 [x, x]\n" + "".join(
    f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(60)
)
BAD_FILES = {
    "": "is empty",
    "# nothing\n---\n": "is empty",
    "vms: []": Code("usage"),
    "- name: a": Code("wrong-format"),
    "<domain type='kvm'/>": "is XML, not a spec",
    "vms:\n  - {name: a, vcp": "not valid YAML",
    "vms:\n\t- name: a": "line 2: not valid YAML|there is a tab",
    "version:\xa01\nvms: []": "no-break space",
    "vms:\n  - name: a\n    memory:": "line 3: memory has no value",
    "vms:\n  - name: a\n    vcpu: 4": 'line 3: unknown key "vcpu" in vms|did you mean "vcpus"?',
    "vm:\n  - name: a": 'line 1: unknown key "vm"|did you mean "vms"?',
    "vms:\n  - name: a\n    name: b": Code("invalid-spec", "3", "name", "2"),
    "vms:\n  - name: a\n  - name: a": Code("duplicate", "3", "a", "s.yaml", "2"),
    "vms: [{name: a, count: 3}, {name: a2}]": Code("duplicate", "a2"),
    "vms: [{name: a, ram: 4GiB}]": 'unknown key "ram"|did you mean "memory"?',
    "vms: [{name: a, ram: 4G, vcpus: 2, cores: 2, nic: x}]": Code("invalid-spec", "cores", "nic"),
    "vms: [{name: a, cpuset: 2-5}]": 'unknown key "cpuset"|vmplace chooses the CPUs',
    "vms: [{name: a, cpus: 2-5}]": "not one of the choices|vmplace chooses the CPUs",
    "vms: [{name: a, cpus: 4}]": "not one of the choices|use vcpus",
    "hosts: [{name: a}]": 'unknown key "hosts"|pass it with --fleet',
    "vms:\n  - name: a\n    vcpus:4\n    memory: 1GiB": "line 3: not valid YAML|a space after",
    "vms: [{vcpus: 2}]": "has no name",
    "vms: [db]": Code("invalid-spec", "db"),
    "vms: [{name: a}]\n---\nvms: [{name: b}]": "line 3: a second YAML document",
    "vms: [{name: a, count: 4096}, {name: b}]": Code("past-limit", "4097"),
    "vms: [{domain: a, disk: x}]": "disk is for new VMs",
    "vms: [{domain: a, name: b}]": "name is for new VMs",
    "vms: !!python/object/apply:os.getcwd []": "is not supported",
    "vms: &a [*a]": "has no anchor",
    "vms: [{<<: x}]": "merges only mappings",
    "{[a]: b}": "a key must be a word",
    "version: 2": "upgrade vmplace",
    "defaults: {count: 2}": Code("invalid-spec", "count"),
    "reserve: {cpus: 0-1,64-65}": "put a list of ids in quotes",
    "reserve: {memory: 100%}": Code("bad-value", "100%"),
    "reserve: {memory: 10}": Code("bad-value"),
    "vms: {name: a}\nreserve: {cpus: 0, cores_per_node: 1}": "share of CPUs is set in 2 ways",
    "vms: {name: a}\nreserve: {memory: 1G, memory_per_node: 1G}": "share of memory is set in 2",
    "vms: {name: a}\nreserve: {cpus: 0-3}\nset_aside: {name: x, cpus: 3-4}": Code(
        "contradiction", "3"
    ),
    "set_aside: {name: x}": "holds nothing",
    "set_aside: {name: x, hugepages: {node: 0, size: 1G}}": "has no count",
    "apart: {vms: [a, a]}": "one twice",
    "vms: {name: a}\napart: {vms: [a, b]}\ntogether: {vms: [b, a]}": Code("contradiction"),
    "vms: \x00": "control characters",
    b"\xff\xfev\x00": "not UTF-8",
    "vms: " + "[" * 100_000: "nest",
    "vms: " + "[" * 40 + "]" * 40: "nested past the limit of 32",
    "#" * (2 * 2**20 + 1): Code("past-limit"),
    BOMB: "aliases expand the file past the limit",
}
BAD_KEYS = {
    "memory: 4096": Code("bad-value", "4096"),
    "memory: 0G": Code("bad-value"),
    "memory: [1G]": "takes one value, not a list",
    "vcpus: 0": Code("bad-value"),
    "vcpus: 2.5": Code("bad-value"),
    "vcpus: null": "has no value",
    "count: lots": "or max",
    "weight: nan": Code("bad-value", "0"),
    "cpus: sharde": 'did you mean "shared"?',
    "hugepages: 3M": Code("bad-value"),
    "hugepages: yes": "write 1G, 2M or none",
    "realtime: maybe": Code("bad-value"),
    "near: 41:00": "not a PCI address",
    "nodes: 1024": Code("past-limit"),
    "network: vlan:5": "bridge:NAME",
    'disk: "rbd://pool/a"': "not a path",
    'disk: "a\\nb"': Code("bad-value"),
    "realtime: true, cpus: shared": "needs its own cores",
    "emulator: core, cpus: auto": "owns no core",
    "nodes: 0, cpus: auto": "numad picks the nodes",
    "each: 2": "each without per",
    "count: max": "add vcpus",
    "count: max, per: node": "both decide the number",
    "memory: 1.5G, hugepages: 1G": Code("invalid-spec", "1 GiB"),
}
UNSAFE_NAMES = ["../a", "a/b", ".a", "-a", "a b", "a\\nb", "a" * 65]
BAD = {
    **BAD_FILES,
    **{f"vms:\n  - {{name: a, {keys}}}": says for keys, says in BAD_KEYS.items()},
    **{f'vms: {{name: "{name}"}}': Code("bad-value", "name") for name in UNSAFE_NAMES},
}


@pytest.mark.parametrize("text", BAD, ids=lambda text: repr(text[:50]))
def test_bad_input_names_its_cause(text):
    with pytest.raises(InputError) as caught:
        load(text)
    if isinstance(BAD[text], Code):
        assert caught.value == BAD[text]
    else:  # what matters is how the message or the hint explains the mistake
        assert all(part in caught.value.as_notice() for part in BAD[text].split("|"))


@pytest.mark.parametrize("keys", BAD_KEYS)
def test_a_bad_key_is_found_by_its_line(keys):
    with pytest.raises(InputError, match="line 2"):
        load(f"vms:\n  - {{name: a, {keys}}}")
