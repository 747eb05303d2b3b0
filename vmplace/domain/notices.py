"""What a user should know about a domain or base XML that is placed all the same."""

from collections.abc import Iterator

from vmplace.capacity.hypervisor import model_hides_siblings
from vmplace.domain.base import STORAGE_AND_DEVICES, exclusive_resources
from vmplace.domain.buses import unshared_switches
from vmplace.domain.effective import is_xen, read_placement
from vmplace.domain.machine import machine_of
from vmplace.domain.pci import read_device_cells
from vmplace.domain.qemuargs import cpu_argument
from vmplace.domain.read import (
    has_shared_memory,
    is_switched_in_user_space,
    read_domain,
    vhostuser_devices,
)
from vmplace.domain.record import Record, read_record
from vmplace.domain.saving import has_private_memory
from vmplace.domain.source import choose_source, denies_huge_memfd, source_of
from vmplace.domain.write import place_domain
from vmplace.model.domain import Domain
from vmplace.model.plan import Plan, PlannedVm
from vmplace.notice import Notice
from vmplace.phrases import named
from vmplace.startable.checks import OF_XML, faults
from vmplace.startable.reason import Start
from vmplace.xmlparse import Element

_WHY_REMOVED = {
    "cpu/cache": "the host's description of its caches would be untrue of these cores",
    "cpu/numa": "it needs no cells where it is placed",
    "features/kvm": "its vCPUs no longer have CPUs to themselves",
    "features/kvm/hint-dedicated": "its vCPUs no longer have CPUs to themselves",
}
# These are the placement itself, which the plan shows, or have a notice of their own.
_SHOWN = ("metadata", "cputune/vcpupin", "memoryBacking/source", "cpu/feature")


def domain_notices(original: Element, vm: PlannedVm, plan: Plan) -> list[Notice]:
    """Notices for a VM, given the XML it starts from: its present definition or its base."""
    machine, host = machine_of(original, plan.host.arch), plan.host
    found, unmended = [], []
    told_by_planner = vm.request.domain and machine.type != "qemu"
    if (
        not told_by_planner
        and machine.arch != host.arch
        and (machine.arch, host.arch) != ("i686", "x86_64")
    ):
        text = f"is a guest for {machine.arch}, which this {host.arch} host can only emulate"
        found.append(Notice("other-architecture", text))
    if machine.xen != (plan.hypervisor == "xen"):
        text = f"is a {machine.type} domain in a plan for {plan.hypervisor}; see --hypervisor"
        found.append(Notice("other-hypervisor", text))
    elif machine.type == "kvm" and plan.hypervisor == "qemu":
        text = "stays a kvm domain, as its XML says, though the plan is for qemu"
        found.append(Notice("stays-kvm", text))
    if vm.placement.on_huge_pages and has_private_memory(original):
        text = (
            "is on huge pages, but its private memory never comes from a pool, so it may take its "
            "size in ordinary memory as well; give it hugepages: none"
        )
        found.append(Notice("private-memory", text))
    if vm.request.domain is None:
        found += _from_another_domain(original, vm)
    else:
        domain = read_domain(original, vm.request.domain)
        if domain.managed_by:
            text = f"is managed by {domain.managed_by}, so apply will refuse to change it"
            found.append(Notice("not-ours", text))
        if domain.balloon and vm.placement.on_huge_pages and not domain.created:
            text = "keeps its balloon, which frees no huge pages; set its model to none"
            found.append(Notice("keeps-balloon", text))
        if domain.vhostuser and not domain.shared_memory:
            text = f"gets shared memory, which its {domain.vhostuser[0]} needs"
            found.append(Notice("gets-shared-memory", text))
        if (
            is_switched_in_user_space(original)
            and vm.placement.on_huge_pages > domain.placement.on_huge_pages
        ):
            text = "gets huge pages, which DPDK needs for its vhost-user interface"
            found.append(Notice("gets-huge-pages", text))
        placed = place_domain(original, vm, plan)
        after = read_domain(placed, vm.name)
        found += [*_removed(original, placed), *_mended(domain, after)]
        found += _left_alone(placed, after, vm, plan)
        unmended = [fault.notice() for fault in faults(Start(host, after), OF_XML)]
    return [
        *(notice.prefixed(f'"{vm.name}" ', vm.name) for notice in found),
        *source_notices(original, vm, plan),
        *unmended,
    ]


def _removed(old: Element, new: Element, path: str = "") -> Iterator[Notice]:
    """Each kind of element that placing takes out of a domain."""
    for tag in dict.fromkeys(str(child.tag) for child in old.iterchildren("*")):
        inner, before, after = f"{path}/{tag}".lstrip("/"), old.findall(tag), new.findall(tag)
        parts = [f"{inner}/{child.tag}" for child in before[0].iterchildren("*")]
        if inner in _SHOWN or (not after and parts and all(part in _SHOWN for part in parts)):
            continue
        if not after:
            why = _WHY_REMOVED.get(inner, "the new placement has no use for it")
            yield Notice("loses-element", f"loses its <{tag}>, as {why}")
        elif len(before) == len(after):
            pairs = zip(before, after, strict=True)
            yield from dict.fromkeys(text for pair in pairs for text in _removed(*pair, inner))


