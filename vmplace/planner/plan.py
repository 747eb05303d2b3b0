"""The planner's entry: a host, a spec and what is taken, to a plan."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vmplace.capacity.free import FreeResources
from vmplace.capacity.taken import charge_domains, charge_unknown_users, open_stock
from vmplace.errors import InputError
from vmplace.host.model import Host, Hypervisor
from vmplace.idset import EMPTY, IdSet
from vmplace.limits import MAX_VMS
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.phrases import count_of
from vmplace.planner.assemble import about_others, assemble
from vmplace.planner.nofit.refusal import refusal
from vmplace.planner.request import expand as rows
from vmplace.planner.request.resolve import ResolvedVm, make_want, natural
from vmplace.planner.shared import CpuPools
from vmplace.planner.stages import Arrangement, Task, arrange


def make_plan(host: Host, spec: Spec, taken: Sequence[Placement] = ()) -> Plan:
    """Place the spec's VMs on what the `taken` domains leave.

    A taken domain with the name of one of the spec's VMs is that VM, and stays where it is if
    that still meets the request. Raises InputError or DoesNotFitError.
    """
    hypervisor = spec.hypervisor or host.hypervisor or "kvm"
    if not host.node_cores:
        raise InputError(f"no CPU of {host.name} is in a node", "describe the host another way")
    if (count := sum(request.count or 1 for request in spec.vms)) > MAX_VMS:
        raise rows.too_many(count)
    taken = sorted(taken, key=lambda placement: natural(placement.name))
    task, others, notices = _task(host, spec, taken, hypervisor)
    found = arrange(task)
    if found.left_out:

        def without(names: set[str]) -> Task:
            rest = [placement for placement in taken if placement.name not in names]
            groups = (replace(g, vms=tuple(set(g.vms) - names)) for g in spec.groups)
            return _task(host, replace(spec, groups=tuple(groups)), rest, hypervisor)[0]

        raise refusal(task, found, others, without)
    plan = assemble(task, found, hypervisor)
    realtime = (found.seats[vm.name] for vm in plan.vms if vm.request.realtime)
    return replace(
        plan,
        host_cpus=plan.host_cpus | (_unused(plan, found) if spec.reserve.unused_cores else EMPTY),
        taken=others,
        set_aside=spec.set_aside,
        isolate=frozenset(cpu for seat in realtime for core in seat.cores for cpu in core.cpus),
        max_cstate=spec.max_cstate,
        notices=(*notices, *about_others(plan, others), *plan.notices),
    )


def _unused(plan: Plan, found: Arrangement) -> IdSet:
    """The CPUs of the cores that no VM owns or floats on, and that the kernel does not isolate."""
    closed = plan.host.isolated.union(*(vm.placement.cpus for vm in plan.vms))
    return EMPTY.union(*(core.cpus for core in found.stock.cores if closed.isdisjoint(core.cpus)))


def _task(
    host: Host, spec: Spec, taken: Sequence[Placement], hypervisor: Hypervisor
) -> tuple[Task, tuple[Placement, ...], list[str]]:
    """What is to be arranged, the taken domains that are not part of it, and notices."""
    currents = rows.namesakes(spec.vms, taken)
    stock = open_stock(host, spec, [p for p in taken if p.name not in currents])
    wants, open_rows = _wants(spec, stock, hypervisor, currents)
    names = {want.name for want in wants}
    charge_domains(stock, [p for p in taken if p.name in currents and p.name not in names])
    others = tuple(p for p in taken if p.name not in names)

    notices = [*stock.share.notices, *_unknown_devices(host, [*wants, *open_rows])]
    if not host.l3_kib and any(request.per == "l3" for request in spec.vms):
        notices.append(f"{host.name} has no known L3 groups, so VMs are placed per node instead")
    own = [p for p in taken if p.name in names]  # a running VM may differ from its definition
    own += [want.request.current for want in wants if want.request.current]
    notices += charge_unknown_users(stock, own)
    if shared := _as_shared(stock, wants, hypervisor):
        notices.append(
            f"{count_of(len(wants), 'VM')} and only {count_of(len(stock.cores), 'free core')}: "
            "the VMs float in shared pools instead of owning cores"
        )
        wants = shared
    known = [p.name for p in others] + [row.row for row in open_rows]
    groups = sorted((rows.members(g, wants, known) for g in spec.groups), key=repr)
    return Task(stock, wants, open_rows, groups, spec.vcpus_per_cpu), others, notices


def _wants(
    spec: Spec, stock: FreeResources, hypervisor: Hypervisor, currents: Mapping[str, Placement]
) -> tuple[list[ResolvedVm], list[ResolvedVm]]:
    """The single VMs, and the rows that get as many VMs as fit."""
    wants: list[ResolvedVm] = []
    open_rows = []
    for request in sorted(spec.vms, key=lambda r: (rows.is_open(r), natural(r.name))):
        row = make_want(request, stock.host, hypervisor, request.cpus or "dedicated")
        if rows.is_open(request):  # it passes over the names that other entries have
            named = {want.name for want in wants}
            currents = {name: at for name, at in currents.items() if name not in named}
            one_core = (
                max(len(core.cpus) for core in stock.host.cores) if row.policy == "dedicated" else 1
            )
            open_rows.append(row.resized(row.vcpus or one_core))
        wants += rows.expand(row, stock, currents)
    if len(open_rows) + any(not want.vcpus for want in wants) > 1:
        # Several things take all that they can, so each open row gets its first VM before that.
        started = {want.row for want in wants}
        wants += [rows.member(r, r.request.names(2)[0]) for r in open_rows if r.row not in started]
    rows.check_names(wants)
    return sorted(wants, key=lambda want: natural(want.name)), open_rows


def _as_shared(
    stock: FreeResources, wants: Sequence[ResolvedVm], hypervisor: Hypervisor
) -> list[ResolvedVm] | None:
    """The VMs as shared ones, if there are more than free cores and none has to own a core."""
    dedicated = [want for want in wants if want.dedicated]
    if len(dedicated) <= len(stock.cores):
        return None
    pools = CpuPools(stock, (), None)
    for want in dedicated:
        request, current = want.request, want.request.current
        if (
            request.cpus
            or request.realtime
            or want.helper
            or pools.widest(want) < max(want.vcpus, 1)
        ):
            return None
        if current and (current.realtime_vcpus or (current.dedicated_cpus and not request.domain)):
            return None
    return [
        replace(make_want(w.request, stock.host, hypervisor, "shared"), row=w.row, unit=w.unit)
        if w.dedicated
        else w
        for w in wants
    ]


def _unknown_devices(host: Host, wants: Sequence[ResolvedVm]) -> Iterator[str]:
    missing: Counter[tuple[str, str]] = Counter()
    for want in wants:
        found = {anchor.name for anchor in want.anchors}
        missing.update(
            (want.row, n) for n in want.request.near + want.request.hostdevs if n not in found
        )
    for row, name in missing if len(host.node_cores) > 1 else ():
        yield f'the node of {name} is unknown, so "{row}" is placed without regard to it'
