"""What `capacity` found: a table, JSON, and Prometheus's text format."""

from collections.abc import Iterator

from vmplace.fleet.count import HostCount
from vmplace.formats.codec import dump_document
from vmplace.phrases import count_of, name_list
from vmplace.report.fleet import unreachable_json
from vmplace.report.metrics import Sample, gauge
from vmplace.report.table import table
from vmplace.units import format_size
from vmplace.workflow.plan.counting import Capacity

_LIMITS = {
    "layout": "room in one piece: what is left is on nodes that one VM cannot use together",
    "closed": "(the host is closed or drained)",
    "limit": "(vmplace plans no more on one host)",
}


def capacity_table(found: Capacity) -> str:
    """A line for each host, the total, and what the loss of a host would mean."""
    rows = (
        (h.name, h.count, h.free_cores, format_size(h.free_memory_kib), _limit(h))
        for h in found.hosts
    )
    header = ("host", "more VMs", "free cores", "free memory", "runs out first")
    vm = found.vm
    size = f"{count_of(vm.vcpus or 0, f'{vm.cpus} vCPU')} and {format_size(vm.memory_kib or 0)}"
    size += f", with {format_size(vm.far_memory_kib)} of far memory" if vm.far_memory_kib else ""
    total = f"Room for {count_of(found.total, 'more VM')} of {size}."
    return "\n".join([table(header, rows, right=(1, 2, 3)), "", total, *_losses(found)]) + "\n"


def _limit(host: HostCount) -> str:
    return host.detail or _LIMITS.get(host.limit, host.limit)


def _losses(found: Capacity) -> Iterator[str]:
    if found.absorbs_any_loss:
        yield "With the VMs that exist now, the loss of any one host could be absorbed."
    for loss in (loss for loss in found.losses or () if not loss.absorbed):
        yield (
            f"The loss of {loss.host} would leave {name_list(loss.left_out)} without a host: "
            f"{loss.reason}."
        )
    if found.unreachable:
        yield f"Not counted, and not checked for loss: {name_list(found.unreachable)}."


def capacity_json(found: Capacity) -> str:
    """The document of `capacity --format json`.

    It has the `vm` that was asked for, the `total`, a count for each of the `hosts`, and for a
    fleet `absorbs_any_loss`, the `losses` of each host in turn, and the `unreachable` hosts.
    """
    sizes = ("vcpus", "memory_kib", "cpus", "far_memory_kib")
    body = {
        "vm": {key: getattr(found.vm, key) for key in sizes},
        "total": found.total,
        "hosts": found.hosts,
        "absorbs_any_loss": found.absorbs_any_loss,
        "losses": found.losses,
        "unreachable": unreachable_json(found.unreachable),
    }
    return dump_document("capacity", 1, body)


def capacity_metrics(found: Capacity) -> str:
    """Gauges. The VM's size is in the labels, so that files for several sizes can be collected."""
    vm = found.vm
    size = {
        "vcpus": str(vm.vcpus),
        "memory_bytes": str((vm.memory_kib or 0) * 1024),
        "cpus": str(vm.cpus),
        **({"far_memory_bytes": str(vm.far_memory_kib * 1024)} if vm.far_memory_kib else {}),
    }

    def sample(host: str, value: int) -> Sample:
        return {"host": host, **size}, value

    up = [sample(h.name, 1) for h in found.hosts] + [sample(name, 0) for name in found.unreachable]
    counts = [sample(host.name, host.count) for host in found.hosts]
    losses = [sample(loss.host, int(loss.absorbed)) for loss in found.losses or ()]
    families = (
        ("up", "Whether the host could be read.", up),
        ("vms", "More VMs of this size that fit.", counts),
        ("loss_absorbed", "Whether the other hosts have room for this host's VMs.", losses),
    )
    return "".join(gauge(f"vmplace_capacity_{name}", text, some) for name, text, some in families)
