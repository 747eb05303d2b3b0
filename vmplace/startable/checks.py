"""The list of reasons, and what each command makes of those that hold.

To add a reason, declare it with `@reason` in one of the modules below. The planner, the writer of
XML, apply, migrate and the audit then all check it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from vmplace.arithmetic import grouped
from vmplace.errors import CannotStartError
from vmplace.host.model import Host
from vmplace.idset import EMPTY
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.notice import Notice
from vmplace.phrases import named
from vmplace.startable import addresses, caches, cpus, hostsetup, memory
from vmplace.startable.reason import Fault, Reason, Start, Stops

REASONS = tuple(
    value
    for module in (cpus, memory, addresses, caches, hostsetup)
    for value in vars(module).values()
    if isinstance(value, Reason)
)
# The planner can tell these from a placement. The others need the XML that is written for it.
OF_PLACEMENT = tuple(r for r in REASONS if r.of_host or r.stops is Stops.PLAN)
OF_XML = tuple(r for r in REASONS if r not in OF_PLACEMENT)


def faults(start: Start, reasons: Iterable[Reason] = REASONS) -> Iterator[Fault]:
    """Why the guest would not start."""
    return (fault for reason in reasons for fault in reason.faults(start))


def refuse_or_tell(found: Iterable[Fault], step: Stops) -> list[Notice]:
    """Raise for a fault that stops this step, and return notices of the others.

    Guests that have the very same fault, such as a mount that the host lacks, share one notice.
    """
    alike = grouped(found, lambda fault: (fault.reason, fault.clause, fault.hint)).values()
    if stopping := next((same[0] for same in alike if same[0].reason.stops <= step), None):
        raise stopping.error()
    return [same[0].notice(*(fault.name for fault in same[1:])) for same in alike]


def refuse_new_faults(after: Start, before: Callable[[], Domain] | None) -> None:
    """Refuse XML with a fault that the domain did not have `before` it was placed.

    A fault that a domain had already, and that no placement mends, is for its owner to mend. It
    does not keep the domain from being placed, exported or moved out of another VM's way.
    """
    for fault in faults(after, (reason for reason in OF_XML if reason.stops <= Stops.WRITE)):
        if before is None or not any(fault.reason.faults(after._replace(domain=before()))):
            raise fault.error()


def check_startable(
    host: Host,
    domains: Sequence[Domain],
    starting: Collection[str] = (),
    others: Sequence[Domain] = (),
    runs_as: Start | None = None,
) -> list[Notice]:
    """Refuse domains that this host cannot start, and return notices of what is in doubt.

    `starting` names those that are to start now, and `others` are the guests that run beside them.
    Most faults stop only those that start now, as a fault may be gone by a later start.

    For a live migration, `runs_as` is the guest on its source. That it runs with a fault in its XML
    shows that the fault does not stop it.
    """
    running = [*others, *(domain for domain in domains if domain.name in starting)]
    harmless = {fault.reason for fault in faults(runs_as, OF_XML)} if runs_as else set()
    notices = []
    for domain in domains:
        step = Stops.START if domain.name in starting else Stops.APPLY
        if error := _unisolated(host, domain.placement):
            if step is Stops.START:
                raise error
            notices.append(error.as_notice())
        found = list(faults(Start(host, domain, running)))
        notices += refuse_or_tell((f for f in found if f.reason not in harmless), step)
        notices += (fault.notice() for fault in found if fault.reason in harmless)
    return notices


def check_growth_limit(host: Host, live: Domain, grown: Placement) -> None:
    """Refuse to grow a guest past the `<hard_limit>` that it runs with, as QEMU would be killed."""
    found = memory.memory_hard_limit.faults(Start(host, replace(live, placement=grown)))
    if grown.memory_kib > live.placement.memory_kib and (fault := next(found, None)):
        raise CannotStartError(
            f'"{live.name}" cannot grow while it runs: once grown, {fault.clause}',
            "raise the limit of the running guest too, with `virsh memtune --hard-limit --live`",
        ).about(live.name, fault.reason.code)


def check_realtime(host: Host, placement: Placement) -> None:
    """Refuse to run real-time vCPUs on CPUs that are not isolated.

    libvirt would start such a guest, so this is not one of the `REASONS`.
    """
    if error := _unisolated(host, placement):
        raise error


def _unisolated(host: Host, placement: Placement) -> CannotStartError | None:
    """A FIFO vCPU never yields, so it starves the host's own tasks on its CPU."""
    cpus = EMPTY.union(*(placement.pins[vcpu] or host.cpus for vcpu in placement.realtime_vcpus))
    if not (exposed := cpus - host.isolated):
        return None
    message = f'"{placement.name}" has real-time vCPUs, which would starve the host\'s own tasks'
    if host.cmdline is None:
        return CannotStartError(
            f"{message} on {named('CPU', exposed)}; libvirt cannot say if those are isolated",
            "run this command on that host itself; or, for apply, run `vmplace probe -o FILE` "
            "there and pass that file with --host",
        ).about(placement.name)
    return CannotStartError(
        f"{message} on {named('CPU', exposed)}; those are not isolated",
        "install the kernel arguments from `vmplace host-config` for the same spec, and reboot",
    ).about(placement.name)
