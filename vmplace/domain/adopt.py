"""An existing domain as a request to the planner, or the reason why it cannot be one."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from vmplace.domain.edit import assign, clone, remove
from vmplace.domain.fields import text_of
from vmplace.domain.guestcpu import cell_mapping
from vmplace.domain.headroom import VIRTIO_MEM
from vmplace.domain.machine import machine_of
from vmplace.domain.qemuargs import qemu_arguments
from vmplace.domain.read import read_domain
from vmplace.domain.record import Record, read_record
from vmplace.domain.secrets import blank_secrets, is_hidden
from vmplace.errors import UnchangeableError
from vmplace.idset import EMPTY
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.request import NO_HUGE_PAGES, VmRequest
from vmplace.units import format_size
from vmplace.xmlparse import Element, once_for_each_content

_TYPES = ("kvm", "qemu", "xen", "test")
_PLACEMENT_OPTIONS = ("smp", "numa", "m", "mem-path")
_CELL_USERS = {
    "devices/memory": "memory devices",
    "cpu/numa/interconnects": "latencies between its cells",
    "cpu/numa/cell/cache": "memory-side caches",
    "devices/controller/target/node": "PCI buses that belong to cells",
    "devices/*/acpi[@nodeset]": "devices that belong to cells",
}


def adopt(root: Element, request: VmRequest, domain: Domain | None = None) -> VmRequest:
    """The request, completed from the domain that it names. `domain` saves reading `root` again.

    `page_kib` stays None where one size cannot say what the domain has now (the host's default
    size, or a size for each cell): the cells of `current` then keep theirs.
    """
    domain = domain or read_domain(root, request.domain or request.name)
    current, record = domain.placement, read_record(root)
    request = _with_headroom(request, current)
    growing = current.grows_memory or request.max_memory_kib
    if request.memory_kib == current.most_kib and not growing:
        request = replace(request, memory_kib=None)  # as `export` and `<memory>` state virtio-mem
    if request.max_vcpus:  # any vCPUs that are not plugged in become its headroom
        current = replace(current, grows_vcpus=True)
    if record.realtime and "realtime" in request.forget:  # vmplace set these, so it lifts them
        current = replace(current, realtime_vcpus=EMPTY, locked=False)
        domain = replace(domain, placement=current)
    # With `far_memory`, the entry gives the cell without vCPUs, and `memory` is the rest.
    near = current.without_far_cells() if request.far_memory_kib else current
    cells_because = _why_cells_stay(root, near, keeps_pages=request.page_kib is None)
    topology_because = _why_topology_stays(root, current)
    if request.keep_topology:
        cells_because = topology_because = "to keep its topology (--keep-topology)"
        request = replace(request, migratable=record.migratable or None)  # its CPU must stay
    adopted = _as_before(request, record, current).changed(
        constraints=request.constraints.over(domain.constraints.without(request.forget)),
        name=domain.name,
        count=1,
        numbered=False,
        vcpus=request.vcpus or current.vcpu_count,
        memory_kib=request.memory_kib or near.memory_kib,
        page_kib=_page_size(near) if request.page_kib is None else request.page_kib,
        iothreads=request.iothreads or len(current.iothreads),
        hostdevs=domain.hostdevs,
        switched=domain.switched,
        os=domain.os if request.os == "other" else request.os,
        domain=request.domain or domain.name,
        current=current,
        fixed_cells=cells_because is not None,
        fixed_topology=topology_because is not None,
        fingerprint=fingerprint(root),
    )
    unmet = _unmet(request, adopted, domain, cells_because, topology_because)
    if refusals := [*_unsafe(root, domain), *unmet]:
        reason, hint = refusals[0]
        raise UnchangeableError(f'cannot place "{domain.name}": {reason}', hint).about(domain.name)
    return adopted


@once_for_each_content
def fingerprint(root: Element) -> str:
    """A digest of a definition that is the same with or without its secrets and formatting."""
    public = clone(root)
    blank_secrets(public)
    remove(public.iterfind("devices//cookies"))  # libvirt leaves these out of an insecure dump
    for graphics in public.iterfind("devices/graphics"):
        assign(graphics, passwd=None)
    assign(public, id=None)
    return hashlib.sha256(repr(_content(public)).encode()).hexdigest()


def differs_beyond_metadata(one: Element, other: Element) -> bool:
    """Whether a guest would notice the difference between two definitions."""
    roots = [clone(root) for root in (one, other)]
    remove(metadata for root in roots for metadata in root.iterfind("metadata"))
    return fingerprint(roots[0]) != fingerprint(roots[1])


def _content(element: Element) -> object:
    """An element as nested values. Controllers are sorted, as libvirt reorders them."""
    children, controllers = [], []
    for child in element:
        if child.tag == "controller":
            controllers.append(repr(_content(child)))
        elif isinstance(child.tag, str):
            children.append(_content(child))
    return element.tag, sorted(element.items()), text_of(element), children, sorted(controllers)


def _with_headroom(request: VmRequest, current: Placement) -> VmRequest:
    """The request with the headroom that the domain has, unless it asks for other or forgets it."""
    if current.grows_vcpus and not (request.max_vcpus or "max_vcpus" in request.forget):
        request = replace(request, max_vcpus=len(current.pins))
    if current.grows_memory and not (request.max_memory_kib or "max_memory" in request.forget):
        request = replace(request, max_memory_kib=current.most_kib)
    return request


def _as_before(request: VmRequest, record: Record, current: Placement) -> VmRequest:
    """The request with what vmplace was asked for last time, unless the CPU policy changes."""
    if record.policy is None or request.cpus not in (None, record.policy):
        return request
    mode = next(cell.mode for cell in current.cells if cell.vcpus)  # a far cell may have its own
    chosen = mode in ("interleave", "preferred") or (mode == "restrictive" and record.dedicated)
    record = replace(record, **{k: v for k, v in vars(Record()).items() if k in request.forget})
    if request.dedicated_iothreads is None and record.iothreads:
        request = replace(request, dedicated_iothreads=True, iothread_near=record.iothread_near)
    if request.migratable is None and record.migratable:
        request = replace(request, migratable=True)
    return replace(
        request,
        cpus=record.policy,
        realtime=request.realtime or record.realtime,
        emulator=request.emulator or record.emulator,
        weight=record.weight if request.weight == 1 else request.weight,
        memory_mode=request.memory_mode or (mode if chosen else None),
    )


def _page_size(current: Placement) -> int | None:
    sizes = {cell.page_kib for cell in current.cells}
    if sizes == {None}:
        return NO_HUGE_PAGES
    return (sizes.pop() or None) if len(sizes) == 1 else None


def _why_cells_stay(root: Element, current: Placement, keeps_pages: bool) -> str | None:
    own = root.findall(VIRTIO_MEM) if current.grows_memory else []
    for path, what in _CELL_USERS.items():
        if any(element not in own for element in root.iterfind(path)):
            return what
    if cell_mapping(root) is None:
        return "cells that differ in memAccess or discard"
    if not all(cell.vcpus for cell in current.cells):
        return "cells without vCPUs"
    if keeps_pages and len({cell.page_kib for cell in current.cells}) > 1:
        return "a page size for each cell"
    return None


def _why_topology_stays(root: Element, current: Placement) -> str | None:
    if root.xpath("vcpus/vcpu | vcpu[@current < .]") and not current.grows_vcpus:
        return "hotpluggable vCPUs"
    machine = machine_of(root)
    if not machine.x86 and not machine.model.startswith("virt"):
        return f"a {machine.model or machine.arch} machine, which has its own rules for cores"
    return None


def _unsafe(root: Element, domain: Domain) -> Iterator[tuple[str, str]]:
    """Why no placement of this domain would be safe, and the way forward."""
    if domain.type not in _TYPES:
        yield f'its type is "{domain.type}"', "vmplace places kvm, qemu and xen domains"
    if "/" in domain.name:
        yield "libvirt allows no / in a name", "rename it"
    if is_hidden(root):
        yield "this copy has its secrets hidden", "name the domain itself, or its original XML"
    for option in qemu_arguments(root):
        if option.startswith("-") and option.lstrip("-") in _PLACEMENT_OPTIONS:
            yield (
                f"{option} in its <qemu:commandline> overrides libvirt's placement",
                "say the same with libvirt's own elements",
            )


def _unmet(
    asked: VmRequest, adopted: VmRequest, domain: Domain, cells: str | None, topology: str | None
) -> Iterator[tuple[str, str]]:
    """What the user asks for that this domain cannot take."""
    current, given = domain.placement, asked.devices
    keep = "leave its size out of the request, or resize it with `virsh edit` first"
    if fault := adopted.headroom_fault:
        yield f"it {fault[0]}", fault[1]
    if adopted.max_vcpus and current.shared_vcpus and "shared_vcpus" not in asked.forget:
        yield "some of its vCPUs float, so it cannot have max_vcpus", "add forget: shared_vcpus"
    if adopted.vcpus != current.vcpu_count and (cells or topology) and not adopted.max_vcpus:
        yield f"its {current.vcpu_count} vCPUs must stay, as it has {cells or topology}", keep
    if asked.far_memory_kib and cells:
        yield f"its cells must stay, as it has {cells}", "leave far_memory out of its entry"
    if adopted.memory_kib != current.memory_kib and cells and not adopted.max_memory_kib:
        yield f"its {format_size(current.memory_kib)} must stay, as it has {cells}", keep
    if given.disks or given.networks or asked.base or set(given.hostdevs) - set(domain.hostdevs):
        yield "an existing domain keeps its devices", "add devices with `virsh edit` first"
    if adopted.cpus == "auto" and (adopted.constraints.nodes or adopted.constraints.near):
        yield (
            "with cpus: auto numad picks its nodes, but it is bound by nodes or near",
            "lift those with --forget nodes,near, or choose another CPU policy",
        )
    if adopted.dedicated_iothreads and adopted.cpus in ("shared", "auto"):
        yield "it owns no cores, so its I/O threads cannot", "give it cpus: dedicated"
    if adopted.constraints.own_l3 and adopted.cpus in ("shared", "auto"):
        yield "it would own no cores, but it has own_l3", "lift that with --forget own_l3"
    if current.realtime_vcpus & adopted.shared_vcpus:
        yield (
            "its real-time vCPUs would starve the other guests on shared CPUs",
            "leave those out of shared_vcpus, or remove its <vcpusched>",
        )
    if current.realtime_vcpus and adopted.cpus in ("shared", "auto"):
        yield (
            "its real-time vCPUs would starve the other guests on shared CPUs",
            "give it dedicated CPUs, or remove its <vcpusched>",
        )
