"""Scenes for the rules about starting, and about the caches, switch and model of a guest."""

from dataclasses import replace

from tests.audit.domains import HOST, HUGE, cores, pool_xml, scene, xml
from tests.support.hosts import make_host, with_far_nodes
from vmplace.host import gaps
from vmplace.idset import parse_ids
from vmplace.model.policy import HostPolicy
from vmplace.model.request import SetAside
from vmplace.units import MIB

FIRES, SPARED = [], []


def fires(rule, evidence, *vms, **fields):
    FIRES.append((rule, evidence, scene(*vms, **fields)))


def spares(rule, what, *vms, **fields):
    SPARED.append((rule, what, scene(*vms, **fields)))


def on(**fields):
    return {"host": replace(HOST, **fields)}


def arm(text):
    return text.replace("x86_64", "aarch64")


def model(name, more="", **parts):
    return xml(cpu_mode="custom", cpu=f"<model>{name}</model>{more}", **parts)


rule = "too-many-vcpus"
GIC = "<features><gic version='{}'/></features>"
fires(rule, "takes 2 on", xml(), **on(max_vcpus={"q35": 2}))
fires(rule, "GIC takes 8", arm(pool_xml("a", "1-7", 9, extra=GIC.format(2))))
spares(rule, "the limit itself", xml(), **on(max_vcpus={"q35": 4}))
spares(rule, "GIC 3", arm(pool_xml("a", "1-7", 9, extra=GIC.format(3))))

rule = "topology-invalid"
DIES = xml(topology="sockets='1' dies='2' cores='1' threads='2'")
fires(rule, "room for 6 vCPUs", xml(topology="sockets='1' cores='3' threads='2'"))
fires(rule, "has dies", arm(DIES))
fires(rule, "has clusters", DIES.replace("dies", "clusters"))
fires(rule, "whole cores", xml(machine="pseries", vcpu="current='3'"))
spares(rule, "dies on a PC", DIES)
spares(rule, "unplugged vCPUs", xml(vcpu="current='3'"))

rule = "architecture-mismatch"
fires(rule, "a guest for aarch64", arm(xml()))
spares(rule, "emulation", arm(xml(kind="qemu")))
spares(rule, "a 32-bit guest", xml().replace("x86_64", "i686"))
spares(rule, "an assumed architecture", arm(xml()), **on(unknown=(gaps.NO_ARCH,)))

rule = "cpu-mode-conflict"
fires(rule, "needs KVM", xml(kind="qemu"))
fires(rule, "the host's caches", model("EPYC", "<cache mode='passthrough'/>"))
spares(rule, "the maximum CPU", xml(kind="qemu", cpu_mode="maximum"))

rule = "cpu-model-unavailable"
SKYLAKE = on(model="Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz")
fires(rule, "needs avx512vnni", model("Cascadelake-Server-noTSX"), **SKYLAKE)
fires(rule, "must be from AMD", model("EPYC", "<vendor>AMD</vendor>"))
spares(rule, "an older model", model("Haswell-noTSX-IBRS"), **SKYLAKE)
spares(rule, "an unknown host", model("Cascadelake-Server"))
spares(rule, "emulation", model("Cascadelake-Server", kind="qemu"), **SKYLAKE)
WITHOUT_VNNI = "<feature policy='disable' name='avx512vnni'/>"
spares(rule, "a disabled feature", model("Cascadelake-Server", WITHOUT_VNNI), **SKYLAKE)

rule = "shares-out-of-range"
SHARES = "<shares>{}</shares>"
fires(rule, "takes 1 to 10000", xml(cputune=SHARES.format(10001)), **on(cgroup_version=2))
fires(rule, "takes 2 to 262144", xml(cputune=SHARES.format(1)), **on(cgroup_version=1))
spares(rule, "an unknown cgroup version", xml(cputune=SHARES.format(10001)))
spares(rule, "0, which sets none", xml(cputune=SHARES.format(0)), **on(cgroup_version=2))

