"""For each rule, scenes that it must report, with a part of the evidence, and near misses."""

from dataclasses import replace

from tests.audit.domains import (
    ARGUMENT,
    HOST,
    HUGE,
    ONE_NODE,
    Seen,
    cores,
    domain,
    hostdev,
    pool_xml,
    scene,
    vm,
    with_node,
    with_pools,
    xml,
)
from tests.support.hosts import make_host
from tests.xen.reported import FREE_KIB, pool, xen_host
from vmplace.host.model import Device, Fence, Node, Pages, Tsc
from vmplace.idset import parse_ids
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.policy import HostPolicy, PolicyRecord, remembered_policy
from vmplace.model.request import SetAside
from vmplace.runtime.process import Region, Thread
from vmplace.runtime.system import Interrupt, System
from vmplace.units import GIB, MIB

FIRES, SPARED = [], []


def fires(rule, evidence, *vms, **fields):
    FIRES.append((rule, evidence, scene(*vms, **fields)))


def spares(rule, what, *vms, **fields):
    SPARED.append((rule, what, scene(*vms, **fields)))


def thread(name, role, index, cpus):
    return Thread(1, name, role, index, parse_ids(cpus), 0, 0.0)


def ram(cell=0, **mib):
    node_kib = {int(node[1:]): size * MIB for node, size in mib.items()}
    return Region(0, 4 * GIB, node_kib, 4, False, "bind", frozenset(), None, True, cell)


def running(text, threads=(), guest_ram=(), stored=None):
    return Seen(vm(stored or text, live=domain(text)), threads, guest_ram)


def distances(*values):
    rows = "".join(f"<sibling id='{i}' value='{value}'/>" for i, value in enumerate(values))
    return f"<distances>{rows}</distances>"


def windows(version):
    return (
        "<metadata><o:libosinfo xmlns:o='http://libosinfo.org/xmlns/libvirt/domain/1.0'>"
        f"<o:os id='http://microsoft.com/win/{version}'/></o:libosinfo></metadata>"
    )


def in_cell(cell):
    """The device on bus 0x41, behind an expander bus."""
    on_bus = "<address type='pci' bus='{}'/>"
    return (
        "<controller type='pci' index='1' model='pcie-expander-bus'>"
        f"<target busNr='254'><node>{cell}</node></target></controller>"
        f"<controller type='pci' index='2' model='pcie-root-port'>{on_bus.format(1)}</controller>"
    ) + hostdev(0x41).replace("</hostdev>", f"{on_bus.format(2)}</hostdev>")


def grouped_with(pci_class, driver):
    """A host whose GPU on bus 0x41 shares its IOMMU group with such a device."""
    gpu = Device("0000:41:00.0", 0, "0302", iommu_group=7)
    return replace(HOST, devices=(gpu, Device("0000:42:00.0", 0, pci_class, (), 7, driver)))


AMD = replace(HOST, vendor="AMD")
ISOLATED = replace(HOST, isolated=parse_ids("1-7,33-39"))
NO_MEMORY_ON_1 = with_node(replace(HOST.node[1], memory_kib=0))
CXL = with_node(Node(9, 64 * GIB))
HYBRID = replace(
    HOST, cores=tuple(replace(c, kind="slow") if c.cpus[0] in (0, 3) else c for c in HOST.cores)
)
DEVICES = replace(HOST, devices=(Device("0000:41:00.0", 2), Device("0000:42:00.0", None)))
B = xml("b", cores(3, 4))
TWO_NODES = {"pins": cores(1, 9), "nodes": "0-1", "emulator": "0,8"}
TWO_CELLS = TWO_NODES | {"cells": [("0-1", "0"), ("2-3", "1")]}
TWO_SOCKETS = {"nodes": "0,2", "emulator": "0,16"}
FIFO = "<vcpusched vcpus='0-3' scheduler='fifo' priority='1'/>"
IOTHREAD = "<iothreads>1</iothreads>"

rule = "cpu-unavailable"
fires(rule, "a vCPU is pinned to CPU 64, which the host does not", xml(pins=(1, 33, 2, 64)))
fires(
    rule,
    "the emulator is pinned to offline CPU 70",
    xml(emulator="0,70"),
    host=replace(HOST, offline=frozenset({70})),
)
fires(rule, "CPUs 64-71", pool_xml("a", "0-71"))
spares(rule, "an excluded CPU", pool_xml("a", "60-64,^64"))
spares(rule, "a vCPU that is not plugged in", xml(pins=(1, 33, 98, 99), vcpu="current='2'"))

rule = "bind-to-unusable-node"
fires(rule, "node 4, which the host does not have", xml(nodes="4"))
fires(rule, "node 1, where the host has no memory", xml(nodes="1"), host=NO_MEMORY_ON_1)
spares(rule, "memory without CPUs", xml(nodes="9"), host=CXL)
spares(rule, "a default that every memnode overrides", xml(**TWO_CELLS | {"nodes": "7"}))

