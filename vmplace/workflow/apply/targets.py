"""Each VM of a plan as it is on the connection, and as it is to be."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from lxml import etree

from vmplace.domain.entry import choose_macs
from vmplace.domain.identity import sign
from vmplace.domain.macs import check_macs
from vmplace.domain.read import read_domain
from vmplace.domain.write import place_domain, to_text
from vmplace.errors import BadValueError
from vmplace.hypervisor.connection import Connection
from vmplace.hypervisor.inventory import Guest
from vmplace.hypervisor.nvram import choose_nvram
from vmplace.hypervisor.pinning import Repin, pins_of, plan_repin
from vmplace.inventory.domains import DomainWithXml
from vmplace.model.diff import Diff, domain_diff
from vmplace.model.domain import Domain
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan, PlannedVm
from vmplace.workflow.plan.definitions import absent_trees
from vmplace.xmlparse import Element


@dataclass(frozen=True, repr=False)  # its XML may hold passwords
class Target:
    """A VM of the plan."""

    vm: PlannedVm
    root: Element  # the definition that it is to have
    domain: Domain  # what that definition says
    old: DomainWithXml | None = None  # None if libvirt has no domain of its name
    live_diff: Diff | None = None  # what the running guest lacks, if anything; None if it is off

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.vm.name

    @cached_property
    def changed(self) -> bool:
        """Whether libvirt has another definition for it, or none."""
        return self.old is None or to_text(self.old.root) != to_text(self.root)

    @property
    def running(self) -> bool:
        """Whether it runs now."""
        return self.old is not None and self.old.existing.running

    @property
    def transient(self) -> bool:
        """Whether it runs without a stored definition."""
        return self.old is not None and not self.old.existing.persistent

    @property
    def autostart(self) -> bool:
        """Whether it is to start at boot."""
        wanted = None if self.transient else self.vm.request.autostart
        return bool(self.old and self.old.existing.autostart) if wanted is None else wanted

    def running_as(self, *, live: bool) -> Placement | None:
        """Where it runs once the apply is done, with or without `--live`. None if it is off now."""
        if self.live_diff is None or self.old is None:
            return None
        return self.live_diff.after_live if live else self.old.existing.placement


def targets_of(
    connection: Connection, plan: Plan, found: Mapping[str, DomainWithXml], staying: Iterable[str]
) -> list[Target]:
    """Each VM of a plan, beside the domains that were `found`. Those `staying` are not pruned."""
    new_xml = absent_trees(plan, found)
    targets = [
        _new_target(vm, new_xml[vm.name])
        if vm.name in new_xml
        else old_target(vm, plan, found[vm.name], cgroups=connection.is_system)
        for vm in plan.vms
    ]
    remaining = {name: found[name].root for name in staying}
    for target in targets:
        check_macs(target.vm, remaining)  # a saved plan may not have known of the other domain
        if target.old is None and target.vm.request.is_new:
            choose_nvram(connection, target.root)
    return targets


def _new_target(vm: PlannedVm, root: Element) -> Target:
    """A VM that libvirt lacks. It gets its UUID here, so that the journal can name it early."""
    element = root.find("uuid")
    if element is None:
        element, name = etree.Element("uuid"), next(root.iterfind("name"))
        element.tail = name.tail
        name.addnext(element)
    try:
        given = "".join((element.text or "").split())
        element.text = str(uuid.UUID(given) if given else uuid.uuid4())
    except ValueError as error:
        message = f'the UUID of "{vm.name}" is not valid'
        raise BadValueError(message, "remove its <uuid>").about(vm.name) from error
    sign(root)
    choose_macs(root)
    return Target(vm, root, read_domain(root, vm.name))


def old_target(vm: PlannedVm, plan: Plan, old: DomainWithXml, *, cgroups: bool) -> Target:
    """A VM that libvirt has. Its XML starts from libvirt's, as a file may lack the secrets."""
    root = place_domain(old.root, vm, plan)
    choose_macs(root)
    domain, live = read_domain(root, vm.name), old.existing.live
    diff = domain_diff(live, domain, cgroups=cgroups) if live else None
    return Target(vm, root, domain, old, diff)


def repin_of(connection: Connection, guest: Guest, target: Target) -> Repin | None:
    """The step that moves a running guest's threads to their planned CPUs, if any are elsewhere.

    The threads are looked at even if the XML agrees, as they may have been moved without libvirt.
    """
    wanted, diff = target.domain.placement, target.live_diff
    if diff is None or len(diff.after_live.pins) != len(wanted.pins):
        return None
    memory = diff.after_live.memory_nodes == wanted.memory_nodes
    return plan_repin(connection, guest, pins_of(wanted, memory=memory))