rule = "reference-missing"
SCSI = "<controller type='scsi'><driver iothread='2'/></controller>"
MAPPED = "<disk><driver><iothreads><iothread id='3'/></iothreads></driver></disk>"
BUS = "<controller type='pci'><target><node>1</node></target></controller>"
fires(rule, "I/O thread 2", xml(devices=SCSI, extra="<iothreads>1</iothreads>"))
fires(rule, "I/O thread 3", xml(devices=MAPPED))
fires(rule, "cell 1", xml(devices=BUS, cells=[("0-3", "0")]))
spares(rule, "a declared thread", xml(devices=SCSI, extra="<iothreads>2</iothreads>"))

rule = "preferred-nodes-unsupported"
PREFERS = xml(mode="preferred", nodes="0-1")
fires(rule, "libvirt 8.0.0", PREFERS, **on(libvirt_version=8_000_000))
spares(rule, "Red Hat's kernel", PREFERS, **on(kernel="5.14.0-427.el9.x86_64"))

rule = "page-size-unavailable"
ODD_PAGES = xml(backing=HUGE.replace("'1' unit='G'", "'16' unit='M'"))
fires(rule, "no huge pages of 16 MiB", ODD_PAGES)
spares(rule, "a size without a pool", xml(backing=HUGE))
spares(
    rule, "sizes assumed for Arm", ODD_PAGES, **on(arch="aarch64", unknown=(gaps.NO_PAGE_SIZES,))
)

rule = "memory-not-whole-pages"
HALVES = [("0-1", "0"), ("2-3", "0")]
fires(rule, "cell 1 has 2560M", xml(backing=HUGE, gib=5, cells=HALVES))
spares(rule, "whole pages", xml(backing=HUGE, cells=HALVES))
spares(rule, "ordinary pages", xml(gib=5, cells=HALVES))


def hotplug(most_gib=8, slots=2, device="", acpi="<acpi/>", cells=(("0-3", "0"),), **parts):
    most = f"<maxMemory slots='{slots}' unit='GiB'>{most_gib}</maxMemory>" * bool(most_gib)
    return xml(cells=cells, devices=device, extra=f"{most}<features>{acpi}</features>", **parts)


DIMM = "<memory model='dimm'><target><size unit='GiB'>2</size><node>0</node></target></memory>"
VIRTIO_MEM = DIMM.replace("dimm", "virtio-mem").replace("<node>", "<requested>0</requested><node>")

rule = "memory-settings-conflict"
MIXED = xml(mode="restrictive", cells=HALVES).replace("1' mode='restrictive", "1' mode='strict")
fires(rule, "restrictive", MIXED)
fires(rule, "anonymous", xml(backing=f"{HUGE}<source type='anonymous'/>"))
fires(rule, "ondemand", xml(backing=f"{HUGE}<allocation mode='ondemand'/>"))
fires(rule, "virtio-mem", hotplug(device=VIRTIO_MEM, backing="<locked/>"))
spares(rule, "a locked DIMM", hotplug(device=DIMM, backing="<locked/>"))

rule = "memory-hotplug-invalid"
fires(rule, "no <maxMemory>", hotplug(0, device=DIMM))
fires(rule, "it has 6 GiB, but its <maxMemory> is 5 GiB", hotplug(5, device=VIRTIO_MEM))
fires(rule, "no room beyond", hotplug(4))
fires(rule, "1 slot for 2 DIMMs", hotplug(slots=1, device=DIMM * 2))
fires(rule, "no ACPI", hotplug(device=DIMM, acpi=""))
fires(rule, "no cell", hotplug(cells=()), **on(libvirt_version=9_000_000))
spares(rule, "DIMMs that fill it", hotplug(device=DIMM * 2))
spares(rule, "a libvirt that adds the cell", hotplug(cells=()), **on(libvirt_version=9_006_000))

rule = "memory-hard-limit"
LIMIT = "<memtune><hard_limit unit='GiB'>2</hard_limit></memtune>"
NO_LIMIT = "<memtune><hard_limit>9007199254740991</hard_limit></memtune>"
fires(rule, "<hard_limit> is 2 GiB", xml(extra=LIMIT))
fires(rule, "it has 4 GiB", xml(extra=LIMIT, backing=f"{HUGE}<locked/>"))
spares(rule, "huge pages", xml(extra=LIMIT, backing=HUGE))
spares(rule, "libvirt's number for no limit", xml(extra=NO_LIMIT))

