"""Domains drawn from combinations of libvirt's placement elements. A seed gives one domain."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

from tests.support.hosts import make_host
from vmplace.host.bundled import bundled_host
from vmplace.host.model import Host, Node
from vmplace.idset import format_ids
from vmplace.units import GIB

CELL_MIB = 256


def _with_far_memory(host):
    """The host with a further node that has memory and no CPUs, as CXL gives."""
    far = len(host.nodes)
    nodes = [replace(node, distances={**node.distances, far: 40}) for node in host.nodes]
    row = {node.id: 40 for node in nodes} | {far: 10}
    return replace(host, nodes=(*nodes, Node(far, 64 * GIB, distances=row)))


def hosts():
    """Hosts that differ in vendor, SMT, kinds of core, nodes, caches and software."""
    skipping = {group: group + 4 * (group // 4) for group in range(8)}
    return [
        bundled_host("epyc-7601"),
        bundled_host("xeon-8480"),
        bundled_host("core-i9-13900k"),
        make_host(nodes=2, cores=2, l3_ids=skipping, cgroup_version=2, libvirt_version=9_000_000),
        make_host(nodes=1, l3=1, cores=12, threads=1, vendor="Intel", cgroup_version=1),
        _with_far_memory(make_host(nodes=1, l3=1, cores=8, vendor="Intel")),
    ]


class Drawn(NamedTuple):
    """A domain, the host to place it on, and the keys of its entry in the spec."""

    xml: str
    host: Host
    entry: dict


def draw(seed, hosts):
    """The case of this seed."""
    rng = Random(seed)
    host = rng.choice(hosts)
    guest = _Guest(rng, host)
    return Drawn(guest.xml(), host, guest.entry())


class _Guest:
    def __init__(self, rng, host):
        self.rng, self.host, self.pick = rng, host, rng.choice
        self.vcpus = self.pick([1, 2, 3, 4, 4, 6, 8, 12])
        self.iothreads = self.pick([0, 0, 0, 1, 2, 4])
        self.style = self.pick(["none", "pool", "single", "single", "cores", "mixed", "auto"])
        with_cpus = min(self.pick([0, 0, 1, 2, 2, 3]), self.vcpus)
        step = self.vcpus / max(with_cpus, 1)
        self.cells = [range(round(i * step), round((i + 1) * step)) for i in range(with_cpus)]
        self.cells += [()] * (bool(with_cpus) and self.maybe(0.15))
        self.cell_mib = self.pick([CELL_MIB, CELL_MIB, CELL_MIB + 1, 1024, 1536])
        self.mib = self.cell_mib * max(len(self.cells), 1)
        self.hotplug = bool(self.cells) and self.maybe(0.35)

    def maybe(self, chance):
        return self.rng.random() < chance

    def some(self, chance, text):
        return text if self.maybe(chance) else ""

    def entry(self):
        choices = [
            {"cpus": "dedicated"},
            {"cpus": "shared"},
            {"cpus": "one-per-core"},
            {"hugepages": "none"},
            {"hugepages": "2M"},
            {"iothreads": self.pick([1, 3])},
            {"emulator": "core"},
            {"realtime": True},
            {"memory_mode": self.pick(["interleave", "preferred", "restrictive"])},
            {"own_l3": True},
            {"max_vcpus": 16},
            {"max_memory": "16GiB"},
            {"far_memory": "1GiB"},
            {"shared_vcpus": "0"},
            {"vcpus": self.pick([2, 10])},
            {"memory": "2GiB"},
        ]
        return self.pick(choices) if self.maybe(0.5) else {}

    def xml(self):
        most = f"<maxMemory slots='4' unit='GiB'>{self.pick([8, 8, 1500])}</maxMemory>"
        limit = f"<memtune><hard_limit unit='MiB'>{self.mib + 512}</hard_limit></memtune>"
        return f"""<domain type='{self.pick(["kvm", "kvm", "qemu"])}'>
  <name>vm</name>
  {most * self.hotplug}
  <memory unit='MiB'>{self.mib}</memory>
  {self.some(0.1, limit)}
  <memoryBacking>{self.backing()}</memoryBacking>
  {self.vcpu()}
  {f"<iothreads>{self.iothreads}</iothreads>" * bool(self.iothreads)}
  <cputune>{self.pins()}{self.weights()}</cputune>
  {self.numatune()}
  <os><type arch='x86_64' machine='{self.pick(["q35", "pc"])}'>hvm</type></os>
  <features><acpi/><apic/></features>
  {self.cpu()}
  <devices>
    <controller type='usb' model='none'/>{self.controller()}{self.memory_devices()}
    <memballoon model='none'/>
  </devices>
