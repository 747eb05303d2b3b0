"""The plan that a host is configured for: one that leaves others' huge pages and CPUs to them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vmplace.errors import DoesNotFitError, WouldLoseDataError
from vmplace.files import read_bytes, write_files
from vmplace.host.model import Host
from vmplace.host.shares import PageCounts, with_kept_cpus, with_kept_pages, without_records
from vmplace.inventory.source import RawInventory
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.tuning.cmdline import boot_needs, host_shares
from vmplace.tuning.hostconfig import HostConfig, host_config, is_own_file
from vmplace.tuning.isolation import others_cpus
from vmplace.tuning.pools import described
from vmplace.tuning.sharing import others_pages
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import PlanRequest, plan_request


def configure_host(
    inputs: PlanInputs, out_dir: Path | None, *, hook: bool, replacing: bool
) -> tuple[HostConfig, tuple[Notice, ...]]:
    """The files of `host-config` with their notices. They are written to `out_dir`, if given."""
    if out_dir and out_dir.resolve() == Path("/"):
        raise WouldLoseDataError(
            "--out-dir / would install every part at once, though some exclude each other",
            "name a folder of its own, then run the commands of the parts that you want",
        )
    plan = plan_for_boot(inputs, replacing=replacing)
    config = host_config(plan, legacy=inputs.legacy_cmdline, hook=hook, replacing=replacing)
    files = {out_dir / path: text for path, text in config.files.items()} if out_dir else {}
    if path := next((p for p in files if p.is_file() and not is_own_file(read_bytes(p))), None):
        raise WouldLoseDataError(
            f"--out-dir would overwrite {path}, which is not from vmplace",
            "name a folder of its own, or move that file away",
        )
    write_files(files)
    return config, (*plan.notices, *config.boot.notices)


def plan_for_boot(inputs: PlanInputs, *, replacing: bool = False) -> Plan:
    """The plan that the inputs will give after the boot, when others' pages count as taken.

    With `replacing`, nothing is kept for others.
    """
    request = plan_request(inputs)
    found = request.read()
    saved = isinstance(request.wanted, Plan)
    plan = request.plan(found) if saved else _beside_others(request, found, replacing)
    if shared := boot_needs(plan, replacing=replacing).pools.shared:  # as a saved plan may
        raise _no_room(shared)
    return plan


def _beside_others(request: PlanRequest, found: RawInventory, replacing: bool) -> Plan:
    """The plan that leaves other programs their huge pages, and their isolated CPUs if it can."""
    host = found.host

    def place_on(seen: Host) -> Plan:
        return replace(request.plan(replace(found, host=seen)), host=host)

    plan = place_on(without_records(host) if replacing else host)
    if replacing or host.cmdline is None or plan.hypervisor == "xen":
        return plan
    shares, keeping = host_shares(plan), host
    if (pages := others_pages(plan, shares)) - shares.kept_pages:
        keeping = with_kept_pages(host, pages)
        try:
            plan = place_on(keeping)
        except DoesNotFitError as error:
            raise _no_room(pages) from error
    # If the VMs have no equal place elsewhere, the CPUs were evidently isolated for guests.
    helpers = (pin for vm in plan.vms for pin in vm.placement.helper_pins)
    if plan.isolate and plan.isolate.union(*helpers) & (cpus := others_cpus(plan, shares)):
        with suppress(DoesNotFitError):
            beside = place_on(with_kept_cpus(keeping, cpus))
            if _sizes(beside) == _sizes(plan) and beside.score.nodes <= plan.score.nodes:
                return beside
    return plan


def _sizes(plan: Plan) -> list[tuple[int, int]]:
    return [(len(vm.placement.pins), vm.placement.memory_kib) for vm in plan.vms]


def _no_room(others: PageCounts) -> DoesNotFitError:
    return DoesNotFitError(
        f"the VMs do not fit beside {described(others)} that vmplace did not make",
        "if other programs need those pages, list them under set_aside and plan smaller VMs; if "
        "they are there for these VMs, run `vmplace host-config --replace-tuning`",
    )
