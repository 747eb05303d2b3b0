"""Fixing domains in this process, and seeded hosts full of badly placed ones."""

from dataclasses import dataclass

from tests.audit.domains import HUGE, pool_xml, xml
from vmplace.audit.run import audit
from vmplace.audit.scene import Scene
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import place_domain, to_text
from vmplace.idset import format_ids
from vmplace.inventory.planfile import dump_plan, read_plan
from vmplace.model.policy import HostPolicy
from vmplace.model.state import ExistingDomain, HostState
from vmplace.workflow.auditing import Audit
from vmplace.workflow.fixing import plan_fix

NOVA = "<metadata><n:i xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>"


def audited(host, texts, policy=None, running=False):
    roots = [parse_domain(text.encode(), "test") for text in texts]
    stored = [read_domain(root, "test") for root in roots]
    domains = tuple(
        ExistingDomain(d.name, d, live=d if running else None, autostart=True) for d in stored
    )
    scene = Scene(HostState(host, domains, policy or HostPolicy()))
    xml = {d.name: text.encode() for d, text in zip(stored, texts, strict=True)}
    return Audit(scene, audit(scene), None, frozenset(), xml)


@dataclass
class Fixed:
    """A fix, between the audits of the domains' XML before it and after it."""

    before: Audit
    fix: object
    texts: list
    after: Audit

    @property
    def vms(self):
        return {vm.name: vm for vm in self.fix.plan.vms} if self.fix.plan else {}

    def placements(self, name):
        return [one.scene.state.by_name[name].placement for one in (self.before, self.after)]


def fixed(host, texts, policy=None, running=False):
    """The plan goes through its file, as it does on the way to `apply`."""
    before = audited(host, texts, policy, running)
    fix = plan_fix(before)
    roots = dict(before.definitions)
    if fix.plan:
        plan = read_plan(dump_plan(fix.plan).encode(), "plan.json")
        roots |= {vm.name: place_domain(roots[vm.name], vm, plan) for vm in plan.vms}
    texts = [to_text(root) for root in roots.values()]
    return Fixed(before, fix, texts, audited(host, texts, policy))


def foreign_domain(rng, name, host):
    """A domain as someone might pin it by hand: often nearly right, sometimes at random."""

    def some(values, most):
        return format_ids(rng.sample(sorted(values), rng.randint(1, min(most, len(values)))))

    node = rng.choice(list(host.node_cores))
    anywhere = sorted(host.cpus | ({max(host.cpus) + 1} if rng.random() < 0.1 else set()))
    parts = {
        "gib": rng.choice([1, 1, 2, 4, 8, 20]),
        "nodes": rng.choice([None, some(host.node, 2), *[str(host.memory_node(node))] * 4]),
        "mode": rng.choice(["strict"] * 5 + ["restrictive", "interleave"]),
        "backing": rng.choice([""] * 8 + [HUGE, "<locked/>"]),
    }
    if rng.random() < 0.25:
        pool = rng.choice([None, format_ids(host.node_cpus(node)), some(anywhere, 12)])
        return pool_xml(name, pool, rng.choice([1, 2, 4]), **parts)
    among = host.node_cores[node] if rng.random() < 0.8 else host.cores
    cores = rng.sample(among, min(len(among), rng.choice([1, 1, 2, 2, 3])))
    threads = rng.choice([1, min(len(core.cpus) for core in cores)])
    pins = [cpu for core in cores for cpu in core.cpus[:threads]]
    if (draw := rng.random()) < 0.2:
        pins = [rng.choice(anywhere) for _ in pins]
    elif draw < 0.3:
        threads = 1  # siblings that the guest is not told of
    elif draw < 0.35:
        pins[-1] = None
    if rng.random() < 0.1:
        parts["cputune"] = "<vcpusched vcpus='0' scheduler='fifo' priority='1'/>"
    elif rng.random() < 0.15:
        parts["extra"] = "<iothreads>1</iothreads>"
    first = format_ids(host.node_cores[node][0].cpus)
    emulator = rng.choice([None, first, first, some(anywhere, 3)])
    return xml(name, pins, threads=threads, emulator=emulator, **parts)
