"""What the planner decides, with the reason for each decision."""

from collections.abc import Mapping
from dataclasses import field

from vmplace.frozen import frozen
from vmplace.host.model import Host, Hypervisor, Pages
from vmplace.idset import EMPTY, IdSet
from vmplace.model.placement import Placement
from vmplace.model.policy import PolicyRecord
from vmplace.model.request import CpuPolicy, SetAside, VmRequest
from vmplace.notice import Notice


@frozen
class Concession:
    """Something that a VM's placement gives up."""

    text: str
    rules: tuple[str, ...] = ()  # the audit rules that will report it


@frozen
class PlannedVm:
    """One VM of a plan."""

    request: VmRequest  # for this VM alone, with its name and sizes filled in
    policy: CpuPolicy
    placement: Placement
    reasons: tuple[Notice, ...] = ()
    given_up: tuple[Concession, ...] = ()
    kept: bool = False  # it stays exactly where it is now
    makes_way: bool = False  # the spec does not name it: it moves, or its pool changes, for others

    @property
    def name(self) -> str:
        """The domain's name."""
        return self.placement.name


@frozen
class NodeBudget:
    """How a node's memory is shared out."""

    node: int
    total_kib: int | None  # None where the host's description does not say
    host_kib: int  # the host's reserve
    taken_kib: int  # other domains, and what is set aside
    planned_kib: int  # this plan's VMs, with QEMU's own needs


@frozen
class Score:
    """What the dedicated VMs touch, summed over them. Lower is better, in this order."""

    sockets: int = 0
    nodes: int = 0
    l3_groups: int = 0


@frozen
class Plan:
    """A placement for every VM, and what the host needs for it."""

    host: Host
    hypervisor: Hypervisor
    vms: tuple[PlannedVm, ...]  # in natural order of name
    host_cpus: IdSet  # the host's reserve
    budgets: tuple[NodeBudget, ...]
    pages: tuple[Pages, ...]  # the pools the host needs, for these VMs, `taken` and `set_aside`
    score: Score
    bound: Score  # no placement scores lower
    proven: bool  # no placement is better under the rules
    taken: tuple[Placement, ...] = ()  # of other domains: stored, then live if that differs
    set_aside: tuple[SetAside, ...] = ()
    isolate: IdSet = EMPTY  # CPUs that the kernel should isolate: real time, or set aside
    max_cstate: int | None = None
    notices: tuple[Notice, ...] = ()
    policy_record: PolicyRecord | None = None  # for new and moved domains; None leaves theirs
    policy_changed: bool = False  # the record says something new, so every VM of the plan gets it
    held: tuple[str, ...] = ()  # the names of the spec's domains that are on hold, and in `taken`
    spec_id: str | None = None  # the `id` of its spec, which the VMs that it creates record
    ignore_stopped: bool = False  # it may use what stopped domains hold, and `taken` lacks those
    chosen_cpus: IdSet | None = None  # `HostState.chosen_cpus`, to record; None leaves the record
    holding: tuple[str, ...] = ()  # those of `held` that are to remember their holds
    lifting: tuple[str, ...] = ()  # the domains whose holds the spec lifts
    stated: tuple[str, ...] = ()  # those whose placement it states; in `vms` only if they differ

    # The VMs that get each passed-through device, by its address. None if that is not known.
    device_owners: Mapping[str, list[str]] | None = field(default=None, compare=False)

    @property
    def listed(self) -> set[str]:
        """The names of all the domains that its spec lists."""
        return {*self.held, *self.stated, *(vm.name for vm in self.vms if not vm.makes_way)}
