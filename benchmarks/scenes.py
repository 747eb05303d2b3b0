"""The inputs of benchmarks/everything.py. Each scene is drawn from a seed, in a folder of its own.

A scene is a context manager. It gives the values that its cases name in braces. `scale` is 1 for
the usual size, and 10 for ten times the hosts, or ten times the nodes and VMs of one host.
"""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.daemons import daemons
from tests.support.embed import fresh_root, small_domain
from tests.support.hosts import make_host
from tests.support.machinefiles import MachineFiles
from tests.support.planted import capabilities
from vmplace import domain_xml, parse_spec, plan
from vmplace.host.cgroups import ROOT

_OWN_FOLDERS = """
import os
os.environ.update(VMPLACE_STATE_DIR="{folder}/state", VMPLACE_CONFIG_DIR="{folder}/etc")
"""
# The CPU time inside libvirt's C library is written to a file, to be left out.
_LIBVIRT_TIMED = """
import atexit, libvirt, time
from libvirt import libvirtmod
spent = []
def timed(call):
    def timing(*arguments):
        started = time.thread_time()
        try:
            return call(*arguments)
        finally:
            spent.append(time.thread_time() - started)
    return timing
vars(libvirtmod).update((k, timed(call)) for k, call in vars(libvirtmod).items() if k[:3] == "vir")
atexit.register(lambda: print(sum(spent), file=open("{folder}/libvirt-seconds", "w"), flush=True))
"""
# The daemons run on this machine, so the command is shown the hardware in host.xml instead.
_DRAWN_HARDWARE = """
with open("{folder}/host.xml") as file:
    drawn = file.read()
drawn, cpus = drawn[drawn.index("<topology>") : drawn.index("</host>")], drawn.count("<cpu id=")
def capabilities(connection, real=libvirt.virConnect.getCapabilities):
    before, _, rest = real(connection).partition("<topology>")
    return before + drawn + rest.partition("</cache>" if "</cache>" in rest else "</topology>")[2]
libvirt.virConnect.getCapabilities = capabilities
libvirt.virConnect.getCPUMap = lambda _: (cpus, [True] * cpus, cpus)
"""
_FOLDER_AS_MACHINE = """
import pathlib
from vmplace.hypervisor import enforcement
enforcement.THIS_MACHINE, os.geteuid = pathlib.Path("{folder}/root"), lambda: 0
"""


