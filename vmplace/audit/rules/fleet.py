"""What shows only when a host is audited with the rest of its fleet."""

from collections.abc import Iterator

from vmplace.audit.rule import Hit, Rule
from vmplace.audit.scene import Scene
from vmplace.model.fleet import Fleet, FleetHost
from vmplace.model.migration import migration_blockers
from vmplace.model.saving import MAKE_SAVABLE
from vmplace.model.spreading import breaches_within

_ALONE = "An audit without `--fleet`"


@Rule(
    "cannot-migrate",
    "warning",
    cost="`drain` cannot move it, so the host's next maintenance shuts it down.",
    fix=f"{MAKE_SAVABLE} A guest with a passed-through device has to be shut down; waive it.",
    spares=f"{_ALONE}; USB devices and failover NICs; a guest whose TSC has a frequency.",
    xen=True,
)
def cannot_migrate(scene: Scene) -> Iterator[Hit]:
    """A guest in a fleet has something that keeps it from migrating."""
    for vm in scene.vms if scene.fleet else ():
        if blockers := [obstacle.reason for obstacle in migration_blockers(vm)]:
            ends = vm.domain.save_blockers and not vm.stored.save_blockers
            cured = "; its next start cures that" if ends else ""
            message = f"it cannot migrate, as it {' and '.join(blockers)}{cured}"
            yield Hit((vm.name,), message, vm.dormant)


@Rule(
    "domain-on-two-hosts",
    "error",
    cost="If both start on shared storage, they destroy the guest's file systems. Plans that name "
    "the domain are refused.",
    fix="Undefine the copy that is not in use, or rename one.",
    spares=f"{_ALONE}. A guest is on both hosts while it migrates, and is reported then.",
    xen=True,
)
def domain_on_two_hosts(scene: Scene) -> Iterator[Hit]:
    """Two hosts of a fleet have a domain of the same name."""
    for vm in scene.vms:
        homes = scene.fleet.homes.get(vm.name, []) if scene.fleet else []
        if others := [host.name for host in homes if host.name != scene.host.name]:
            yield Hit((vm.name,), f"it is also on {', '.join(others)}")


@Rule(
    "fleet-rule-broken",
    "warning",
    cost="One failure takes down VMs that were to be apart, or VMs that were to be together talk "
    "over a longer path.",
    fix="Move one of them with `vmplace migrate`, or lift the rule.",
    spares=f"{_ALONE}; rules with `prefer`; hosts that lack the rule's label, or that could not be "
    "read.",
    xen=True,
)
def fleet_rule_broken(scene: Scene) -> Iterator[Hit]:
    """VMs are on hosts that break a rule of `apart` or `together` that they record."""
    for breach in scene.fleet.breaches if scene.fleet else ():
        if not breach.group.prefer and breach.vms[0] in scene.state.by_name:
            yield Hit(breach.vms, breach.message)


@Rule(
    "preference-bent",
    "info",
    cost="Until the rule holds again, one failure takes down more of these VMs, or they compete "
    "for more, than was intended.",
    fix="After maintenance, run `vmplace undrain`. Otherwise move one of the VMs with `vmplace "
    "migrate`, or take `prefer` out of a rule within a host and apply the spec.",
    spares="Rules without `prefer`. An audit without `--fleet` sees no labels and no other hosts.",
    xen=True,
)
def preference_bent(scene: Scene) -> Iterator[Hit]:
    """VMs do not keep a rule of `apart` or `together` that they record with `prefer: true`."""
    state = scene.state
    found = list((scene.fleet or Fleet((FleetHost.of(state),))).breaches)
    places = {d.name: d.placement for d in state.domains if d.holds_resources}
    for group in (group for group in state.groups if not group.across_hosts):
        found += breaches_within(group, scene.host, places)
    for breach in found:
        if breach.group.prefer and breach.vms[0] in state.by_name:
            yield Hit(breach.vms, breach.message)