rule = "hugepage-node-shortfall"
BOOT = "hugepagesz=1G hugepages=8"
fires(
    rule,
    "node 0 must supply 8 pages of 1 GiB, but the pool has 7",
    xml(backing=HUGE),
    xml("b", cores(3), backing=HUGE),
    host=with_pools([7, 20]),
)
fires(
    rule,
    "node 0 must supply 2048 pages of 2 MiB",
    xml(backing="<hugepages/>"),
    host=with_pools([8]),
)
fires(rule, "the host must supply 4 pages", xml(backing=HUGE, nodes=None), host=with_pools([1, 2]))
fires(
    rule,
    "node 1 must supply 2 pages",
    xml(**TWO_CELLS, backing=HUGE.replace("/>", " nodeset='1'/>")),
    host=with_pools([0, 1]),
)
fires(
    rule,
    "after the next boot the pool has 2",
    xml(backing=HUGE),
    host=with_pools([8], cmdline=BOOT),
)
fires(
    rule,
    "after the next boot the pool has 0",
    running(xml(backing=HUGE)),
    host=with_pools([4], free=[0]),
    system=System(next_cmdline="quiet"),
    connected=True,
)
fires(
    rule,
    "the free pages number 3",
    xml(backing=HUGE),
    host=with_pools([8], free=[3]),
    connected=True,
)
spares(
    rule,
    "a running VM's own pages",
    running(xml(backing=HUGE)),
    xml("b", cores(3), backing=HUGE),
    host=with_pools([8], free=[4]),
    connected=True,
)
spares(rule, "the file of a VM that runs", xml(backing=HUGE), host=with_pools([4], free=[0]))
spares(rule, "preferred mode", xml(backing=HUGE, mode="preferred"), host=with_pools([1, 3]))
spares(
    rule, "a set of nodes that has enough", xml(backing=HUGE, nodes="0-1"), host=with_pools([1, 3])
)
spares(
    rule,
    "the default size from the command line",
    xml(backing="<hugepages/>"),
    host=with_pools([4], cmdline="default_hugepagesz=1G hugepages=0:4"),
)
spares(
    rule,
    "the only pool, where the default is unknown",
    xml(backing="<hugepages/>"),
    host=with_pools([4], cmdline=None),
)
spares(
    rule,
    "pages from a hook",
    xml(backing=HUGE),
    host=with_pools([]),
    system=System(pool_hook="/etc/libvirt/hooks/qemu", next_cmdline="quiet"),
)
spares(
    rule,
    "pages from a unit",
    xml(backing=HUGE),
    host=with_pools([4]),
    system=System(pool_script="/etc/rc.local", next_cmdline="quiet"),
)
fires(
    rule,
    "after the next boot the pool has 3",
    xml(backing=HUGE),
    host=with_pools([8]),
    system=System(next_cmdline="hugepagesz=1G hugepages=0:8", own_pools=(Pages(0, GIB, 3),)),
)
spares(
    rule,
    "pages that only vmplace's own unit makes",
    xml(backing=HUGE),
    host=with_pools([4]),
    system=System(next_cmdline="quiet", own_pools=(Pages(0, GIB, 4),)),
)
spares(
    rule,
    "a size that vmplace's unit leaves to a boot loader that cannot be read",
    xml(backing=HUGE),
    host=with_pools([4]),
    system=System(own_pools=(Pages(0, 2 * MIB, 4),)),
)

rule = "node-memory-overcommit"
fires(rule, "40 GiB is bound to node 0, 8 GiB more", xml(gib=20), xml("b", cores(3), gib=20))
fires(rule, "12 GiB there outside pools", xml(gib=16), host=with_pools([20]))
fires(rule, "40 GiB is bound to node 0", xml(gib=20, backing=HUGE), xml("b", cores(3), gib=20))
fires(
    rule,
    "100 GiB is bound to nodes 0-2",
    xml(gib=50, nodes="0-1"),
    xml("b", cores(9), gib=50, nodes="1-2"),
)
spares(rule, "preferred mode", xml(gib=20), xml("b", cores(3), gib=20, mode="preferred"))
spares(rule, "huge pages in their pool", xml(gib=20, backing=HUGE), host=with_pools([20]))
spares(rule, "a set of nodes that has enough", xml(gib=20), xml("b", cores(3), gib=40, nodes="0-1"))

rule = "host-memory-starved"
fires(rule, "keeps 4 GiB of 128 GiB, after 124 GiB of huge pages", host=with_pools([31] * 4))
fires(
    rule,
    "60 GiB of locked guest memory",
    xml(gib=60, nodes=None, backing="<locked/>"),
    host=with_pools([16] * 4),
)
fires(rule, "locked guest memory", xml(gib=125, nodes=None, devices=hostdev(0x41)))
fires(
    rule, "64 GiB of ZFS's cache", host=with_pools([15] * 4), system=System(zfs_cache_kib=64 * GIB)
)
spares(
    rule,
    "a guest's pages beside their pool",
    xml(gib=112, nodes=None, backing=HUGE + "<locked/>"),
    host=with_pools([28] * 4),
)
fires(rule, "leave 0 KiB of node 0 for QEMU", xml(backing=HUGE), host=with_pools([32]))
spares(rule, "a full node that no guest is bound to", xml(), host=with_pools([0, 32]))
spares(rule, "memory that can swap", xml(gib=127, nodes=None))
spares(rule, "ZFS on an empty host", system=System(zfs_cache_kib=126 * GIB))

rule = "memory-oversubscribed"
fires(rule, "140 GiB of ordinary memory, and the host 128 GiB", pool_xml("a", None, gib=140))
spares(rule, "a dormant domain", vm(pool_xml("a", None, gib=140), dormant=True))
fires(
    rule,
    "140 GiB of ordinary memory",
    pool_xml(
        "a", None, gib=140, balloon="virtio", extra="<currentMemory unit='GiB'>90</currentMemory>"
    ),
)

rule = "vhostuser-not-shared"
NIC = "<interface type='vhostuser'/>"
CELLS = xml(**TWO_CELLS, devices=NIC)
fires(rule, "vhost-user interface", xml(devices=NIC, backing=HUGE))
fires(rule, "virtiofs", xml(devices="<filesystem><driver type='virtiofs'/></filesystem>"))
fires(rule, "not all of its memory", CELLS.replace("<cell ", "<cell memAccess='shared' ", 1))
spares(rule, "sharing on every cell", CELLS.replace("<cell ", "<cell memAccess='shared' "))
spares(rule, "sharing in memoryBacking", xml(devices=NIC, backing="<access mode='shared'/>"))

rule = "rt-starves-emulator"
fires(rule, "the emulator is on CPU 1, with its own", xml(cputune=FIFO, emulator="1"))
fires(
    rule,
    "I/O thread 1 is on CPU 2",
    xml(cputune=FIFO + "<iothreadpin iothread='1' cpuset='2'/>", extra=IOTHREAD),
)
fires(
    rule,
    "the emulator is on CPUs 1-2",
    xml(pins=(1, 2), threads=1, cputune=FIFO, emulator=None, vcpu="cpuset='1-2'"),
)
fires(rule, "a's real-time vCPUs", xml(cputune=FIFO), xml("b", cores(3), emulator="2"))
fires(rule, "CPU 1", xml(cputune=FIFO, emulator="0-1"), host=ISOLATED)
spares(rule, "an emulator elsewhere", xml(cputune=FIFO))
spares(rule, "an emulator that can move away", xml(cputune=FIFO, emulator="0-1"))
spares(rule, "the housekeeping vCPU", xml(cputune=FIFO.replace("0-3", "1-3"), emulator="1"))

