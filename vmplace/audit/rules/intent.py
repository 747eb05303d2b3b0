"""What the operator has set aside, and what only one guest can have."""

from collections.abc import Iterator, Sequence

from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.capacity.devices import based_on, holders
from vmplace.model.state import ExistingDomain
from vmplace.phrases import listed, named


@Rule(
    "vm-on-set-aside",
    "error",
    cost="The guest and that work take turns on a core. A polling driver such as DPDK's drops "
    "packets, and the guest stalls.",
    fix="Pin the VM to other cores, or take these out of set_aside.",
    spares="Threads with no pin, or with one that names every CPU, which `unpinned` and the "
    "emulator's rules report; the pins of vCPUs that are not plugged in.",
    xen=True,
    remedy="move",
)
def vm_on_set_aside(scene: Scene) -> Iterator[Hit]:
    """A vCPU, the emulator or an I/O thread is pinned to a core that the host's policy sets aside
    for something else."""
    entries = [(e, scene.host.whole_cores(e.cpus)) for e in scene.state.policy.set_aside if e.cpus]
    for vm in scene.vms if entries else ():
        vcpus = [("a vCPU", pin) for pin in dict.fromkeys(vm.pins.values())]
        phrases = []
        for entry, cores in entries:
            on: dict[str, set[int]] = {}
            for who, pin in (*vcpus, *vm.helpers.items()):
                if pin & cores and not pin >= scene.host.cpus:
                    on.setdefault(who, set()).update(pin & cores)
            for who, cpus in on.items():
                what = "set aside" if cpus <= entry.cpus else "on a core that is set aside"
                phrases.append(
                    f'{who} is pinned to {named("CPU", cpus)}, {what} for "{entry.name}"'
                )
        if phrases:
            yield Hit((vm.name,), listed(phrases, "; "), dormant=vm.dormant)


@Rule(
    "policy-conflict",
    "warning",
    cost="Nothing says which is meant, so plans are refused. The audit honours both lists of what "
    "is set aside.",
    fix="Write the reserve and set_aside that you want in /etc/vmplace/host.yaml or a file for "
    "--policy, or in a spec. The next plan that is applied records them in place of both.",
    spares="A record that a later plan replaced; records that add up; a host with a policy file.",
    xen=True,
)
def policy_conflict(scene: Scene) -> Iterator[Hit]:
    """Two domains record different policies for the host, and neither policy has replaced the
    other. This can happen when a guest has come from another host.
    """
    for conflict in scene.state.policy.conflicts:
        yield Hit(conflict.sources, conflict.message)


@Rule(
    "device-shared",
    "error",
    cost="Only one guest can have the device, so the other fails to start.",
    fix="Pass the device to one domain. If they take turns, place one with share_devices: true, "
    "and let at most one start at boot.",
    spares="Other functions of one card. It is only info where they take turns: by "
    "`share_devices`, or because all but one are shut off and were not placed by vmplace.",
    xen=True,
)
def device_shared(scene: Scene) -> Iterator[Hit]:
    """A PCI device is passed through to more than one domain."""
    for held, domains in holders(scene.vms).items():
        if held.kind == "device" and len(domains) > 1:
            idle = sum(not domain.stopped_stranger for domain in domains) < 2
            yield _hit(domains, f"have the PCI device {held.name}", idle)


@Rule(
    "disk-shared",
    "error",
    cost="Two guests that write to one disk destroy its file systems. QEMU's lock stops the second "
    "from starting, but only on storage that has locks.",
    fix="Give each domain a disk of its own, or mark it <readonly/> or <shareable/>. If they take "
    "turns, place one with share_devices: true.",
    spares="CD-ROMs; disks marked `readonly`, `shareable` or `transient`; a common backing file. "
    "It is only info where they take turns: by `share_devices`, or because all are shut off and "
    "were not placed by vmplace.",
    xen=True,
)
def disk_shared(scene: Scene) -> Iterator[Hit]:
    """More than one domain writes to the same file, block device, volume or network disk, or one
    writes to the backing file of another's disk."""
    above = based_on(scene.vms)
    for held, domains in holders(scene.vms).items():
        if held.kind == "disk" and len(domains) > 1:
            idle = all(domain.stopped_stranger for domain in domains)
            yield _hit(domains, f"write to the disk {held.name}", idle)
        for writer in domains if held in above else ():
            if others := [name for name in above[held] if name != writer.name]:
                text = f"{writer.name} writes to {held.name}, the backing file of {listed(others)}"
                yield Hit((writer.name, *others), text, dormant=writer.stopped_stranger)


def _hit(domains: Sequence[ExistingDomain], what: str, idle: bool) -> Hit:
    """The finding about domains that have one device or disk.

    Domains that agreed to take turns are at fault only if two run, or two start at boot.
    """
    names = [domain.name for domain in domains]
    agreed = sum(not domain.stored.constraints.share_devices for domain in domains) < 2
    at_once = sum(d.running for d in domains) > 1 or sum(d.autostart for d in domains) > 1
    who = " and ".join(names) + " both" if len(names) == 2 else listed(names) + " all"
    if agreed and not at_once:
        return Hit(names, f"{who} {what}; share_devices says that they take turns", dormant=True)
    return Hit(names, f"{who} {what}", dormant=idle)
