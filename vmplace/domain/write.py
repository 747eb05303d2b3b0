"""A planned placement into domain XML. One writer serves new and existing domains.

Each part is written only where it differs from what the XML already means, so placing a domain
a second time changes nothing, even after libvirt has put the XML in its own form.
"""

from dataclasses import replace
from functools import partial

from lxml import etree

from vmplace.domain import guestcpu, headroom, memory
from vmplace.domain.buses import plug_in_devices
from vmplace.domain.devices import bind_disks
from vmplace.domain.edit import clone
from vmplace.domain.effective import is_xen, read_placement
from vmplace.domain.fit import fit_to_domain
from vmplace.domain.hold import set_hold
from vmplace.domain.identity import disown, sign
from vmplace.domain.machine import Machine, machine_of
from vmplace.domain.ownership import claim
from vmplace.domain.pci import place_buses
from vmplace.domain.pins import place_threads
from vmplace.domain.qemuargs import cpu_argument
from vmplace.domain.read import read_domain
from vmplace.domain.record import (
    Record,
    read_intent,
    read_record,
    record_of,
    write_intent,
    write_record,
)
from vmplace.domain.resctrl import follow_vcpus
from vmplace.domain.restore import restore
from vmplace.domain.saving import make_savable, tie_to_host
from vmplace.domain.skeleton import follow_entry, unplaced_domain
from vmplace.domain.source import choose_source, has_own_memfd, set_source
from vmplace.host.abilities import can_set_address_bits
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.constraints import Constraints
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.model.request import VmRequest
from vmplace.startable.addresses import missing_address_bits
from vmplace.startable.checks import refuse_new_faults
from vmplace.startable.reason import Start
from vmplace.xmlparse import Element

_SERVER_ADDRESS_BITS = 46  # that the CPUs of servers have had since 2012


def new_domain(vm: PlannedVm, plan: Plan, base: Element | None = None) -> Element:
    """A complete domain, from the skeleton or from a user's base XML."""
    root = unplaced_domain(vm, plan, base)
    claim(root, plan.spec_id)
    _place(root, vm, plan)
    _plug_in_devices(root, vm, plan)
    refuse_new_faults(_with_wide_addresses(root, vm, plan.host), None)
    sign(root)
    return root


def place_domain(root: Element, vm: PlannedVm, plan: Plan) -> Element:
    """A copy of an existing domain in which only the placement and its entry's devices differ."""
    placed, read_before = clone(root), partial(read_domain, root, vm.name)
    if vm.request.hold is not None:
        set_hold(placed, vm.request.hold)
    if vm.request.existing.stated:
        restore(placed, vm.placement, vm.request.existing.current_memory_kib, plan.host)
        refuse_new_faults(Start(plan.host, read_domain(placed, vm.name)), read_before)
        return placed
    disown(placed)
    _place(placed, vm, plan)
    if vm.request.domain is None and read_record(root).created:
        claim(placed, plan.spec_id)
        follow_entry(placed, vm, machine_of(placed, plan.host.arch))
    if not vm.request.keep_topology:
        _plug_in_devices(placed, vm, plan)
    after = _with_wide_addresses(placed, vm, plan.host)
    if to_text(placed) != to_text(root):  # a signature alone is no reason to redefine a domain
        refuse_new_faults(after, read_before)
        sign(placed)
    return placed


def to_text(root: Element) -> str:
    """A domain as text, with the comments around it."""
    nodes = (*reversed(list(root.itersiblings(preceding=True))), root, *root.itersiblings())
    return "".join(etree.tostring(n, encoding="unicode", with_tail=False) + "\n" for n in nodes)


