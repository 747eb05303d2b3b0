"""Settings that contradict each other, whatever the host."""

from collections.abc import Iterator, Mapping, Sequence

from vmplace.errors import (
    ContradictionError,
    DuplicateError,
    InvalidSpecError,
    PastLimitError,
)
from vmplace.idset import format_ids
from vmplace.model.constraints import contradictions
from vmplace.model.request import Spec, VmRequest
from vmplace.units import format_size

# The fields that give a new VM its hardware. Their keys are in the singular, as `disk` is.
HARDWARE = ("disks", "networks", "hostdevs", "base", "firmware", "secure_boot", "tpm")


def check_entry(values: Mapping[str, object], where: str) -> None:
    """An entry of `vms` names a new VM or an existing domain, and has only the keys for that."""
    if "domain" not in values:
        if "name" not in values:
            raise InvalidSpecError(
                f"{where}: this VM has no name", "add name:, or domain: for one that exists"
            )
        if values.get("hold"):
            raise InvalidSpecError(
                f"{where}: hold is for a domain that exists, and name is for a new VM",
                f"write {{domain: {values['name']}, hold: true}}",
            )
        if "per" in values and values.get("count", 1) is None:
            raise InvalidSpecError(
                f"{where}: count: max and per both decide the number of VMs", "drop one of the two"
            )
        return
    for field in ("name", "count", "numbered", "per", "each", *HARDWARE):
        if field in values:
            key = field.removesuffix("s")
            raise InvalidSpecError(
                f"{where}: {key} is for new VMs, and domain names one that exists",
                f"remove {key}; vmplace changes only the placement of an existing domain",
            )


def check_request(vm: VmRequest, where: str) -> None:
    """Refuse a VM whose settings cannot all hold."""
    if first := next(_contradictions(vm), None):
        problem, hint = first
        raise InvalidSpecError(f'{where}: "{vm.name}" {problem}', hint).about(vm.name)


def _needing_cores(vm: VmRequest, policy: str) -> Iterator[tuple[str, str]]:
    """The settings that a VM cannot have under a policy that gives it no cores."""
    if vm.realtime:
        yield (
            f"is realtime, which needs its own cores, but has {policy}",
            "drop cpus, or give it realtime: false",
        )
    if vm.emulator in ("sibling", "core"):
        yield (
            f"has emulator: {vm.emulator}, but with {policy} it owns no core",
            "give it emulator: host",
        )
    if vm.dedicated_iothreads:
        yield (
            f"has dedicated iothreads, but with {policy} it owns no core",
            "give iothreads only a count, or drop the VM's cpus",
        )
    if vm.shared_vcpus:
        yield (
            f"has shared_vcpus, but with {policy} all its vCPUs float",
            "drop cpus to have the other vCPUs own cores, or give it shared_vcpus: none",
        )
    if vm.constraints.own_l3:
        yield (
            f"has own_l3, but with {policy} it owns no core",
            "drop cpus, or give it own_l3: false",
        )


def _contradictions(vm: VmRequest) -> Iterator[tuple[str, str]]:
    policy = f"cpus: {vm.cpus}"
    if vm.cpus in ("shared", "auto"):
        yield from _needing_cores(vm, policy)
    if vm.shared_vcpus and not (vm.vcpus or vm.domain):
        yield "has shared_vcpus and no number of vCPUs", "add vcpus, as a number"
    if fault := vm.shared_vcpus_fault:
        yield fault
    if vm.cpus == "auto" and (vm.constraints.nodes or vm.constraints.near):
        yield f"has {policy}, where numad picks the nodes", "drop nodes and near, or drop cpus"
    if vm.domain and vm.max_sizes:
        yield "exists, so max cannot size it", "give the size that it is to have, or leave it out"
    if vm.per is None and vm.each != 1:
        yield "has each without per", "add per: socket, node or l3"
    if vm.per is None and vm.count is None and vm.vcpus is None:
        yield "has count: max and no size", "add vcpus, as a number"
    if vm.devices.secure_boot and vm.devices.firmware != "uefi":
        yield "has secure_boot, which only UEFI has", "add firmware: uefi"
    if vm.count != 1 and any(options.mac for options in vm.devices.network_options):
        yield "is several VMs, which cannot share a mac", "give each an entry, or leave mac out"
    yield from _of_memory(vm)
    yield from _of_headroom(vm)


