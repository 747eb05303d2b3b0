"""What apply does so that its cores stay dedicated, and its pools outlast a reboot."""

from collections.abc import Iterable, Sequence

from vmplace.capacity.memory import huge_pages_of
from vmplace.errors import InputError, TooFewPagesError, VmplaceError
from vmplace.host.model import Host
from vmplace.hypervisor import enforcement
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.enforcement import InstallUnits, is_this_host
from vmplace.hypervisor.pools import Grow
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import some_names
from vmplace.workflow.apply.targets import Target


def unit_steps(
    connection: Connection,
    state: HostState,
    plan: Plan,
    targets: Sequence[Target],
    growth: Sequence[Grow],
) -> tuple[tuple[InstallUnits, ...], tuple[Notice, ...]]:
    """The step that installs the units if the plan needs them, or else a notice of their lack.

    A VM that starts at boot is refused if nothing would make its pages again before that.
    """
    dedicated = any(target.domain.placement.dedicated_cpus for target in targets)
    wanted = (dedicated or growth) and (plan.policy_record or state.policy).enforce
    if not (wanted and connection.qemu and connection.is_system) or _has_units(connection, state):
        return (), ()
    if not (obstacle := _obstacle(connection)):
        domains = (*(domain.stored for domain in state.domains), *(t.domain for t in targets))
        return (InstallUnits(tuple(sorted({domain.uuid or "" for domain in domains}))),), ()
    at_boot = (target.domain.placement for target in targets if target.autostart)
    cause = f"the host lacks the units of vmplace enforce ({obstacle.message})"
    check_lasting_pages(state.host, at_boot, growth, cause, obstacle.hint)
    text = (
        "the host lacks the units of vmplace enforce, so other work can run on dedicated cores, "
        f"and grown pools end with a reboot: {obstacle.message}; {obstacle.hint}"
    )
    return (), (Notice("not-enforced", text),)


def _has_units(connection: Connection, state: HostState) -> bool:
    """Whether the units are there. On the host itself, those that cannot run do not count."""
    if not (state.host.enforced and is_this_host(connection)):
        return bool(state.host.enforced)
    from vmplace.enforce.units import cannot_run

    return not cannot_run(enforcement.THIS_MACHINE)


def _obstacle(connection: Connection) -> InputError | None:
    if not is_this_host(connection):
        hint = "run `vmplace enforce --install` there"
        return InputError("only root on the host itself can install them", hint)
    from vmplace.enforce.units import check_installable

    try:
        check_installable(enforcement.THIS_MACHINE)
    except InputError as error:
        return error
    return None


def check_lasting_pages(
    host: Host, at_boot: Iterable[Placement], growth: Sequence[Grow], cause: str, hint: str
) -> None:
    """On a host without the units, refuse VMs that start at boot and draw on a pool that grows."""
    grown = {(step.node, step.page_kib) for step in growth}
    if names := [
        placement.name
        for placement in at_boot
        if any((pages.node, pages.page_kib) in grown for pages in huge_pages_of(host, placement))
    ]:
        raise TooFewPagesError(
            f"{some_names(names)} would start at boot, when the pools that grow now are gone, "
            f"as {cause}",
            f"{hint}; or make the pools with `vmplace host-config`, or drop autostart",
        ).about(*names)


def enforce_now(connection: Connection) -> tuple[Notice, ...]:
    """Where the units are, do their work at once, so that the fences stand when apply returns."""
    if not is_this_host(connection):
        return ()
    from vmplace.enforce.converge import converge
    from vmplace.enforce.units import are_present
    from vmplace.inventory.ondisk import state_on_disk

    if not are_present(enforcement.THIS_MACHINE):
        return ()
    try:
        found = converge(enforcement.THIS_MACHINE, state_on_disk, retry=False)
    except (VmplaceError, OSError) as error:  # the changes are made, and stay
        return (Notice("not-enforced", f"`vmplace enforce` failed: {error}"),)
    return (*found.failures, *(notice for notice in found.notices if notice.subjects))
