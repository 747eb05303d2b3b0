"""Cores and memory that a plan takes from a running guest, which holds them until its restart."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from vmplace.capacity.cpus import share_a_core
from vmplace.capacity.pages import bound_shortages
from vmplace.errors import InUseError
from vmplace.host.model import Pages
from vmplace.hypervisor.pools import Grow
from vmplace.model.diff import Aspect, When
from vmplace.model.placement import Placement
from vmplace.model.plan import Plan
from vmplace.model.state import HostState
from vmplace.notice import Notice
from vmplace.phrases import name_list, named
from vmplace.units import format_size
from vmplace.workflow.apply.targets import Target

_RESTART = "apply without {option}, shut down and start {names}, then apply again"


@dataclass(frozen=True)
class Handover:
    """The time between an apply and the restart of the guests that it moves.

    Each check refuses to put a guest on what another still holds, and yields a notice for each
    guest that is not put there now.
    """

    state: HostState
    plan: Plan
    targets: Sequence[Target]
    starting: Collection[str]
    live: bool

    @cached_property
    def _running(self) -> list[tuple[Target, Placement]]:
        """The plan's running guests, each with where it runs once the apply is done."""
        return [(t, now) for t in self.targets if (now := t.running_as(live=self.live))]

    def _grows(self, name: str) -> bool:
        now = next(at for target, at in self._running if target.name == name)
        return now.memory_kib > self.state.by_name[name].placement.memory_kib

    def check_cores(self) -> Iterator[Notice]:
        """Refuse to start a guest on cores that another still runs on.

        Sharing a core only slows running guests, so a live repin goes ahead with a notice.
        """
        for holder, now in self._running:
            if now.pins == holder.domain.placement.pins:
                continue
            others = (t for t in self.targets if t is not holder)
            rivals = [
                t.name for t in others if share_a_core(self.plan.host, t.domain.placement, now)
            ]
            movable = holder.live_diff is not None and Aspect.VCPU_PINS in holder.live_diff.at(
                When.LIVE
            )
            until = "repinned or restarted" if movable else "restarted"
            for name in rivals:
                message = f'"{holder.name}" runs on cores of "{name}" until it is {until}'
                text = Notice("cores-shared-until-restart", message, holder.name, name)
                if name in self.starting:
                    restart = _RESTART.format(option="--start", names=holder.name)
                    hint = f"pass --live to repin it first; or {restart}" if movable else restart
                    raise InUseError(f'"{name}" must not start yet: {text}', hint).about(name)
                yield text

    def check_memory(self, growth: Sequence[Grow]) -> Iterator[Notice]:
        """Refuse to start or move a guest into memory that another still holds.

        On a node that is overfilled, the kernel kills a guest.
        """
        holders = [(t, now) for t, now in self._running if now.cells != t.domain.placement.cells]
        if not holders:
            return
        outside = self.state.without({target.name for target in self.targets}).domains
        off = [t.domain.placement for t in self.targets if not t.running]
        fixed = [d.placement for d in outside if d.running]
        fixed += [placement for placement in off if placement.name in self.starting]
        dormant = [placement for placement in off if placement.name not in self.starting]
        pools = [Pages(grow.node, grow.page_kib, grow.after) for grow in growth]
        meanwhile, at_last = (
            list(bound_shortages(self.plan, self.state.host, pools, [*fixed, *running], dormant))
            for running in (
                [now for _, now in self._running],
                [target.domain.placement for target, _ in self._running],
            )
        )
        lasting = {(page_kib, short.nodes) for page_kib, short in at_last}  # no restart cures these
        before = self.state.by_name
        moved = {t.name for t, now in self._running if now.cells != before[t.name].placement.cells}
        for page_kib, short in meanwhile:
            names = name_list(t.name for t, now in holders if now.memory_nodes & short.nodes)
            if (page_kib, short.nodes) in lasting or not names:
                continue
            what = f"{format_size(page_kib)} pages" if page_kib else "memory"
            text = (
                f"{what} on {named('node', short.nodes)} would be short by "
                f"{format_size(short.need - short.room)} until the restart of {names}"
            )
            if short.dormant:
                message = f'do not start "{short.domains[0]}" yet: {text}'
                yield Notice("memory-short-until-restart", message, short.domains[0])
            if name := next((n for n in short.domains if n in self.starting or n in moved), None):
                verb, option = ("move", "--live") if name in moved else ("start", "--start")
                if name in moved and self._grows(name):
                    verb = "grow"
                hint = _RESTART.format(option=option, names=names)
                hint += "; or pass --allocate-hugepages" if page_kib else ""
                raise InUseError(f'"{name}" must not {verb} yet: {text}', hint).about(name)