rule = "large-guest-prereqs"
IOAPIC = "<features><ioapic driver='qemu'/></features>"
IOMMU = "<iommu model='intel'><driver intremap='on' eim='on'/></iommu>"
fires(
    rule, "lacks a q35 machine, a split I/O APIC, an IOMMU", pool_xml("a", None, 256, machine="pc")
)
fires(rule, "lacks an IOMMU", pool_xml("a", None, 256, extra=IOAPIC))
fires(
    rule,
    "198 vCPUs have APIC ids up to 321",
    pool_xml("a", None, 198, topology="sockets='3' cores='33' threads='2'"),
)
spares(rule, "255 vCPUs", pool_xml("a", None, 255, machine="pc"))
spares(rule, "all the settings", pool_xml("a", None, 256, extra=IOAPIC, devices=IOMMU))
spares(rule, "Arm", pool_xml("a", None, 256).replace("x86_64", "aarch64"))
spares(
    rule,
    "a libvirt that adds the IOMMU",
    pool_xml("a", None, 256),
    host=replace(HOST, libvirt_version=10_010_000),
)

rule = "emulator-misses-node"
MISSES = TWO_CELLS | {"emulator": "0", "backing": HUGE}
fires(rule, "pages are on node 1, but the emulator has CPUs only on node 0", xml(**MISSES))
fires(rule, "node 1", xml(**MISSES), host=replace(HOST, libvirt_version=9_000_000))
fires(rule, "node 1", xml(**MISSES | {"backing": "<allocation mode='immediate'/>"}))
spares(rule, "a CPU on each node", xml(**MISSES | {"emulator": "0,8"}))
spares(rule, "ordinary pages", xml(**MISSES | {"backing": ""}))
spares(rule, "an unpinned emulator", xml(**MISSES | {"emulator": None}))
spares(rule, "restrictive mode", xml(**MISSES, mode="restrictive"))
spares(rule, "one cell over both nodes", xml(**MISSES | {"cells": ()}))
spares(rule, "a later libvirt", xml(**MISSES), host=replace(HOST, libvirt_version=9_002_000))
spares(rule, "a guest that did start", running(xml(**MISSES)))

rule = "domain-unreadable"
fires(rule, "is empty", xml(), unreadable={"b.xml": "b.xml is empty"})
spares(rule, "a sound domain", xml())

rule = "vcpu-pin-overlap"
fires(rule, "a and b both pin a vCPU to CPUs 2,34", xml(), xml("b", cores(2, 3)))
fires(rule, "vCPUs 0,2 share CPU 1", xml(pins=cores(1, 1)))
spares(rule, "one pool", pool_xml("a", "1-7"), pool_xml("b", "1-7"))
spares(rule, "vCPUs that are not plugged in", xml(vcpu="current='2'"), xml("b", cores(2, 3)))

rule = "core-shared-across-vms"
fires(
    rule,
    "a on CPUs 1-2 and b on CPUs 33-34 share 2 cores",
    xml(pins=(1, 2), threads=1),
    xml("b", (33, 34), threads=1),
)
spares(rule, "whole cores", xml(), B)
spares(rule, "pools on sibling threads", pool_xml("a", "1-7"), pool_xml("b", "33-39"))
spares(rule, "what is an overlap already", xml(), xml("b", (2,), threads=1))

rule = "l3-not-own"
OWN_L3 = """<metadata><v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'
  own_l3='yes'/></metadata>"""
owner = xml(pins=(4, 36), extra=OWN_L3)
fires(rule, "b has threads in the L3 groups of a (CPUs 6,38)", owner, xml("b", (6, 38)))
fires(rule, "CPU 7", owner, xml("b", (1, 33), emulator="7"))
fires(rule, "CPUs 6-7", owner, pool_xml("b", "1-3,6-7"))
spares(rule, "a VM in another group", owner, xml("b", (1, 33)))
spares(rule, "a group that nobody asked for", xml(pins=(4, 36)), xml("b", (6, 38)))

rule = "shared-on-dedicated"
fires(rule, "b floats over the cores of a (CPU 2)", xml(), pool_xml("b", "2-7"))
fires(rule, "CPU 33", xml(pins=(1,), threads=1), pool_xml("b", "33-39"))
fires(rule, "b is unpinned", xml(), pool_xml("b", None))
spares(rule, "a pool that excludes them", xml(), pool_xml("b", "0-7,^1,^2"))
spares(rule, "one pool", pool_xml("a", "1-7"), pool_xml("b", "1-7"))
spares(rule, "isolated CPUs", xml(), pool_xml("b", None), host=ISOLATED)

rule = "no-housekeeping-cpu"
fires(
    rule, "all of the host's 32 cores", xml(pins=cores(*range(16))), xml("b", cores(*range(16, 32)))
)
spares(rule, "one core left", xml(pins=cores(*range(1, 32))))
spares(rule, "a pool over every CPU", pool_xml("a", "0-63", 64))

rule = "smt-sibling-mismatch"
fires(
    rule,
    "vCPUs 0-1 are siblings to the guest, but are on different cores (CPUs 1-2)",
    xml(pins=(1, 2, 3, 4)),
)
fires(rule, "vCPUs 0-1 are separate cores to the guest, but are on one core", xml(threads=1))
fires(rule, "separate cores", xml(topology=""))
spares(rule, "an odd count", xml(pins=(1, 33, 2), threads=1))
spares(rule, "one vCPU per core", xml(pins=(1, 2, 3, 4), threads=1))
spares(rule, "siblings that float in their core", xml(pins=("1,33", "1,33", "2,34", "2,34")))
spares(rule, "a pool", pool_xml("a", "1-7", 4, threads=2))
spares(
    rule,
    "half of a wide core",
    xml(pins=(1, 9), nodes=None),
    host=make_host(sockets=1, nodes=1, threads=4),
)

rule = "amd-topoext-missing"
fires(rule, "does not require topoext", xml(), host=AMD)
fires(
    rule,
    "turned off",
    xml(cpu_mode="host-model", cpu="<feature policy='disable' name='topoext'/>"),
    host=AMD,
)
spares(rule, "topoext", xml(cpu="<feature policy='require' name='topoext'/>"), host=AMD)
spares(rule, "one thread", xml(pins=(1, 2), threads=1), host=AMD)
spares(rule, "an EPYC model", xml(cpu_mode="custom", cpu="<model>EPYC-Rome</model>"), host=AMD)
spares(rule, "Intel", xml())