def _place(root: Element, vm: PlannedVm, plan: Plan) -> None:
    machine, before = machine_of(root, plan.host.arch), read_record(root)
    record = replace(record_of(vm, created=before.created), savable_cpu=before.savable_cpu)
    if machine.xen:  # having no cells says it there, and there is no emulator to place
        record = replace(record, migratable=False, emulator=None)
    old = read_placement(root).on(plan.host)
    new = fit_to_domain(vm, old, before, machine, plan.host)
    follow_vcpus(root, old, new, plan.host)
    if vm.request.keep_topology and vm.request.domain:
        _move_only(root, old, new)
        record = replace(record, own_memfd=has_own_memfd(root, before))
        _leave_record(root, record, vm, plan, moved=read_placement(root) != old)
        return
    headroom.clear_devices(root, old, new)
    if old.guest_numa and (vm.request.existing.fixed_cells or guestcpu.needs_a_cell(root)):
        new = replace(new, guest_numa=True)
    source = choose_source(root, old, new, before, plan.host)
    record = replace(record, own_memfd=source == "memfd" and has_own_memfd(root, before))
    place_threads(root, old, new)
    headroom.follow_vcpus_headroom(root, old, new)
    if record.iothreads and new.iothreads != old.iothreads:
        bind_disks(root, new.iothreads)
    memory.place_size(root, old, new)
    guestcpu.place_cpu(root, old, new)
    headroom.write_devices(root, new)
    if not machine.xen:
        memory.bind_memory(root, old, new)
        memory.back_memory(root, old, new)
        set_source(root, source)
        place_buses(root, new.device_cells, cells_changed=not guestcpu.same_cells(old, new))
        if machine.x86:
            untouched = before.policy is None and new == old
            _tune_x86(root, new, machine, plan.host, untouched=untouched)
            record = _follow_migratable(root, vm.request, record, plan.host)
        restyled = bool(new.shared_vcpus) != bool(old.shared_vcpus)
        repaged = new.on_huge_pages != old.on_huge_pages
        if record.created and (record != before or repaged or restyled):
            _suit_policy(root, new, record, machine)
        elif not record.dedicated or (restyled and new.shared_vcpus):
            guestcpu.hint_dedicated(root, False)
    _leave_record(
        root, record, vm, plan, moved=new != old or (before.created and not before.policy)
    )


def _plug_in_devices(root: Element, vm: PlannedVm, plan: Plan) -> None:
    told = len(root.findall("cpu/numa/cell")) > 1
    cells = vm.placement.device_cells if told else {}
    plug_in_devices(root, plan.host, cells, machine_of(root, plan.host.arch))


def _move_only(root: Element, old: Placement, new: Placement) -> None:
    """Write only what libvirt lets differ between the two ends of a migration."""
    place_threads(root, old, new)
    if not is_xen(root):
        memory.bind_memory(root, old, new)
        memory.back_memory(root, old, new)


def _leave_record(root: Element, record: Record, vm: PlannedVm, plan: Plan, *, moved: bool) -> None:
    """Write vmplace's metadata.

    Someone else's domain that stays where it is gets a record only if there is intent to keep.
    A domain that stays gets the host's policy only from the plan that changes it.
    """
    constraints, (_, host) = vm.request.constraints, read_intent(root)
    if moved or plan.policy_changed:
        host = plan.policy_record or host
    before = read_record(root)
    host_cpus = plan.chosen_cpus if moved and plan.chosen_cpus is not None else before.host_cpus
    if moved or host or vm.placement.has_headroom or constraints != Constraints() or before.policy:
        write_record(root, replace(record, host_cpus=host_cpus or plan.chosen_cpus or EMPTY))
        write_intent(root, constraints, host)


def _tune_x86(
    root: Element, placement: Placement, machine: Machine, host: Host, *, untouched: bool
) -> None:
    hidden = host.is_amd_design and placement.seen_topology.needs_topoext
    if hidden and machine.type == "kvm" and machine.cpu_mode != "custom" and not cpu_argument(root):
        guestcpu.require_topoext(root)
    elif host.vendor and not (host.is_amd_design or untouched):
        guestcpu.drop_topoext(root)
    guestcpu.route_interrupts(root, placement, machine, host.libvirt_version)


def _with_wide_addresses(root: Element, vm: PlannedVm, host: Host) -> Start:
    """Give a guest the address bits that its memory needs, and return the finished domain."""
    start = Start(host, read_domain(root, vm.name))
    bits = None if vm.request.keep_topology else missing_address_bits(start)
    if not (bits and bits <= _SERVER_ADDRESS_BITS and can_set_address_bits(host)):
        return start
    guestcpu.set_address_bits(root, bits)
    return Start(host, read_domain(root, vm.name))


def _follow_migratable(root: Element, request: VmRequest, record: Record, host: Host) -> Record:
    """Make the guest's CPU savable or tie it to its host, and return the record that says so."""
    if request.is_made_savable:
        if make_savable(root, host.tsc) and record.created:
            return replace(record, savable_cpu=True)
    elif request.migratable is False and record.savable_cpu and record.dedicated:
        tie_to_host(root)
        return replace(record, savable_cpu=False)
    return record


def _suit_policy(root: Element, placement: Placement, record: Record, machine: Machine) -> None:
    """The settings that vmplace chooses only for the domains that it created."""
    memory.set_merging(root, not record.dedicated)
    if record.dedicated or placement.locked or placement.on_huge_pages:
        memory.drop_balloon(root, placement)
    if machine.x86 and machine.type == "kvm":
        guestcpu.hint_dedicated(root, record.dedicated and not placement.shared_vcpus)