rule = "address-bits-too-few"
BITS = "<maxphysaddr mode='emulate' bits='{}'/>"
fires(rule, "needs 41 address bits", model("Nehalem", gib=1000))
fires(rule, "gives 36", model("Nehalem", BITS.format(36), gib=64))
spares(rule, "the host's own CPU", xml(gib=2000))
spares(rule, "enough bits", model("Nehalem", BITS.format(41), gib=1000))
spares(rule, "Red Hat's QEMU", model("Nehalem", gib=1000, machine="pc-q35-rhel9.4.0"))


def reserving(cache_id=0, mib=4, **parts):
    cache = f"<cache id='{cache_id}' level='3' type='both' size='{mib}' unit='MiB'/>"
    return xml(cputune=f"<cachetune vcpus='0-3'>{cache}</cachetune>", **parts)


SKIPPING = {group: 2 * group for group in HOST.l3_kib}

rule = "cache-reservation-invalid"
fires(rule, "needs KVM", reserving(kind="qemu"))
fires(rule, "names cache 1", reserving(1), **on(l3_ids=SKIPPING))
fires(rule, "the whole cache", reserving(mib=32), **on(l3_ids=SKIPPING))
fires(rule, "steps of 3M", reserving(), **on(l3_ids=SKIPPING, l3_way_kib=3 * MIB))
spares(rule, "unknown ids", reserving(99))

rule = "cache-reservation-unused"
fires(
    rule,
    "L3 cache 0, but its vCPUs are in cache 2",
    reserving(pins=cores(4, 5)),
    **on(l3_ids=SKIPPING),
)
spares(rule, "the kernel's id", reserving(2, pins=cores(4, 5)), **on(l3_ids=SKIPPING))

rule = "far-memory-preallocated"
TIERED = replace(with_far_nodes(HOST, 0), libvirt_version=9_000_000)
fires(rule, "node 4", xml(nodes="4", backing=HUGE), host=TIERED)
spares(rule, "ordinary pages", xml(nodes="4"), host=TIERED)
spares(rule, "9.2", xml(nodes="4", backing=HUGE), host=replace(TIERED, libvirt_version=9_002_000))

rule = "hugetlbfs-mount-missing"
fires(rule, "1 GiB pages", xml(backing=HUGE), **on(mounted_page_kib=(2 * MIB,)))
spares(rule, "memfd", xml(backing=f"{HUGE}<source type='memfd'/>"), **on(mounted_page_kib=()))

rule = "realtime-denied"
FIFO = xml(cputune="<vcpusched vcpus='0' scheduler='fifo' priority='1'/>")
fires(rule, "CONFIG_RT_GROUP_SCHED", FIFO, **on(denies_realtime=True))
spares(rule, "ordinary vCPUs", xml(), **on(denies_realtime=True))

rule = "cpu-model-hides-siblings"
PLACED = """<metadata>
  <v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated'/></metadata>"""
fires(rule, "qemu64", model("qemu64", extra=PLACED), **on(vendor="AMD"))
spares(rule, "an EPYC model", model("EPYC-Rome", extra=PLACED), **on(vendor="AMD"))
spares(rule, "Intel", model("qemu64", extra=PLACED))

rule = "windows-cell-limit"
LARGE = make_host(nodes=1, l3=1, cores=40, vendor="Intel")
WIDE = {"pins": range(66), "threads": 1}
HYPERV = "<features><hyperv/></features>"
fires(rule, "has 66 vCPUs", xml(**WIDE, extra=HYPERV), host=LARGE)
spares(
    rule, "two cells", xml(**WIDE, extra=HYPERV, cells=[("0-32", "0"), ("33-65", "0")]), host=LARGE
)
spares(rule, "Linux", xml(**WIDE), host=LARGE)


def switch_on(cpus):
    return {"policy": HostPolicy(set_aside=(SetAside("ovs-pmd", parse_ids(cpus)),))}


rule = "vswitch-remote-node"
SWITCHED = xml(devices="<interface type='vhostuser'/>")
fires(rule, "runs on node 2", SWITCHED, **switch_on("17"))
spares(rule, "a switch on both nodes", SWITCHED, **switch_on("7,17"))
spares(rule, "a guest without vhost-user", xml(), **switch_on("17"))