def _mended(old: Domain, new: Domain) -> Iterator[Notice]:
    """The owner's own settings that placing changes, so that the guest starts and keeps them."""
    if old.settings.cache_shares != new.settings.cache_shares:
        caches = named("L3 cache", {share.cache_id for share in new.settings.cache_shares})
        text = f"reserves its share of cache and bandwidth in {caches} from its next start"
        yield Notice("reservation-moved", text)
    if old.settings.address_bits != new.settings.address_bits:
        yield Notice("gets-address-bits", "gets a <maxphysaddr> that reaches all its memory")
    if "topoext" in old.cpu_features and "topoext" not in new.cpu_features:
        yield Notice("topoext-removed", "loses the CPU feature topoext, which this host lacks")
    if gone := old.placement.iothreads.keys() - new.placement.iothreads.keys():
        text = f"loses {named('I/O thread', gone)}, as asked; its other threads serve the devices"
        yield Notice("iothreads-removed", text)
    before, after = old.placement.shares, new.placement.shares
    if old.weight == new.weight == 1 and before and after and before != after:
        yield Notice("shares-limited", f"gets <shares> of {after}, as this host refuses {before}")


def _left_alone(placed: Element, domain: Domain, vm: PlannedVm, plan: Plan) -> Iterator[Notice]:
    """What a domain would gain from changes that are its owner's to make."""
    told, host = read_device_cells(placed), plan.host
    hidden = [a for a, cell in vm.placement.device_cells.items() if told.get(a) != cell]
    gains = {"see the node of": hidden, "see the shared switch of": unshared_switches(placed, host)}
    if lost := [f"{what} {', '.join(addresses)}" for what, addresses in gains.items() if addresses]:
        way = (
            "delete their guest <address> in a copy of its XML, and apply that with --domain FILE"
            if machine_of(placed, host.arch).pcie
            else "it would need a q35 machine"
        )
        text = (
            f"cannot {' or '.join(lost)}, which drivers and NCCL use to keep traffic local. Its "
            f"devices keep their addresses, as a guest takes a moved one for a new one; {way}"
        )
        yield Notice("devices-not-told", text)
    if model_hides_siblings(host, domain):
        text = (
            "will not see its sibling threads or L3 groups, as its CPU model cannot have topoext; "
            "give it an EPYC model, or the CPU mode host-model"
        )
        yield Notice("cpu-model-hides-siblings", text)
    argument = cpu_argument(placed)
    needed = host.is_amd_design and vm.placement.seen_topology.needs_topoext
    if (
        argument
        and needed
        and not argument.features.get("topoext", argument.model.startswith("EPYC"))
    ):
        text = "keeps its -cpu argument, which replaces <cpu>'s features; add +topoext to it"
        yield Notice("needs-topoext", text)


def source_notices(original: Element, vm: PlannedVm, plan: Plan) -> list[Notice]:
    """What becomes of the memory source, which is never changed in silence."""
    found = () if is_xen(original) else _about_source(original, vm, plan)
    return [notice.prefixed(f'"{vm.name}" ', vm.name) for notice in found]


def _about_source(original: Element, vm: PlannedVm, plan: Plan) -> Iterator[Notice]:
    new, host, before = vm.placement, plan.host, source_of(original)
    is_base = vm.request.is_new  # which may lack a name and a size
    old, record = (new, Record()) if is_base else (read_placement(original), read_record(original))
    after = choose_source(original, old, new, record, host)
    if before == "memfd" and after is None and new.on_huge_pages:
        why = (
            "AppArmor denies QEMU huge pages from memfd"
            if denies_huge_memfd(original, host)
            else 'memfd does not start under AppArmor (to keep it, set memfd="yes" on '
            "vmplace's entry in <metadata>)"
        )
        text = f"takes its huge pages from hugetlbfs from its next start, as {why}"
        yield Notice("loses-memfd", text)
    elif before == "anonymous" and after != before:
        needs = "huge pages" if new.on_huge_pages else "shared memory"
        text = f"loses <source type='anonymous'/>, which cannot give it {needs}"
        yield Notice("loses-anonymous", text)
    elif after == "memfd" and new.on_huge_pages and host.security_driver is None:
        text = "keeps its memfd source, which on huge pages does not start under AppArmor"
        yield Notice("keeps-memfd", text)
    shared = has_shared_memory(original) or vhostuser_devices(original)
    if shared and after is None and new.on_huge_pages and None in {c.page_kib for c in new.cells}:
        text = (
            "shares its cells without huge pages through files in libvirt's memory_backing_dir; "
            "put that on a tmpfs, or give every cell huge pages"
        )
        yield Notice("backed-by-files", text)


def _from_another_domain(base: Element, vm: PlannedVm) -> list[Notice]:
    name = base.findtext("name")
    if base.find("uuid") is None or name == vm.name:
        return []
    disks = exclusive_resources(base, STORAGE_AND_DEVICES)
    return [
        Notice("shared-device", f'uses the {what} of "{name}": never run both at once', str(name))
        for what in disks
    ]
