"""What a domain asks of its hypervisor, against what that one can do."""

from collections.abc import Iterator

from vmplace.audit.rule import Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.hypervisor import misscaled_weight
from vmplace.model.state import ExistingDomain


@Rule(
    "cpu-weight-scale",
    "warning",
    cost="Under load it gets the wrong share of the CPUs: ten times too much, for shares that "
    "were written for cgroup v1 on a host with v2.",
    fix="Set <shares> to its weight times 100 under cgroup v2, 1024 under v1, or 256 under Xen.",
    spares="Shares that someone set by hand; domains without a weight from vmplace. A host whose "
    "cgroup version is unknown is taken to have v2.",
    xen=True,
    remedy="rewrite",
)
@each_vm
def cpu_weight_scale(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """The shares that vmplace wrote for a VM's weight are on another scale than this host's."""
    if difference := misscaled_weight(scene.host, vm.stored):
        yield f"it {difference}"