class Shape(NamedTuple):
    """A host's nodes. There are four in each socket."""

    nodes: int
    l3: int  # groups in each node
    l3_cores: int
    node_gib: int

    @property
    def cores(self):
        """The cores that VMs can have."""
        return self.nodes * (self.l3 * self.l3_cores - 1)

    @property
    def gib(self):
        """The memory that VMs can have."""
        return int(0.88 * self.nodes * self.node_gib)

    def host(self):
        return make_host(self.nodes // 4, 4, self.l3, self.l3_cores, gib=self.node_gib)


def _shape(folder, rng, scale=1):
    """Draw a host of 128 to 384 CPUs, times `scale`, and write it to host.xml."""
    shape = Shape(8 * scale, *rng.choice([(2, 4, 32), (2, 8, 128), (3, 8, 192)]))
    (folder / "host.xml").write_text(capabilities(shape.host()))
    return shape


def write_program(folder, prelude=""):
    """Write the file `vmplace`, which is the command, and `prelude`, which runs before it."""
    prelude = (_OWN_FOLDERS + prelude).format(folder=folder)
    (folder / "prelude").write_text(prelude)
    program = folder / "vmplace"
    program.write_text(f"#!{sys.executable}\n{prelude}\nfrom vmplace.cli.main import main\nmain()")
    program.chmod(0o755)


def _succeeds(folder, words):
    done = subprocess.run(["./vmplace", *words.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(f"vmplace {words}:\n{done.stderr}")
    return not done.returncode


def _vms(rng, prefix, count, cores, gib):
    """VMs of mixed kinds and sizes that need about this many cores and GiB in all."""
    kinds = [
        *[{"cpus": "dedicated"}] * 5,
        *[{"cpus": "shared"}] * 3,
        {"cpus": "dedicated", "iothreads": 1, "hugepages": "none"},
        {"cpus": "dedicated", "max_nodes": 2},
    ]
    return [
        {
            "name": f"{prefix}{i}",
            "vcpus": 2 * max(round(rng.uniform(0.2, 2.0) * cores / count), 1),
            "memory": f"{max(round(rng.uniform(0.2, 1.8) * gib / count), 1)}GiB",
            "disk": "/var/lib/libvirt/images/$name.qcow2",
            "network": "default",
            **rng.choice(kinds),
        }
        for i in range(count)
    ]


def _write_spec(path, vms, apart_by="node", **defaults):
    """One VM in four must be apart from the next one."""
    pairs = zip(vms[::8], vms[1::8], strict=False)
    rules = [{"vms": [a["name"], b["name"]], "by": apart_by} for a, b in pairs]
    spec = {"id": path.stem, "defaults": defaults, "vms": vms, "apart": rules}
    path.write_text(json.dumps({key: value for key, value in spec.items() if value}, indent=1))


def _fit(folder, name, vms, options, **settings):
    """Write a spec of as many of the VMs as `plan` places with these options."""
    while True:
        _write_spec(folder / name, vms, **settings)
        if _succeeds(folder, f"plan {name} {options}"):
            return
        vms = vms[: len(vms) * 19 // 20]


def _size(rng, shape):
    return f"--vcpus {rng.choice([2, 4, 8])} --memory {rng.randint(2, shape.node_gib // 4)}GiB"


@contextmanager
def nothing(folder, rng, scale):
    """No input but the bundled hosts."""
    gpus = {"name": "gpu", "count": rng.choice([4, 8]), "vcpus": rng.choice([4, 8])}
    gpus |= {"memory": "32GiB", "hostdev": {"class": "gpu"}}
    _write_spec(folder / "gpus.yaml", [*_vms(rng, "vm", 10, 20, 200), gpus])
    yield {}


@contextmanager
def host_on_paper(folder, rng, scale):
    """A host with up to 50 domains in `used`, some of which have clones in `cloned`.

    `old.yaml` fills the empty host. Three in ten of its VMs are removed to leave gaps.
    """
    shape = _shape(folder, rng, scale)
    size = _size(rng, shape)
    vms = _vms(rng, "old", rng.choice([30, 50]) * scale, 0.9 * shape.cores, 0.85 * shape.gib)
    _fit(folder, "old.yaml", vms, "--host host.xml --out-dir used")
    (folder / "cloned").mkdir()
    for file in sorted((folder / "used").glob("old*.xml")):
        if rng.random() < 0.3:
            file.unlink()
            continue
        text = Path(shutil.copy(file, folder / "cloned")).read_text()
        if rng.random() < 0.25:
            lines = text.replace(f"<name>{file.stem}<", f"<name>{file.stem}b<").splitlines()
            clone = "\n".join(line for line in lines if "<uuid>" not in line)
            (folder / f"cloned/{file.stem}b.xml").write_text(clone)
    for name, share in (("few", 0.2), ("filling", 0.38), ("excess", 0.55)):
        vms = _vms(rng, "new", 12 * scale, share * shape.cores, share * shape.gib)
        _write_spec(folder / f"{name}.yaml", vms)
    large = f"--vcpus {2 * int(0.7 * shape.cores / shape.nodes)} --memory {shape.node_gib // 2}GiB"
    yield {"size": size, "large": large, "many": 100 * scale}


@contextmanager
def pinned_by_hand(folder, rng, scale):
    """Fifty domains whose CPUs and memory are anywhere, so that many overlap."""
    shape = _shape(folder, rng, scale)
    total = shape.cores + shape.nodes
    (folder / "used").mkdir()
    for i in range(50 * scale):
        cores = rng.randint(1, max(shape.cores // (32 * scale), 1))
        first = rng.randrange(total - cores)
        cpus = [core + thread * total for core in range(first, first + cores) for thread in (0, 1)]
        pins = "".join(f"<vcpupin vcpu='{vcpu}' cpuset='{cpu}'/>" for vcpu, cpu in enumerate(cpus))
        (folder / f"used/vm{i}.xml").write_text(
            f"<domain type='kvm'><name>vm{i}</name><memory unit='GiB'>2</memory>"
            f"<vcpu>{len(cpus)}</vcpu><cputune>{pins if i % 5 else ''}</cputune>"
            f"<numatune><memory mode='strict' nodeset='{rng.randrange(shape.nodes)}'/></numatune>"
            "<os><type arch='x86_64' machine='q35'>hvm</type></os><cpu mode='host-passthrough'/>"
            "</domain>"
        )
    yield {}


def _definable(vms):
    """The VMs without what a daemon on this machine lacks."""
    return [{key: vm[key] for key in vm.keys() - {"disk", "network"}} for vm in vms]


@contextmanager
def connected_host(folder, rng, scale):
    """Two empty daemons, `old.yaml` with up to 50 VMs, and `new.yaml`, which has lost a third."""
    shape = _shape(folder, rng, scale)
    vms = _definable(_vms(rng, "vm", 50 * scale, 0.7 * shape.cores, 0.7 * shape.gib))
    _fit(folder, "old.yaml", vms, "--host host.xml", hugepages="none")
    spec = json.loads((folder / "old.yaml").read_text())
    spec["vms"] = [vm for i, vm in enumerate(spec["vms"]) if i % 8 < 5]
    (folder / "new.yaml").write_text(json.dumps(spec))
    write_program(folder, _LIBVIRT_TIMED + _DRAWN_HARDWARE)
    with daemons("a", "b") as (first, second):
        yield {"uri": first.uri, "other": second.uri, "size": _size(rng, shape)}


@contextmanager
def running_guests(folder, rng, scale):
    """Five small paused guests of an embedded driver, started by a process of their own."""
    start = (
        "import sys; from vmplace.hypervisor.connection import connect\n"
        "with connect(sys.argv[1], readonly=False) as connection:\n"
        "    for xml in sys.argv[2:]: connection.raw.defineXML(xml).createWithFlags(1)"
    )
    guests = [small_domain(f"vm{i}", vcpus=rng.randint(1, 4)) for i in range(5 * scale)]
    write_program(folder, _LIBVIRT_TIMED)
    with fresh_root() as uri:
        subprocess.run([sys.executable, "-c", start, uri, *guests], check=True)
        yield {"uri": uri}


def _write_fleet(folder, places):
    """Write fleet.yaml. Each of `places` has the keys that say where one host is."""
    hosts = [
        {"name": f"h{i}", "labels": {"rack": f"r{i // 5}"}, **place}
        for i, place in enumerate(places)
    ]
    (folder / "fleet.yaml").write_text(json.dumps({"hosts": hosts, "timeout": 600}))


def _fleet_specs(folder, rng, shape, hosts, keep=list, **defaults):
    """Write `old.yaml`, with 12 VMs for each host, and two specs of further VMs."""
    for name, each, share in (("old", 12, 0.65), ("few", 2, 0.1), ("excess", 6, 0.6)):
        vms = _vms(rng, name, each * hosts, share * hosts * shape.cores, share * hosts * shape.gib)
        _write_spec(folder / f"{name}.yaml", keep(vms), "host", **defaults)


@contextmanager
def fleet_on_paper(folder, rng, scale):
    """Ten hosts with 120 VMs. `empty.yaml` lists the same hosts without domains."""
    shape, hosts = _shape(folder, rng), range(10 * scale)
    size = _size(rng, shape)
    _fleet_specs(folder, rng, shape, len(hosts))
    _write_fleet(folder, [{"host": "host.xml"} for _ in hosts])
    (folder / "fleet.yaml").rename(folder / "empty.yaml")
    if not _succeeds(folder, "plan old.yaml --fleet empty.yaml --out-dir used"):
        sys.exit("the fleet's VMs do not fit")
    for i in hosts:
        (folder / f"used/h{i}").mkdir(exist_ok=True)
    _write_fleet(folder, [{"host": "host.xml", "existing": f"used/h{i}"} for i in hosts])
    yield {"size": size}


@contextmanager
def connected_fleet(folder, rng, scale):
    """Ten empty daemons, and `old.yaml` with 120 VMs."""
    shape = _shape(folder, rng)
    size = _size(rng, shape)
    _fleet_specs(folder, rng, shape, 10 * scale, _definable, hugepages="none")
    write_program(folder, _LIBVIRT_TIMED + _DRAWN_HARDWARE)
    with daemons(*(f"h{i}" for i in range(10 * scale))) as hosts:
        hosts[0].raw.getCapabilities()  # it probes QEMU, and the others use what it finds
        _write_fleet(folder, [{"connect": host.uri} for host in hosts])
        yield {"size": size}


@contextmanager
def running_machine(folder, rng, scale):
    """A host of 256 CPUs as a folder of plain files, on which ten guests have just started."""
    host = Shape(4, 4, 8, 128).host()
    machine = MachineFiles(folder / "root", host)
    vms = f"name: vm, count: {10 * scale}, vcpus: 2, memory: {rng.randint(1, 3)}GiB, hugepages: 2M"
    planned = plan(host, parse_spec(f"vms: [{{{vms}}}]"))
    for vm, xml in zip(planned.vms, domain_xml(planned).values(), strict=True):
        pins = {f"vcpu{vcpu}": pin for vcpu, pin in enumerate(vm.placement.pins)}
        machine.define(xml, vm.name)
        machine.start(xml, vm.name, pins | {"emulator": vm.placement.emulator})
    for number in range(500):
        machine.interrupt(number, str(rng.randrange(256)))
    threads = range(10, 2010)  # the kernel's own, for each CPU
    machine.write({f"{ROOT}/cgroup.threads": "\n".join(map(str, threads))})
    machine.write({f"proc/{n}/stat": f"{n} (migration/0) S 2 0 0 0 -1 69238848" for n in threads})
    write_program(folder, _FOLDER_AS_MACHINE)
    yield {}
