"""Saved plans. One holds the host and each VM's placement, but no XML and no secret."""

import re
from collections.abc import Iterator
from dataclasses import replace

from vmplace.errors import MalformedError
from vmplace.formats.codec import dump_document, from_json, load_document
from vmplace.formats.stored import PLAN
from vmplace.host.snapshot import check_host
from vmplace.idset import format_ids
from vmplace.limits import MAX_SIZE_KIB, MAX_VCPUS, MAX_VMS
from vmplace.model.plan import Plan, PlannedVm
from vmplace.spec.scalars import quoted

VERSION = 1


def dump_plan(plan: Plan) -> str:
    """plan.json, which `plan --format json` prints too. It holds no XML and no secret.

    If the VMs do not fit, `plan` prints the format `vmplace-refusal`, with `error`, `hint`,
    `code` and `subjects`.
    """
    return dump_document("plan", VERSION, plan, PLAN)


def read_plan(data: bytes, source: str) -> Plan:
    """The plan in a document, checked against its own host, as it may have been edited."""
    plan = from_json(Plan, load_document(data, "plan", VERSION, source), source, PLAN)
    check_host(plan.host, source)
    if fault := next(_faults(plan), None):
        raise MalformedError(f"{source} is damaged: {fault}", "make the plan again")
    return replace(plan, vms=tuple(map(_with_file, plan.vms)))


def _with_file(vm: PlannedVm) -> PlannedVm:
    """The VM with the file of its definition, which a saved plan has under `domain` or `base`.

    `domain` holds either a path or a name, and libvirt allows no / in a name.
    """
    origin = vm.request.domain or vm.request.base or ""
    in_file = vm.request.existing.fingerprint and "/" in origin
    return replace(vm, request=vm.request.changed(file=origin)) if in_file else vm


def _faults(plan: Plan) -> Iterator[str]:
    host = plan.host
    least = 0 if plan.held or plan.stated else 1
    if not least <= len({vm.name for vm in plan.vms}) == len(plan.vms) <= MAX_VMS:
        yield "it has no VMs, too many, or two with one name"
    if absent := (plan.host_cpus | plan.isolate) - host.cpus:
        yield f"its host has no CPUs {format_ids(absent)}"
    nodes = frozenset([b.node for b in plan.budgets] + [pool.node for pool in plan.pages])
    if absent := nodes.difference(host.node):
        yield f"its host has no nodes {format_ids(absent)}"
    if any(pool.page_kib < 1 or not 0 <= pool.count <= MAX_SIZE_KIB for pool in plan.pages):
        yield "a pool of huge pages has an impossible size"
    owners: dict[int, PlannedVm] = {}
    for vm in plan.vms:
        yield from (f"{quoted(vm.name)} {fault}" for fault in _vm_faults(vm, plan))
        for cpu in vm.placement.dedicated_cpus:
            first = owners.setdefault(cpu, vm)
            # A partial fix may leave an overlap that the two domains have already.
            if first is not vm and not (_may_overlap(first, cpu) and _may_overlap(vm, cpu)):
                yield f"{quoted(first.name)} and {quoted(vm.name)} are both pinned to CPU {cpu}"


def _may_overlap(vm: PlannedVm, cpu: int) -> bool:
    current = vm.request.current
    return vm.request.existing.stated or (current is not None and cpu in current.dedicated_cpus)


def _vm_faults(vm: PlannedVm, plan: Plan) -> Iterator[str]:
    placement, request = vm.placement, vm.request
    cells, vcpus = placement.cells, len(placement.pins)
    paths = (*request.devices.disks, request.base or "", request.domain or "")
    texts = (vm.name, *paths, *request.devices.networks)
    if not vm.name or "/" in vm.name or not all(text.isprintable() for text in texts):
        yield "has an unsafe name or path"
    exists = request.domain is not None or request.existing.fingerprint is not None
    if exists and not re.fullmatch("[0-9a-f]{64}", request.existing.fingerprint or ""):
        yield "lacks the fingerprint of its definition"
    if not 1 <= vcpus <= MAX_VCPUS or not cells:
        yield "has no memory, or an impossible number of vCPUs"
    if any(min(d.memory_kib, d.growth_kib, d.page_kib or 0) < 0 for d in placement.demands) or any(
        cell.most_kib > MAX_SIZE_KIB for cell in cells
    ):
        yield "has an impossible memory size"
    if sorted(vcpu for cell in cells for vcpu in cell.vcpus) != list(range(vcpus)):
        yield "has cells that do not hold each vCPU once"
    if any(len(cell.distances) not in (0, len(cells)) for cell in cells):
        yield "has distances that do not match its cells"
    if not all(0 <= cell < len(cells) for cell in placement.device_cells.values()):
        yield "has a device in a cell that it lacks"
    if (shape := placement.topology) and shape.sockets * shape.socket_vcpus != vcpus:
        yield "has a CPU topology that does not match its vCPUs"
    if absent := placement.thread_cpus - plan.host.cpus:
        yield f"is pinned to CPUs {format_ids(absent)}, which its host lacks"
    if absent := placement.memory_nodes.difference(plan.host.node):
        yield f"is bound to nodes {format_ids(absent)}, which its host lacks"