rule = "guest-numa-mismatch"
THREE = {"pins": cores(1, 9, 17), "emulator": "0,8,16", "gib": 6}
fires(rule, "the guest has vCPUs on nodes 0-1, but sees one node", xml(**TWO_NODES))
fires(rule, "cell 0 has vCPUs on nodes 0-1", xml(**TWO_CELLS | {"pins": (1, 9, 33, 41)}))
fires(
    rule,
    "cell 2 is nearer than cell 1",
    xml(**THREE, cells=[("0-1", "0", distances(10, 32, 16)), ("2-3", "1"), ("4-5", "2")]),
)
spares(rule, "true cells", xml(**TWO_CELLS))
spares(
    rule,
    "distances in the right order",
    xml(**THREE, cells=[("0-1", "0", distances(10, 12, 21)), ("2-3", "1"), ("4-5", "2")]),
)
spares(rule, "interleave", xml(**TWO_NODES, mode="interleave"))
spares(rule, "a pool over two nodes", pool_xml("a", "1-15", nodes="0-1"))
spares(rule, "a node without memory", xml(**TWO_NODES | {"nodes": "0"}), host=NO_MEMORY_ON_1)

rule = "guest-cell-splits-topology"
fires(rule, "guest socket 0", xml(**TWO_CELLS, topology="sockets='1' cores='2' threads='2'"))
fires(rule, "guest cores 0-1", xml(**TWO_NODES, cells=[("0,2", "0"), ("1,3", "1")]))
spares(
    rule,
    "a die for each cell",
    xml(**TWO_CELLS, topology="sockets='1' dies='2' cores='1' threads='2'"),
)
spares(
    rule,
    "unequal cells",
    xml(
        pins=cores(1, 2, 9),
        cells=[("0-3", "0"), ("4-5", "1")],
        topology="sockets='1' cores='3' threads='2'",
    ),
)
spares(rule, "no topology", xml(**TWO_CELLS, topology=""))

rule = "windows-socket-limit"
fires(rule, "4 sockets, one for each vCPU", xml(topology="", extra=windows(11)))
fires(
    rule,
    "4 sockets",
    xml(topology="sockets='4' cores='1' threads='1'", extra="<features><hyperv/></features>"),
)
spares(rule, "Windows Server", xml(topology="", extra=windows("2k22")))
spares(rule, "two sockets", xml(**TWO_CELLS, extra=windows(11)))
spares(rule, "sockets for hotplug", xml(topology="", vcpu="current='2'", extra=windows(11)))

rule = "mixed-core-types"
fires(rule, "vCPUs 0-1 on fast cores, vCPUs 2-3 on slow", xml(pins=cores(2, 3)), host=HYBRID)
spares(rule, "an emulator on slow cores", xml(), host=HYBRID)
fires(rule, "may run on both fast and slow cores (CPUs 1-7)", pool_xml("a", "1-7"), host=HYBRID)
spares(rule, "a pool of one kind", pool_xml("a", "4-7"), host=HYBRID)
spares(rule, "no pins", pool_xml("a", None), host=HYBRID)
fires(rule, "its emulator may run on another kind", xml(), host=replace(HYBRID, arch="aarch64"))

rule = "guest-l3-mismatch"
TWO_GROUPS, PASSTHROUGH = cores(*range(8, 16)), "<cache mode='passthrough'/>"
fires(rule, "in 2 L3 groups, and it is shown them as one", xml(pins=cores(3, 4)))
fires(rule, "shown them as one", xml(pins=cores(1, 2, 3, 5, 6, 7), cpu=PASSTHROUGH), host=AMD)
spares(
    rule,
    "a die for each",
    xml(pins=cores(3, 4), topology="sockets='1' dies='2' cores='1' threads='2'"),
)
spares(rule, "unequal groups", xml(pins=cores(2, 3, 4)))
spares(rule, "caches that pass through truly", xml(pins=TWO_GROUPS, cpu=PASSTHROUGH), host=AMD)

rule = "amd-topoext-missing"
fires(rule, "its -cpu argument lacks topoext", xml(extra=ARGUMENT.format("kvm=off")), host=AMD)
spares(rule, "a -cpu argument", xml(extra=ARGUMENT.format("+invtsc,+topoext")), host=AMD)

rule = "device-node-hidden"
GPU_ON_1 = replace(
    HOST, devices=(Device("0000:41:00.0", 1, "0302"), Device("0000:42:00.0", 1, "0c03"))
)
fires(
    rule,
    "not shown the cell of 0000:41:00.0 (cell 1)",
    xml(**TWO_CELLS, devices=hostdev(0x41)),
    host=GPU_ON_1,
)
fires(
    rule, "shown in cell 0, but is near cell 1", xml(**TWO_CELLS, devices=in_cell(0)), host=GPU_ON_1
)
spares(rule, "an expander bus", xml(**TWO_CELLS, devices=in_cell(1)), host=GPU_ON_1)
spares(rule, "one cell", xml(devices=hostdev(0x41)), host=GPU_ON_1)
spares(rule, "a USB card", xml(**TWO_CELLS, devices=hostdev(0x42)), host=GPU_ON_1)

rule = "iommu-group-split"
PASSING = xml(devices=hostdev(0x41))
fires(rule, "0000:42:00.0 (ahci), which the host uses", PASSING, host=grouped_with("0106", "ahci"))
spares(rule, "a bridge", PASSING, host=grouped_with("0604", "shpchp"))
spares(rule, "a member on vfio-pci", PASSING, host=grouped_with("0106", "vfio-pci"))
spares(
    rule,
    "the whole group",
    xml(devices=hostdev(0x41) + hostdev(0x42)),
    host=grouped_with("0106", "ahci"),
)

rule = "isolation-splits-core"
fires(
    rule,
    "isolates CPUs 33-34, but not the siblings 1-2",
    xml(),
    host=replace(HOST, isolated=parse_ids("33-34")),
)
spares(rule, "whole cores", xml(), host=ISOLATED)

rule = "rt-not-isolated"
fires(rule, "CPUs 1-2,33-34, which the kernel does not isolate", xml(cputune=FIFO))
spares(rule, "isolated CPUs", xml(cputune=FIFO), host=ISOLATED)
spares(
    rule,
    "services elsewhere",
    xml(cputune=FIFO),
    host=replace(HOST, cmdline="systemd.cpu_affinity=0,32"),
)

