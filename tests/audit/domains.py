"""Small domains and hosts for the audit's tests. Domains go through the real XML reader."""

from dataclasses import replace
from typing import NamedTuple

from tests.support.hosts import make_host
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.model import Pool
from vmplace.model.policy import HostPolicy
from vmplace.model.state import ExistingDomain, HostState
from vmplace.units import GIB, MIB

# Two sockets of two nodes. Node n has 32 GiB and cores 8n to 8n+7, in two L3 groups; c's sibling
# is c+32.
HOST = make_host(nodes=2, vendor="Intel", cmdline="quiet")
ONE_NODE = make_host(sockets=1, nodes=1, l3=4, cores=8, vendor="Intel")
ARGUMENT = """<q:commandline xmlns:q='http://libvirt.org/schemas/domain/qemu/1.0'>
  <q:arg value='-cpu'/><q:arg value='host,{}'/></q:commandline>"""
HUGE = "<hugepages><page size='1' unit='G'/></hugepages>"


def xml(
    name="a",
    pins=(1, 33, 2, 34),
    *,
    vcpus=None,
    vcpu="",
    threads=2,
    topology=None,
    emulator="0,32",
    nodes="0",
    mode="strict",
    gib=4,
    cells=(),
    backing="",
    cputune="",
    cpu="",
    cpu_mode="host-passthrough",
    devices="",
    balloon="none",
    machine="q35",
    extra="",
    kind="kvm",
):
    """By default, a flawless VM on node 0 of HOST. A cell is (vCPUs, host nodes[, its content])."""
    count = vcpus or len(pins)
    if topology is None:
        sockets = len(cells) or 1
        topology = f"sockets='{sockets}' cores='{count // threads // sockets}' threads='{threads}'"
    tune = "".join(
        f"<vcpupin vcpu='{v}' cpuset='{pin}'/>" for v, pin in enumerate(pins) if pin is not None
    )
    tune += f"<emulatorpin cpuset='{emulator}'/>" * bool(emulator) + cputune
    bind = f"<memory mode='{mode}' nodeset='{nodes}'/>" * bool(nodes)
    numa = ""
    for i, (cpus, bound, *inside) in enumerate(cells):
        size = f"memory='{gib * 1024 // len(cells)}' unit='MiB'"
        numa += f"<cell id='{i}' cpus='{cpus}' {size}>{''.join(inside)}</cell>"
        bind += f"<memnode cellid='{i}' mode='{mode}' nodeset='{bound}'/>" * bool(bound)
    return f"""<domain type='{kind}'>
  <name>{name}</name>
  <memory unit='GiB'>{gib}</memory>
  {f"<memoryBacking>{backing}</memoryBacking>" * bool(backing)}
  <vcpu {vcpu}>{count}</vcpu>
  <cputune>{tune}</cputune>
  {f"<numatune>{bind}</numatune>" * bool(bind)}
  <os><type arch='x86_64' machine='{machine}'>hvm</type></os>
  <cpu mode='{cpu_mode}'>
    {f"<topology {topology}/>" * bool(topology)}{cpu}{f"<numa>{numa}</numa>" * bool(numa)}
  </cpu>
  {extra}
  <devices><memballoon model='{balloon}'/>{devices}</devices>
</domain>
"""


def pool_xml(name, cpus, vcpus=2, **parts):
    """A VM that floats on `cpus`, or anywhere if that is None."""
    unbound = {"nodes": None} if cpus is None else {"vcpu": f"cpuset='{cpus}'"}
    return xml(name, (), **{"vcpus": vcpus, "threads": 1, "emulator": None, **unbound, **parts})


def cores(*numbers):
    """Pins on both threads of these cores of HOST."""
    return tuple(cpu for core in numbers for cpu in (core, core + 32))


def hostdev(bus):
    return (
        "<hostdev mode='subsystem' type='pci'><source>"
        f"<address domain='0' bus='{bus:#x}' slot='0' function='0'/></source></hostdev>"
    )


def domain(text):
    return read_domain(parse_domain(text.encode(), "test"), "test")


def vm(text, dormant=False, **state):
    return ExistingDomain(domain(text).name, domain(text), **{"autostart": not dormant} | state)


def with_pools(gigantic, free=None, small=(), host=HOST, **fields):
    """The host with this many 1 GiB and 2 MiB pages on its first nodes, and empty pools beyond."""

    def pools(i):
        total, few = [*gigantic, 0, 0, 0, 0][i], [*small, 0, 0, 0, 0][i]
        return Pool(2 * MIB, few, few), Pool(GIB, total, [*free, 0, 0, 0][i] if free else total)

    nodes = tuple(replace(node, pools=pools(i)) for i, node in enumerate(host.nodes))
    return replace(host, nodes=nodes, **fields)


def with_node(node, host=HOST):
    """The host with this node added, or in place of the one with its id."""
    return replace(host, nodes=tuple(n for _, n in sorted((host.node | {node.id: node}).items())))


class Seen(NamedTuple):
    """A running domain, with what /proc shows of it. None is what could not be read."""

    vm: ExistingDomain
    threads: tuple | None
    guest_ram: tuple | None


def scene(*vms, host=HOST, policy=None, **fields):
    """The scene of these domains, each given as XML, as an ExistingDomain or as Seen."""
    seen = [v for v in vms if isinstance(v, Seen)]
    domains = (vm(v) if isinstance(v, str) else v.vm if isinstance(v, Seen) else v for v in vms)
    return Scene(
        HostState(host, tuple(domains), policy or HostPolicy()),
        threads={v.vm.name: v.threads for v in seen if v.threads is not None},
        guest_ram={v.vm.name: v.guest_ram for v in seen if v.guest_ram is not None},
        **fields,
    )


def found(rule, *vms, **fields):
    """One rule's findings. The rule must have run."""
    report = audit(scene(*vms, **fields))
    assert rule not in [skipped.rule for skipped in report.skipped]
    return [finding for finding in report.findings if finding.rule == rule]
