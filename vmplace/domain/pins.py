"""Writing where threads run: `<vcpu>`, `<iothreads>` and `<cputune>`."""

from vmplace.domain.edit import add, assign, ensure, prune, remove
from vmplace.domain.effective import REALTIME_SCHEDULERS
from vmplace.domain.fields import ids, number
from vmplace.idset import IdSet, format_ids
from vmplace.model.placement import Placement
from vmplace.xmlparse import Element

_FIFO_PRIORITY = 1  # below the host's own real-time threads


def place_threads(root: Element, old: Placement, new: Placement) -> None:
    """Write the counts, pins, scheduling and weight of `new`, where they differ from `old`."""
    if len(new.pins) != len(old.pins):
        vcpu = ensure(root, "vcpu")
        vcpu.text = str(len(new.pins))
        assign(vcpu, current=None)
        remove(root.iterfind("vcpus"))
    if new.iothreads.keys() != old.iothreads.keys():
        _declare_iothreads(root, sorted(new.iothreads))
    if _affinities(new) != _affinities(old):
        _pin(root, new)
    if new.realtime_vcpus != old.realtime_vcpus or len(new.pins) < len(old.pins):
        _schedule(root, new)
    if new.shares != old.shares:
        remove(root.iterfind("cputune/shares"))
        if new.shares is not None:
            add(ensure(root, "cputune"), "shares", new.shares)
    if new != old:
        prune(root, "cputune")


def _affinities(placement: Placement) -> object:
    return placement.pins, placement.emulator, dict(placement.iothreads), placement.automatic


def _declare_iothreads(root: Element, threads: list[int]) -> None:
    """Declare these threads, and move the devices of any that go away to those that stay."""
    remove(root.iterfind("iothreads"))
    remove(t for t in root.iterfind("iothreadids/iothread") if number(t, "id") not in threads)
    prune(root, "iothreadids")
    if threads:
        add(root, "iothreads", len(threads))
    if threads != list(range(1, len(threads) + 1)):
        named = {number(thread, "id") for thread in root.iterfind("iothreadids/iothread")}
        for thread in sorted(set(threads) - named):
            add(ensure(root, "iothreadids"), "iothread", id=thread)
    scheduled = root.iterfind("cputune/iothreadsched")
    remove(entry for entry in scheduled if not ids(entry, "iothreads").issubset(threads))
    for i, driver in enumerate(root.iterfind("devices/*/driver[@iothread]")):
        if number(driver, "iothread") not in threads:
            assign(driver, iothread=threads[i % len(threads)] if threads else None)
    for mapping in root.findall("devices/*/driver/iothreads"):
        _remap_queues(mapping, threads)


def _remap_queues(mapping: Element, threads: list[int]) -> None:
    """Leave only these threads in a device's mapping. They take over the queues of the others."""
    gone = [entry for entry in mapping.iterfind("iothread") if number(entry, "id") not in threads]
    if not gone:
        return
    if not threads:
        remove([mapping])
        return
    kept = [entry for entry in mapping.iterfind("iothread") if entry not in gone]
    kept = kept or [add(mapping, "iothread", id=thread) for thread in threads[: len(gone)]]
    for i, queue in enumerate(queue for entry in gone for queue in entry.findall("queue")):
        add(kept[i % len(kept)], "queue", id=queue.get("id"))
    remove(gone)


def _pin(root: Element, placement: Placement) -> None:
    """Write the pins. A pool is one `cpuset` on `<vcpu>`, if no unpinned thread inherits it."""
    helpers = [placement.emulator, *placement.iothreads.values()]
    pooled = placement.floating and len(set(placement.counted_pins)) == 1 and all(helpers)
    vcpu = ensure(root, "vcpu")
    vcpu.text = str(len(placement.pins))
    assign(
        vcpu,
        placement="auto" if placement.automatic else "static",
        cpuset=(format_ids(placement.pins[0]) or None) if pooled else None,
    )
    cputune = ensure(root, "cputune")
    remove(cputune.iterchildren("vcpupin", "emulatorpin", "iothreadpin"))
    for i, cpus in enumerate(() if pooled else placement.pins):
        _add_pin(cputune, "vcpupin", cpus, vcpu=i)
    _add_pin(cputune, "emulatorpin", placement.emulator)
    for thread, cpus in sorted(placement.iothreads.items()):
        _add_pin(cputune, "iothreadpin", cpus, iothread=thread)


def _add_pin(cputune: Element, tag: str, cpus: IdSet, **thread: int) -> None:
    if cpus:
        add(cputune, tag, **thread, cpuset=format_ids(cpus))


def _schedule(root: Element, placement: Placement) -> None:
    """Put the real-time vCPUs under FIFO, keeping any scheduler and priority that still apply."""
    wanted = placement.realtime_vcpus
    ordinary = frozenset(range(len(placement.pins))) - wanted
    for entry in root.findall("cputune/vcpusched"):
        realtime = entry.get("scheduler") in REALTIME_SCHEDULERS
        if kept := ids(entry, "vcpus") & (wanted if realtime else ordinary):
            entry.set("vcpus", format_ids(kept))
            wanted -= kept
        else:
            remove([entry])
    if wanted:
        fifo = {"scheduler": "fifo", "priority": _FIFO_PRIORITY}
        add(ensure(root, "cputune"), "vcpusched", vcpus=format_ids(wanted), **fifo)
