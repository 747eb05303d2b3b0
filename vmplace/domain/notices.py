"""What a user should know about a domain or base XML that is placed all the same."""

from collections.abc import Iterator

from vmplace.domain.base import exclusive_resources
from vmplace.domain.effective import is_xen, read_placement
from vmplace.domain.machine import machine_of
from vmplace.domain.read import has_shared_memory, read_domain, vhostuser_devices
from vmplace.domain.record import Record, read_record
from vmplace.domain.source import choose_source, denies_huge_memfd, source_of
from vmplace.model.plan import Plan, PlannedVm
from vmplace.xmlparse import Element


def domain_notices(original: Element, vm: PlannedVm, plan: Plan) -> list[str]:
    """Notices for a VM, given the XML it starts from: its present definition or its base."""
    machine, host = machine_of(original, plan.host.arch), plan.host
    found = []
    if machine.arch != host.arch and (machine.arch, host.arch) != ("i686", "x86_64"):
        found.append(f"is a guest for {machine.arch}, which this {host.arch} host can only emulate")
    if machine.xen != (plan.hypervisor == "xen"):
        found.append(
            f"is a {machine.type} domain in a plan for {plan.hypervisor}; see --hypervisor"
        )
    elif machine.type == "kvm" and plan.hypervisor == "qemu":
        found.append("stays a kvm domain, as its XML says, though the plan is for qemu")
    if vm.request.domain is None:
        found += _from_another_domain(original, vm)
    else:
        domain = read_domain(original, vm.request.domain)
        if domain.managed_by:
            found.append(f"is managed by {domain.managed_by}, so apply will refuse to change it")
        if domain.balloon and vm.placement.on_huge_pages and not domain.created:
            found.append("keeps its balloon, which frees no huge pages; set its model to none")
        if domain.vhostuser and not domain.shared_memory:
            found.append(f"gets shared memory, which its {domain.vhostuser[0]} needs")
    return [*(f'"{vm.name}" {notice}' for notice in found), *source_notices(original, vm, plan)]


def source_notices(original: Element, vm: PlannedVm, plan: Plan) -> list[str]:
    """What becomes of the memory source, which is never changed in silence."""
    found = () if is_xen(original) else _about_source(original, vm, plan)
    return [f'"{vm.name}" {notice}' for notice in found]


def _about_source(original: Element, vm: PlannedVm, plan: Plan) -> Iterator[str]:
    new, host, before = vm.placement, plan.host, source_of(original)
    is_base = vm.request.fingerprint is None  # which may lack a name and a size
    old, record = (new, Record()) if is_base else (read_placement(original), read_record(original))
    after = choose_source(original, old, new, record, host)
    if before == "memfd" and after is None and new.on_huge_pages:
        why = (
            "AppArmor denies QEMU huge pages from memfd"
            if denies_huge_memfd(original, host)
            else 'memfd does not start under AppArmor (to keep it, set memfd="yes" on '
            "vmplace's entry in <metadata>)"
        )
        yield f"takes its huge pages from hugetlbfs from its next start, as {why}"
    elif before == "anonymous" and after != before:
        needs = "huge pages" if new.on_huge_pages else "shared memory"
        yield f"loses <source type='anonymous'/>, which cannot give it {needs}"
    elif after == "memfd" and new.on_huge_pages and host.security_driver is None:
        yield "keeps its memfd source, which on huge pages does not start under AppArmor"
    shared = has_shared_memory(original) or vhostuser_devices(original)
    if shared and after is None and new.on_huge_pages and None in {c.page_kib for c in new.cells}:
        yield (
            "shares its cells without huge pages through files in libvirt's memory_backing_dir; "
            "put that on a tmpfs, or give every cell huge pages"
        )


def _from_another_domain(base: Element, vm: PlannedVm) -> list[str]:
    name = base.findtext("name")
    if base.find("uuid") is None or name == vm.name:
        return []
    disks = [what for what in exclusive_resources(base) if what.startswith(("writable", "host"))]
    return [f'uses the {what} of "{name}": never run both at once' for what in disks]
