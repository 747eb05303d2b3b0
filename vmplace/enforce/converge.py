"""Look, decide, act, and look again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vmplace.enforce.acting import carry_out, exclusively
from vmplace.enforce.decide import decide
from vmplace.enforce.reading import read_kernel
from vmplace.enforce.values import Decision
from vmplace.host.fences import read_fences
from vmplace.host.model import Fence, Host
from vmplace.host.sysfs import read_sysfs
from vmplace.host.tree import Dump, Folder
from vmplace.model.policy import HostPolicy
from vmplace.model.state import HostState
from vmplace.notice import Notice

# Gives a host's state, and a notice of each file that it could not read.
StateReader = Callable[[Dump, Host], tuple[HostState, Sequence[Notice]]]

# A guest can change during a pass, and a new partition makes the kernel reset other affinities.
_PASSES = 3


@dataclass(frozen=True)
class Enforced:
    """What a run changed, or in a check what it would change."""

    changes: tuple[Notice, ...] = ()
    failures: tuple[Notice, ...] = ()  # what it tried and could not do, and files it could not read
    notices: tuple[Notice, ...] = ()  # conflicts, and what this host does not allow
    fences: tuple[Fence, ...] = ()  # as they are afterwards
    installed: bool = False  # whether the units are there afterwards


def nothing_wanted(_: Dump, host: Host) -> tuple[HostState, Sequence[Notice]]:
    """The `StateReader` with which a run puts back all that earlier runs changed, but the pools."""
    return HostState(host, policy=HostPolicy(enforce=False)), ()


def survey(root: Path, read_state: StateReader) -> Enforced:
    """What `converge` would do. Nothing is changed."""
    decision, found = _look(root, read_state, retry=True)
    return replace(found, changes=_purposes(decision))


def converge(root: Path, read_state: StateReader, *, retry: bool = True) -> Enforced:
    """Make the host under `root` match its state. `retry` is as for `decide_pools`.

    A change counts as made only if it is no longer needed afterwards, because the kernel accepts a
    bad partition and merely marks it invalid.
    """
    tried: dict[Notice, None] = {}
    errors: dict[Notice, str] = {}
    with exclusively(root):
        decision, found = _look(root, read_state, retry=retry)
        for _ in range(_PASSES):
            if decision.actions:
                tried |= dict.fromkeys(_purposes(decision))
                errors |= carry_out(root, decision)
                decision, found = _look(root, read_state, retry=False)
        if decision.ledger != decision.earlier:  # as when a guest has restarted on the same CPUs
            carry_out(root, replace(decision, actions=[]))
            found = replace(found, fences=read_fences(Dump(Folder(root))) or ())
    short = {purpose for purpose in errors if purpose.code == "pool"}
    failed = [purpose for purpose in tried if purpose in (*short, *_purposes(decision))]
    invalid = next(filter(None, (fence.invalid for fence in found.fences)), "other values")
    causes = dict.fromkeys(failed, f"the kernel reads back {invalid}") | errors
    failures = (Notice("not-enforced", f"could not {p}: {causes[p]}", *p.subjects) for p in failed)
    done = tuple(purpose for purpose in tried if purpose not in failed)
    return replace(found, changes=done, failures=(*found.failures, *failures))


def _look(root: Path, read_state: StateReader, *, retry: bool) -> tuple[Decision, Enforced]:
    """The kernel is read before the domains, so nothing in it is newer than what they say."""
    dump = Dump(Folder(root))
    host, kernel = read_sysfs(dump, "this machine"), read_kernel(dump)
    state, unread = read_state(dump, host)
    decision = decide(state, kernel, retry=retry)
    notices = tuple(decision.notices)
    return decision, Enforced((), tuple(unread), notices, host.fences or (), bool(host.enforced))


def _purposes(decision: Decision) -> tuple[Notice, ...]:
    return tuple(dict.fromkeys(action.purpose for action in decision.actions))