rule = "memory-remote"
fires(rule, "memory on node 2, but vCPUs on node 0", xml(nodes="2"))
fires(rule, "cell 0 has memory on node 1", xml(**TWO_NODES, cells=[("0-1", "1"), ("2-3", "0")]))
fires(rule, "unpinned vCPUs that may run on nodes 1-3", pool_xml("a", None, nodes="0"))
spares(rule, "interleave", xml(nodes="1-3", mode="interleave"))
spares(rule, "one node", pool_xml("a", None, nodes="0"), host=ONE_NODE)
spares(rule, "memnode over memory", xml(**TWO_CELLS | {"nodes": "3"}))
spares(rule, "the nearest memory", xml(pins=cores(9)), host=NO_MEMORY_ON_1)
spares(rule, "CXL memory", xml(nodes="9"), host=CXL)

rule = "memory-unbound"
fires(rule, "pinned to node 0, but its memory is unbound", xml(nodes=None))
fires(rule, "cell 1", xml(**TWO_NODES | {"nodes": None}, cells=[("0-1", "0"), ("2-3", None)]))
spares(rule, "one node", xml(nodes=None), host=ONE_NODE)
spares(rule, "interleave", xml(nodes="0-3", mode="interleave"))
spares(rule, "a pool over every node", pool_xml("a", "1-63", nodes=None))
spares(rule, "numad", pool_xml("a", None, vcpu="placement='auto'"))

rule = "socket-straddle"
fires(rule, "its 2 cores are on sockets 0-1", xml(pins=cores(1, 17), **TWO_SOCKETS))
spares(rule, "two nodes of a socket", xml(**TWO_CELLS))
spares(rule, "too many cores", xml(pins=cores(*range(1, 21)), **TWO_SOCKETS))
spares(rule, "too much memory", xml(pins=cores(1, 17), gib=62, **TWO_SOCKETS))
spares(rule, "interleave", xml(pins=cores(1, 17), mode="interleave", **TWO_SOCKETS))
spares(
    rule,
    "one node",
    xml(pins=cores(1, 17)),
    host=replace(
        HOST, cores=tuple(replace(core, node=0) for core in HOST.cores), nodes=(Node(0, 64 * GIB),)
    ),
)

rule = "device-remote-node"
fires(
    rule,
    "0000:41:00.0 is on node 2, but the vCPUs are on node 0",
    xml(devices=hostdev(0x41)),
    host=DEVICES,
)
spares(rule, "its node", xml(pins=cores(1, 17), devices=hostdev(0x41)), host=DEVICES)
spares(rule, "no known node", xml(devices=hostdev(0x42)), host=DEVICES)
spares(rule, "one node", xml(devices=hostdev(0x41)), host=ONE_NODE)

rule = "emulator-on-vcpu"
fires(rule, "the emulator shares CPU 1 with the vCPUs", xml(emulator="0-1"))
fires(rule, "the emulator is not pinned", xml(emulator=None))
fires(rule, "I/O thread 1 is not pinned", xml(extra=IOTHREAD))
fires(rule, "the emulator of a is on the cores of b (CPU 3)", xml(emulator="3"), B)
spares(rule, "the host's core, for two VMs", xml(), B)
spares(rule, "its own idle sibling", xml(pins=(1,), threads=1, emulator="33"))
spares(rule, "a pool", pool_xml("a", "1-7"))
spares(rule, "isolated vCPUs", xml(emulator=None), host=ISOLATED)

rule = "range-on-isolated-cpus"
fires(rule, "a vCPU floats over CPUs 1-4, all isolated", pool_xml("a", "1-4"), host=ISOLATED)
fires(rule, "the emulator floats over CPUs 0,3, with CPU 3", xml(emulator="0,3"), host=ISOLATED)
spares(rule, "one-to-one pins", xml(emulator="3"), host=ISOLATED)
spares(rule, "an unpinned VM", pool_xml("a", None), host=ISOLATED)

rule = "cmdline-conflict"
fires(rule, "isolated CPUs 2-3", host=replace(HOST, cmdline="isolcpus=2-7 irqaffinity=0-3"))
fires(rule, "at the next boot, numa_balancing=0", system=System(next_cmdline="numa_balancing=0"))
spares(
    rule, "one partition", host=replace(HOST, cmdline="isolcpus=2-7 nohz_full=2-7 irqaffinity=0-1")
)
spares(rule, "managed_irq", host=replace(HOST, cmdline="isolcpus=managed_irq,2-7 irqaffinity=0-3"))

rule = "balloon-with-hugepages"
fires(
    rule,
    "holds back 1 GiB",
    xml(backing=HUGE, balloon="virtio", extra="<currentMemory unit='GiB'>3</currentMemory>"),
)
fires(rule, "has a balloon", xml(backing=HUGE).replace("<memballoon model='none'/>", ""))
spares(rule, "no balloon", xml(backing=HUGE))
spares(rule, "ordinary pages", xml(balloon="virtio"))

rule = "runtime-drift"
fires(
    rule,
    "vCPU 1 may run on CPU 9, but its pin is 33",
    running(xml(), [thread("CPU 1/KVM", "vcpu", 1, "9")]),
)
fires(
    rule,
    "the emulator may run on CPUs 0-63",
    running(xml(), [thread("qemu-system-x86", "emulator", None, "0-63")]),
)
fires(
    rule, "1 GiB that is bound to node 0 is on node 3", running(xml(), (), [ram(n0=512, n3=1024)])
)
fires(rule, "bound to node 1 is on node 0", running(xml(**TWO_CELLS), (), [ram(1, n0=64)]))
spares(
    rule,
    "threads in place",
    running(
        xml(),
        [
            thread("CPU 1/KVM", "vcpu", 1, "33"),
            thread("TC tc-ram-node0", "emulator", None, "0-7"),
            thread("worker", "emulator", None, "1"),
            thread("iou-wrk-4711", "emulator", None, "0-63"),
        ],
    ),
)
spares(rule, "untouched pages", running(xml(), (), [ram()]))
spares(rule, "a few pages", running(xml(), (), [ram(n0=4000, n1=20)]))
spares(rule, "preferred mode", running(xml(mode="preferred"), (), [ram(n1=1024)]))