</domain>"""

    def backing(self):
        last = max(len(self.cells) - 1, 0)
        pages = [
            "<hugepages/>",
            "<hugepages><page size='2' unit='M'/></hugepages>",
            "<hugepages><page size='1' unit='G'/></hugepages>",
            f"<hugepages><page size='2' unit='M' nodeset='{last}'/></hugepages>",
            "<hugepages><page size='2' unit='M'/><page size='4' nodeset='0'/></hugepages>",
            "<hugepages><page size='2048'/><page size='1' unit='G' nodeset='0'/></hugepages>",
        ]
        others = [
            "<locked/>",
            "<source type='memfd'/><access mode='shared'/>",
            "<source type='anonymous'/>",
            "<allocation mode='immediate'/>",
            "<allocation mode='ondemand'/>",
        ]
        return self.some(0.4, self.pick(pages)) + self.some(0.3, self.pick(others))

    def vcpu(self):
        cpus = format_ids(self.host.node_cpus(self.pick(list(self.host.node_cores))))
        where = {"pool": f"cpuset='{cpus}'", "auto": "placement='auto'"}.get(self.style, "")
        if self.vcpus == 1 or not self.maybe(0.2):
            return f"<vcpu {where}>{self.vcpus}</vcpu>"
        current = self.rng.randrange(1, self.vcpus)
        states = "".join(
            f"<vcpu id='{v}' enabled='{'yes' if v < current else 'no'}' "
            f"hotpluggable='{'yes' if v else 'no'}'/>"
            for v in range(self.vcpus)
        )
        listed = self.some(0.5, f"<vcpus>{states}</vcpus>")
        return f"<vcpu {where} current='{current}'>{self.vcpus}</vcpu>{listed}"

    def pins(self):
        if self.style in ("none", "pool", "auto"):
            return ""
        cores = self.host.cores[self.rng.randrange(len(self.host.cores) // 4) :]
        threads = [(cpu, core) for core in cores for cpu in core.cpus]
        pins = [
            core.cpus if self.style == "cores" else [cpu] for cpu, core in threads[: self.vcpus]
        ]
        if self.style == "mixed":
            pins[:2] = [[cpu for core in cores[-2:] for cpu in core.cpus]] * len(pins[:2])
        text = "".join(
            f"<vcpupin vcpu='{v}' cpuset='{format_ids(p)}'/>" for v, p in enumerate(pins)
        )
        text += self.some(0.6, "<emulatorpin cpuset='0'/>")
        text += self.some(0.5 * self.iothreads, "<iothreadpin iothread='1' cpuset='0'/>")
        return text + self.some(0.1, "<vcpusched vcpus='0' scheduler='fifo' priority='1'/>")

    def weights(self):
        vcpus = f"vcpus='0-{self.vcpus - 1}'"
        cache = f"<cachetune {vcpus}><cache id='0' level='3' type='both' size='2' unit='MiB'/>"
        bandwidth = f"<memorytune {vcpus}><node id='0' bandwidth='40'/></memorytune>"
        shares = self.some(0.15, f"<shares>{self.pick([2, 2048, 20000])}</shares>")
        return shares + self.some(0.1, f"{cache}</cachetune>{self.some(0.5, bandwidth)}")

    def numatune(self):
        if self.style == "auto" or self.maybe(0.25):
            return ""
        nodes = sorted(self.host.memory_nodes)
        mode = self.pick(["strict", "strict", "preferred", "interleave", "restrictive"])
        whole = f"<memory mode='{mode}' nodeset='{self.pick(nodes)}'/>"
        each = "".join(
            self.some(0.8, f"<memnode cellid='{i}' mode='{mode}' nodeset='{self.pick(nodes)}'/>")
            for i in range(len(self.cells))
        )
        return f"<numatune>{self.pick([whole, whole + each, each])}</numatune>"

    def cpu(self):
        mode, model = self.pick(
            [
                ("host-passthrough", ""),
                ("host-passthrough", "<cache mode='passthrough'/>"),
                ("maximum", ""),
                ("host-model", ""),
                ("custom", ""),
                ("custom", "<model>Nehalem</model>"),
                ("custom", "<model>EPYC</model>"),
            ]
        )
        threads = self.pick([1, 2]) if self.vcpus % 2 == 0 else 1
        topology = f"<topology sockets='1' cores='{self.vcpus // threads}' threads='{threads}'/>"
        shared = self.some(0.15, "memAccess='shared'")
        cells = "".join(
            f"<cell id='{i}' {f'cpus={format_ids(vcpus)!r}' * bool(vcpus)} "
            f"memory='{self.cell_mib}' unit='MiB' {shared}/>"
            for i, vcpus in enumerate(self.cells)
        )
        numa = f"<numa>{cells}</numa>" * bool(cells)
        return f"<cpu mode='{mode}' check='none'>{model}{self.some(0.6, topology)}{numa}</cpu>"

    def controller(self):
        threads = range(1, self.iothreads + 1)
        mappings = [
            "".join(f"<iothread id='{t}'/>" for t in threads),
            "".join(f"<iothread id='{t}'><queue id='{t - 1}'/></iothread>" for t in threads),
        ]
        drivers = [f"<driver iothread='{self.iothreads}'/>"] + [
            f"<driver queues='{self.iothreads}'><iothreads>{mapping}</iothreads></driver>"
            for mapping in mappings
        ]
        scsi = f"<controller type='scsi' model='virtio-scsi'>{self.pick(drivers)}</controller>"
        return scsi * bool(self.iothreads)

    def memory_devices(self):
        if not self.hotplug or self.maybe(0.25):
            return ""
        cell = f"<node>{self.rng.randrange(len(self.cells))}</node>"
        source = self.pick(
            [
                "",
                "",
                "<source><pagesize unit='M'>2</pagesize></source>",
                "<source><pagesize>4</pagesize></source>",
                "<source><nodemask>0</nodemask></source>",
            ]
        )
        target = f"<size unit='GiB'>1</size>{cell}"
        if self.maybe(0.6):
            return f"<memory model='dimm'>{source}<target>{target}</target></memory>"
        target += "<block unit='M'>2</block><requested unit='M'>128</requested>"
        return f"<memory model='virtio-mem'>{source}<target>{target}</target></memory>"
