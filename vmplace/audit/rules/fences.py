"""The fences that `vmplace enforce` keeps around dedicated cores."""

from collections.abc import Iterator

from vmplace.audit.rule import Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.cpus import refused_pins
from vmplace.host.bootargs import quiet_cpus
from vmplace.idset import EMPTY
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed, named


def _fences(scene: Scene) -> str | None:
    if scene.host.fences is None:
        return "the host's fences are unknown; audit qemu:///system on a host with cgroup v2"
    return None


@Rule(
    "fence-refuses-pins",
    "error",
    cost='The guest fails to start, with "cannot set CPU affinity". If it runs already, the kernel '
    "has moved those threads to other CPUs.",
    fix="Pin it to CPUs outside the fence, as `vmplace apply --domain NAME` does.",
    spares="A pin that also has another CPU; unpinned threads; the other fenced CPUs, where the "
    "guest starts, the fence gives way, and the rules about shared cores apply.",
    needs=(_fences,),
)
def fence_refuses_pins(scene: Scene) -> Iterator[Hit]:
    """A vCPU, the emulator or an I/O thread is pinned only to CPUs that the fence of another
    guest isolates for its real-time vCPUs."""
    fences = scene.fences.present.values()
    fenced = EMPTY.union(*(fence.closed for fence in fences))
    for vm in scene.vms:
        if fenced.isdisjoint(vm.placement.thread_cpus):
            continue
        others = [fence for fence in fences if fence.domain != vm.name]
        if refused := refused_pins(vm.placement, scene.host.cpus, others):
            phrases = [
                f"{named('CPU', cpus)} in the fence of {name}" for name, cpus in refused.items()
            ]
            yield Hit((vm.name,), f"it is pinned to {listed(phrases)}", vm.dormant)


@Rule(
    "fence-invalid",
    "warning",
    cost="The kernel has given those CPUs back to the host, whose tasks now share them.",
    fix="Run `vmplace enforce`, which makes the fence again or names what is in its way.",
    spares="A guest that has no fence, which `fence-missing` reports.",
    needs=(_fences,),
)
@each_vm
def fence_invalid(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """The kernel has marked a cpuset partition of a guest's fence as invalid."""
    if (fence := scene.fences.present.get(vm.name)) and fence.invalid:
        yield f'a partition of its fence reads "{fence.invalid}"'


@Rule(
    "fence-missing",
    "warning",
    cost="A pin keeps a vCPU on its core, but keeps nothing else off. The host's tasks and "
    "unpinned guests take turns with the vCPU.",
    fix="Run `vmplace enforce --install`, which fences these cores now and at each later start.",
    spares="Guests that vmplace did not place; a host with `enforce: false`; CPUs that `enforce` "
    "must leave out, such as those that another guest is pinned to; CPUs that kernel "
    "arguments keep the host off, if it lacks the units; "
    "a fence that `fence-invalid` reports.",
    needs=(_fences,),
)
def fence_missing(scene: Scene) -> Iterator[Hit]:
    """A running guest's dedicated cores are not fenced."""
    host, fix = scene.host, None
    if host.enforced:
        fix = "Run `vmplace enforce`. `journalctl -u 'vmplace-*'` shows why its units did not."
    spared = EMPTY if host.enforced else quiet_cpus(host)
    for name, lacking in scene.fences.missing.items():
        fence = scene.fences.present.get(name)
        if (cpus := lacking - spared) and not (fence and fence.invalid):
            yield Hit((name,), f"no fence keeps other tasks off its {named('CPU', cpus)}", fix=fix)