rule = "killed-at-shutdown"
SUSPENDS = replace(HOST, on_shutdown="suspend")
STAYS = xml().replace("<cpu mode", "<cpu migratable='off' mode")
fires(rule, "as it has the host's invariant TSC", STAYS, host=SUSPENDS)
fires(rule, "as it has a passed-through device", xml(devices=hostdev(0x41)), host=SUSPENDS)
spares(rule, "a host as Debian sets it up", STAYS, host=replace(HOST, on_shutdown="shutdown"))
spares(rule, "libvirt-guests disabled", STAYS, host=replace(HOST, on_shutdown="nothing"))
spares(rule, "a guest that can be saved", xml(), host=SUSPENDS)

rule = "tsc-mismatch"
FIXED_TSC = xml(extra="<clock><timer name='tsc' frequency='2400000000'/></clock>")
fires(rule, "fixed at 2400 MHz", FIXED_TSC, host=replace(HOST, tsc=Tsc(3 * 10**9, False)))
spares(rule, "a host that scales", FIXED_TSC, host=replace(HOST, tsc=Tsc(3 * 10**9, True)))
spares(rule, "a near frequency", FIXED_TSC, host=replace(HOST, tsc=Tsc(2_399_998_000, False)))
spares(rule, "a host that does not say", FIXED_TSC)


def on_xen(name, *pins, gib=1, **parts):
    return xml(name, pins, kind="xen", threads=1, emulator=None, nodes=None, gib=gib, **parts)


rule = "pin-outside-cpupool"
FIRST, OTHER = pool("Pool-0", "0-7"), pool("other", "8-9")
SPLIT = xen_host(FIRST, OTHER)
fires(rule, 'pins to 8 are in cpupool "other"', on_xen("a", 7, 8), host=SPLIT)
fires(rule, "pins to 10-11 are in no cpupool", on_xen("a", 10, 11), host=SPLIT)
fires(
    rule,
    'it starts in cpupool "other", but its pins to 7 are in cpupool "Pool-0"',
    on_xen("a", 7, 8),
    host=xen_host(FIRST, replace(OTHER, takes=("a",))),
)
spares(rule, "a pin with one CPU in the first pool", on_xen("a", "7-9", "7-9"), host=SPLIT)
for what, fields in {
    "a guest that the hook names": {"takes": ("a",)},
    "a guest that the hook knows by its pins": {"takes_by_pins": True},
    "a guest that runs in that pool": {"domains": ("a",)},
}.items():
    spares(rule, what, on_xen("a", "8-9", "8-9"), host=xen_host(FIRST, replace(OTHER, **fields)))
spares(rule, "another hook", on_xen("a", 8, 9), host=xen_host(FIRST, OTHER, other_hook=True))

rule = "xen-memory-spills"
fires(
    rule,
    "2 GiB is to come from node 0, which has room for 653",
    on_xen("a", 1, 2, gib=2),
    host=SPLIT,
)
fires(rule, "4 GiB is to come from node 1", *(on_xen(n, 7, gib=2) for n in "ab"), host=SPLIT)
fires(  # as seen on Xen 4.20: 82% of its pages came from node 1
    rule,
    "4 GiB belongs on node 0, where only 2.1 GiB is in use, so at least 1.9 GiB is elsewhere",
    running(on_xen("a", 1, 2, gib=4)),
    host=xen_host(free_kib={0: FREE_KIB[0] - 737 * MIB, 1: 0}, running=("a",)),
)
spares(rule, "a guest that fits", on_xen("a", 7, 8, gib=3), host=SPLIT)
spares(rule, "a guest on every node", on_xen("a", 1, 7, gib=5), host=SPLIT)
spares(
    rule,
    "a running guest's own memory",
    running(on_xen("a", 7, 8, gib=3)),
    host=xen_host(free_kib=FREE_KIB | {1: FREE_KIB[1] - 3 * GIB}, running=("a",)),
)

rule = "irq-on-dedicated"


def irq(name, counts):
    return System(interrupts=(Interrupt(40, name, counts),), interrupt_seconds=2.0)


fires(
    rule,
    "interrupt 40 (eth0-rx-0) fires on CPU 2, 450 times a second",
    xml(),
    system=irq("eth0-rx-0", {2: 900}),
)
spares(rule, "an idle interrupt", xml(), system=irq("nvme0q3", {2: 3}))
spares(rule, "the host's core", xml(), system=irq("eth0-rx-0", {0: 900}))
spares(
    rule,
    "its own device",
    xml(devices=hostdev(0x41)),
    system=irq("vfio-msix[0](0000:41:00.0)", {2: 900}),
)

rule = "llc-straddle"
fires(rule, "its 2 cores are in 2 L3 groups; 1 could hold them", xml(pins=cores(3, 4)))
spares(rule, "a VM larger than a group", xml(pins=cores(1, 2, 3, 4, 5)))

rule = "unpinned"
fires(rule, "vCPUs 0-1 may run on any CPU", pool_xml("a", None))
fires(rule, "vCPU 3 may", xml(pins=(1, 33, 2, None)))
spares(rule, "a pool", pool_xml("a", "1-7"))
spares(rule, "numad", pool_xml("a", None, vcpu="placement='auto'"))

rule = "vcpus-exceed-cpus"
fires(rule, "8 vCPUs float over 2 CPUs", pool_xml("a", "1-2", 8))
spares(rule, "two VMs in a pool", pool_xml("a", "1-2"), pool_xml("b", "1-2"))

rule = "pending-restart"
fires(
    rule, "in: vCPU pins, memory binding", running(xml(), stored=xml(pins=cores(9, 10), nodes="1"))
)
spares(rule, "a new device", running(xml(), stored=xml(devices="<watchdog model='ib700'/>")))
spares(
    rule, "the default page size", running(xml(backing=HUGE), stored=xml(backing="<hugepages/>"))
)

rule = "hugepages-stranded"
fires(rule, "5 pages of 1 GiB (5 GiB) on nodes 0-1", xml(backing=HUGE), host=with_pools([6, 3]))
spares(rule, "a stopped VM's pages", vm(xml(backing=HUGE), dormant=True), host=with_pools([4]))
spares(
    rule, "pages for the next start", running(xml(), stored=xml(backing=HUGE)), host=with_pools([4])
)
spares(rule, "pages that another program holds", host=with_pools([4], free=[0]))

rule = "background-page-movers"
fires(rule, "KSM", xml(), system=System(ksm_across_nodes=True))
fires(rule, "NUMA balancing is on; numad", xml(), system=System(numa_balancing=True, numad=True))
spares(rule, "KSM beside huge pages", xml(backing=HUGE), system=System(ksm_across_nodes=True))
spares(rule, "balancing for unpinned VMs", pool_xml("a", None), system=System(numa_balancing=True))
spares(rule, "one node", xml(), host=ONE_NODE, system=System(numa_balancing=True))

