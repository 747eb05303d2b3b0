"""A guest that is migrating to a host. libvirt lists it there, paused and with no definition."""

from collections.abc import Sequence
from typing import Any

from lxml import etree

from vmplace.domain.edit import add
from vmplace.hypervisor.connection import libvirt
from vmplace.idset import IdSet, format_ids

# From 11.0 until a fix of June 2025, XMLDesc waits 30 s for the migration to end, and then fails.
HIDES_ITS_XML = range(11_000_000, 11_005_000)
_MEMORY_MODES = ("strict", "preferred", "interleave", "restrictive")


def is_incoming(domain: Any) -> bool:
    """Whether a libvirt domain is the destination of a migration that has not ended."""
    api = libvirt()
    if domain.isPersistent() or domain.state()[0] != api.VIR_DOMAIN_PAUSED:
        return False
    # Only the job tells it from a transient guest on its way out, and libvirt will not describe
    # the job of an incoming one.
    try:
        return bool(domain.jobStats().get("operation") == api.VIR_DOMAIN_JOB_OPERATION_MIGRATION_IN)
    except api.libvirtError as error:
        return bool(error.get_error_code() == api.VIR_ERR_OPERATION_UNSUPPORTED)


def outline(domain: Any) -> bytes:
    """XML with a guest's size, pins and nodes, made from the calls that wait for no job.

    It lacks the page size, so the guest counts on ordinary pages besides any huge ones in use.
    """
    live, root = libvirt().VIR_DOMAIN_AFFECT_LIVE, etree.Element("domain", type="kvm")
    pins = domain.vcpuPinInfo(live)
    add(root, "name", domain.name())
    add(root, "uuid", domain.UUIDString())
    add(root, "memory", domain.maxMemory(), unit="KiB")
    add(root, "vcpu", len(pins))
    cputune = add(root, "cputune")
    for vcpu, pin in enumerate(pins):
        add(cputune, "vcpupin", vcpu=vcpu, cpuset=format_ids(ids_in(pin)))
    add(cputune, "emulatorpin", cpuset=format_ids(ids_in(domain.emulatorPinInfo(live))))
    numa = domain.numaParameters(live)
    if nodes := numa.get("numa_nodeset"):
        add(add(root, "numatune"), "memory", mode=_MEMORY_MODES[numa["numa_mode"]], nodeset=nodes)
    return etree.tostring(root)


def ids_in(cpu_map: Sequence[bool]) -> IdSet:
    """The CPUs that one of libvirt's CPU maps allows."""
    return frozenset(cpu for cpu, allowed in enumerate(cpu_map) if allowed)