def _of_headroom(vm: VmRequest) -> Iterator[tuple[str, str]]:
    if vm.max_vcpus and not (vm.vcpus or vm.domain):
        yield "has max_vcpus and no number of vCPUs to start with", "add vcpus, as a number"
    if vm.max_memory_kib and not (vm.memory_kib or vm.domain):
        yield "has max_memory and no memory to start with", "add memory, as a size"
    if fault := vm.headroom_fault:
        yield fault


def _of_memory(vm: VmRequest) -> Iterator[tuple[str, str]]:
    if vm.far_memory_kib and vm.cpus == "auto":
        yield "has far_memory, but with cpus: auto numad picks the nodes", "drop one of the two"
    if vm.far_memory_kib and vm.memory_mode in ("restrictive", "interleave"):
        yield (
            f"has far_memory, but memory_mode: {vm.memory_mode} cannot keep a cell on its own node",
            "drop memory_mode, or make it strict or preferred",
        )
    sizes = vm.memory_kib, vm.far_memory_kib, vm.max_memory_kib
    for key, kib in zip(("memory", "far_memory", "max_memory"), sizes, strict=True):
        if kib and vm.page_kib and kib % vm.page_kib:
            page = format_size(vm.page_kib)
            yield (
                f"has {key} that is not a whole number of {page} pages",
                f"make its {key} a multiple of {page}, or use smaller huge pages",
            )


def check_spec(spec: Spec, wheres: Sequence[str], most: int) -> None:
    """Refuse clashes between the parts of a spec. `wheres` locates each of its VMs."""
    total = sum(vm.count or 1 for vm in spec.vms)
    if total > most:
        raise PastLimitError(f"{total} VMs are past the limit of {most}", "plan fewer at once")
    _check_names(spec.vms, wheres)
    _check_macs(spec.vms, wheres)
    check_set_aside(spec)
    _check_groups(spec)


def _check_names(vms: Sequence[VmRequest], wheres: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for i, vm in enumerate(vms):
        for name in (vm.name, *vm.names(vm.count or 1)):
            if first.setdefault(name, i) != i:
                raise DuplicateError(
                    f'{wheres[i]}: the name "{name}" is used twice; see {wheres[first[name]]}',
                    "give each VM a name of its own",
                ).about(name)


def _check_macs(vms: Sequence[VmRequest], wheres: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for vm, where in zip(vms, wheres, strict=True):
        for mac in filter(None, (options.mac for options in vm.devices.network_options)):
            if mac in first:
                raise DuplicateError(
                    f"{where}: the mac {mac} is used twice; see {first[mac]}",
                    "give each network an address of its own, or leave mac out",
                )
            first[mac] = where


def check_set_aside(spec: Spec) -> None:
    """Refuse a CPU that has two uses."""
    used = set(spec.reserve.cpus or ())
    for entry in spec.set_aside:
        if twice := used & entry.cpus:
            raise ContradictionError(
                f'CPUs {format_ids(twice)} are set aside for "{entry.name}", '
                "and also reserved for the host or set aside for something else",
                "give each CPU one use",
            ).about(entry.name)
        used |= entry.cpus


def _check_groups(spec: Spec) -> None:
    if first := next(contradictions(spec.groups), None):
        apart, together, (a, b) = first
        raise ContradictionError(
            f'"{a}" and "{b}" are to be together on one {together.level}, '
            f"and apart by {apart.level}",
            "remove one of the two rules",
        ).about(a, b)