rule = "vm-on-set-aside"


def aside(cpus):
    return HostPolicy(set_aside=(SetAside("pmd", parse_ids(cpus)),))


fires(rule, 'a vCPU is pinned to CPUs 2,34, set aside for "pmd"', xml(), policy=aside("2,34"))
fires(rule, "CPU 34, on a core that is set aside", xml(pins=(34,), threads=1), policy=aside("2"))
fires(rule, "the emulator is pinned to CPU 5", xml(emulator="0,5"), policy=aside("5"))
fires(rule, "a vCPU is pinned to CPU 5", pool_xml("a", "3-7"), policy=aside("5"))
fires(rule, "after a restart", running(xml(), stored=xml(pins=cores(4, 5))), policy=aside("5"))
spares(rule, "the next core", xml(), policy=aside("3,35"))
spares(
    "socket-straddle",
    "sockets that are set aside",
    xml(pins=cores(1, 17), **TWO_SOCKETS),
    policy=aside("2-15,18-31"),
)
spares(rule, "no pins", pool_xml("a", None), policy=aside("3"))
spares(rule, "a pin to every CPU", pool_xml("a", "0-63"), policy=aside("3"))
spares(rule, "an unplugged vCPU", xml(vcpu="current='2'"), policy=aside("2"))

rule = "policy-conflict"


def recorded(cpus, replaces=()):
    first = PolicyRecord("00000001", set_aside=aside("5").set_aside)
    second = PolicyRecord("00000002", replaces, set_aside=aside(cpus).set_aside)
    return remembered_policy({"a": first, "b": second})


PAIR = xml(), xml("b", cores(3, 4))
fires(rule, '"a" records CPU 5 set aside for "pmd", but "b" records', *PAIR, policy=recorded("6"))
spares(rule, "a later plan", *PAIR, policy=recorded("6", ("00000001",)))
spares(rule, "records that agree", *PAIR, policy=recorded("5"))

IN_TURN = (
    "<metadata><v:placement xmlns:v='urn:vmplace:domain' version='1' share_devices='yes'/>"
    "</metadata>"
)


def two(first, second=None, extra=""):
    return xml(devices=first), xml("b", cores(3, 4), devices=second or first, extra=extra)


rule = "device-shared"
VF = (
    "<interface type='hostdev'><source>"
    "<address type='pci' domain='0' bus='0x41' slot='0' function='0'/></source></interface>"
)
fires(rule, "a and b both have the PCI device 0000:41:00.0", *two(hostdev(0x41)))
fires(rule, "0000:41:00.0", *two(hostdev(0x41), VF))
fires(rule, "0000:41:00.0", *two(hostdev(0x41), extra=IN_TURN))  # but both start at boot
spares(rule, "another device", *two(hostdev(0x41), hostdev(0x42)))

rule = "disk-shared"


def disk(source="file='/i/a.img'", mark="", device="disk"):
    return f"<disk device='{device}'><source {source}/><target dev='vda'/>{mark}</disk>"


fires(rule, "a and b both write to the disk /i/a.img", *two(disk()))
fires(rule, "/i/a.img", *two(disk(), disk("file='/i//x/../a.img'")))
fires(rule, "/dev/vg/a", *two(disk("dev='/dev/vg/a'")))
fires(rule, "default/a", *two(disk("pool='default' volume='a'")))
fires(rule, "rbd:///vms/a", *two(disk("protocol='rbd' name='vms/a'")))
spares(rule, "another disk", *two(disk(), disk("file='/i/b.img'")))
spares(rule, "a CD-ROM", *two(disk(device="cdrom")))
spares(rule, "read-only", *two(disk(mark="<readonly/>")))
spares(rule, "a cluster's disk", *two(disk(mark="<shareable/>")))

rule = "cpu-governor"
fires(
    rule, "CPU 1 is powersave", xml(), system=System(governors={1: "powersave", 2: "performance"})
)
spares(rule, "the host's core", xml(), system=System(governors={0: "powersave", 1: "performance"}))

rule = "memfd-under-apparmor"
APPARMOR = replace(HOST, security_driver="apparmor")
MEMFD = "<source type='memfd'/>"
fires(rule, "come from memfd", xml(backing=HUGE + MEMFD), host=APPARMOR)
fires(rule, "after a restart", running(xml(), stored=xml(backing=HUGE + MEMFD)), host=APPARMOR)
spares(rule, "ordinary pages", xml(backing=MEMFD), host=APPARMOR)
spares(rule, "hugetlbfs", xml(backing=HUGE), host=APPARMOR)
spares(rule, "SELinux", xml(backing=HUGE + MEMFD), host=replace(HOST, security_driver="selinux"))
spares(
    rule, "unconfined", xml(backing=HUGE + MEMFD, extra="<seclabel type='none'/>"), host=APPARMOR
)

rule = "amd-topoext-missing"
DIES = {"pins": (1, 2, 4, 5), "topology": "sockets='1' dies='2' cores='2' threads='1'"}
fires(rule, "2 dies per socket", xml(**DIES), host=replace(HOST, vendor="Hygon"))
spares(rule, "dies on Intel", xml(**DIES))


def weighted(shares):
    entry = "<v:placement xmlns:v='urn:vmplace:domain' version='1' policy='shared' weight='2'/>"
    extra = f"<metadata>{entry}</metadata>"
    return pool_xml("a", "1-7", cputune=f"<shares>{shares}</shares>", extra=extra)


rule = "cpu-weight-scale"
fires(rule, "shares of 2048 for a weight of 2, which here is 200", weighted(2048))
fires(rule, "which here is 2048", weighted(200), host=replace(HOST, cgroup_version=1))
spares(rule, "cgroup v1's own scale", weighted(2048), host=replace(HOST, cgroup_version=1))
spares(rule, "shares set by hand", weighted(300))
spares(rule, "another's shares", pool_xml("a", "1-7", cputune="<shares>2048</shares>"))


def fleet_of(*hosts):
    """A fleet with these lists of domains. Its first host is the one under audit."""
    names = (HOST.name, "other")
    return Fleet(tuple(FleetHost(n, scene(*v).state) for n, v in zip(names, hosts, strict=False)))


def kept_apart(name, pins, how="by='host'"):
    rule = f"<v:apart {how}><v:vm name='a'/><v:vm name='b'/></v:apart>"
    entry = f"<v:placement xmlns:v='urn:vmplace:domain' version='1'>{rule}</v:placement>"
    return xml(name, pins, extra=f"<metadata>{entry}</metadata>")


rule = "cannot-migrate"
fires(rule, "the host's invariant TSC", STAYS, fleet=fleet_of([STAYS]))
spares(rule, "a host on its own", STAYS)
spares(rule, "a migratable guest", xml(), fleet=fleet_of([xml()]))

rule = "domain-on-two-hosts"
fires(rule, "also on other", xml(), fleet=fleet_of([xml()], [xml()]))
spares(rule, "other names", xml(), fleet=fleet_of([xml()], [xml("b")]))

rule = "fleet-rule-broken"
PAIR = kept_apart("a", cores(1, 2)), kept_apart("b", cores(3, 4))
fires(rule, "a, b are to be apart by host", *PAIR, fleet=fleet_of(PAIR))
spares(rule, "VMs that are apart", PAIR[0], fleet=fleet_of(PAIR[:1], PAIR[1:]))


def pair_with(how):
    return kept_apart("a", cores(1, 2), how), kept_apart("b", cores(3, 4), how)


ROOMY, BENT = pair_with("by='host' at_most='2'"), pair_with("by='host' prefer='yes'")
spares(rule, "as many as at_most allows", *ROOMY, fleet=fleet_of(ROOMY))
spares(rule, "a preferred rule", *BENT, fleet=fleet_of(BENT))

rule = "preference-bent"
fires(rule, "a, b are to be apart by host", *BENT, fleet=fleet_of(BENT))
fires(rule, "a, b are to be apart by host", *BENT)
fires(rule, "share node 0", *pair_with("by='node' prefer='yes'"))
spares(rule, "VMs that are apart", BENT[0], fleet=fleet_of(BENT[:1], BENT[1:]))
spares(rule, "as many as at_most allows", *pair_with("by='node' at_most='2' prefer='yes'"))
spares(rule, "a rule that must hold", *PAIR, fleet=fleet_of(PAIR))

PLACED = """<metadata>
  <v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'/></metadata>"""
OWNER = running(xml(extra=PLACED))
FLOATS = running(pool_xml("b", None))


def fenced(cpus="1-2,33-34", enforced=True, host=HOST, **fence):
    """The host with a fence for the guest `a`."""
    fences = (Fence("a", parse_ids(cpus), **fence),) if cpus or fence else ()
    return replace(host, fences=fences, enforced=enforced)


rule = "fence-missing"
fires(rule, "CPUs 1-2,33-34", OWNER, host=fenced("", enforced=False))
fires(rule, "CPUs 2,34", OWNER, host=fenced("1,33"))
spares(rule, "a whole fence", OWNER, host=fenced())
spares(rule, "a guest that someone else pinned", running(xml()), host=fenced(""))
spares(rule, "a stopped guest", xml(extra=PLACED), host=fenced(""))
spares(rule, "isolated CPUs", OWNER, host=fenced("", enforced=False, host=ISOLATED))
spares(rule, "a core in dispute", OWNER, running(xml("b", cores(2))), host=fenced("1,33"))
spares(rule, "an invalid fence", OWNER, host=fenced("1,33", invalid="root invalid"))

rule = "fence-invalid"
fires(rule, "root invalid (why)", OWNER, host=fenced("", invalid="root invalid (why)"))
spares(rule, "a fence that holds", OWNER, host=fenced())

rule = "fence-refuses-pins"
CLOSED = fenced(kind="isolated", closed=parse_ids("1-2,33-34"))
fires(rule, "CPUs 2,34 in the fence of a", OWNER, xml("b", cores(2, 3)), host=CLOSED)
fires(rule, "CPUs 1-2 in the fence of a", OWNER, pool_xml("b", "1-2"), host=CLOSED)
fires(rule, "CPU 33 in", OWNER, xml("b", cores(3), emulator="33"), host=CLOSED)
EDITED = running(xml("b", cores(3)), stored=xml("b", cores(1)))
fires(rule, "after a restart, it is pinned to CPUs 1,33", OWNER, EDITED, host=CLOSED)
spares(rule, "its own fence", OWNER, host=CLOSED)
spares(rule, "a pool with other CPUs", OWNER, pool_xml("b", "1-3"), FLOATS, host=CLOSED)
spares(rule, "a fence that gives way", OWNER, xml("b", cores(2)), host=fenced())
spares(rule, "cores that the owner leaves", running(xml(pins=cores(5))), xml("b"), host=CLOSED)

rule = "shared-on-dedicated"
STOPPED_OWNER = xml(extra=PLACED)
fires(rule, "of a (CPUs 2,34)", OWNER, FLOATS, host=fenced("1,33"))
fires(rule, "of a (CPUs 1-2)", OWNER, pool_xml("b", "1-2"), host=fenced())
fires(rule, "b is unpinned", STOPPED_OWNER, FLOATS, host=fenced("", enforced=False))
spares(rule, "fenced cores", OWNER, FLOATS, running(pool_xml("c", "1-7")), host=fenced())
spares(rule, "cores that are fenced at the start", STOPPED_OWNER, FLOATS, host=fenced(""))
spares("emulator-on-vcpu", "fenced cores", running(xml(emulator=None)), host=fenced())
spares(
    "emulator-on-vcpu", "another's fence", OWNER, xml("b", cores(9), emulator="0-2"), host=fenced()
)
spares("rt-not-isolated", "fenced cores", running(xml(cputune=FIFO)), host=fenced(kind="isolated"))
spares("killed-at-shutdown", "the units of enforce", STAYS, host=fenced("", host=SUSPENDS))
spares(
    "hugepage-node-shortfall",
    "pools that enforce makes at boot",
    xml(backing=HUGE),
    host=fenced("", host=with_pools([4])),
    system=System(next_cmdline="quiet"),
)
BUSY = System((Interrupt(30, "eth0", {1: 10**6}),))
spares(
    "irq-on-dedicated", "those that enforce will move", STOPPED_OWNER, host=fenced(""), system=BUSY
)
fires("irq-on-dedicated", "(eth0) fires on CPU 1", OWNER, host=fenced(), system=BUSY)
