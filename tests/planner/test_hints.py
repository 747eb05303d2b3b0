"""Every hint works: each is read as a user would read it, followed, and planned again."""

import random
import re
from collections import Counter
from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.planning import placements, plan_for, state_of, vm
from tests.support.strategies import random_host, random_request, random_taken, with_open_counts
from vmplace.host.model import Device, Node
from vmplace.idset import EMPTY
from vmplace.model.constraints import Group
from vmplace.model.plan import Plan
from vmplace.model.request import Reserve, Spec
from vmplace.planner.plan import try_plan
from vmplace.units import GIB, MIB

WHOSE = r'(?:each )?"(?P<name>[^"]+)"'
NAMES = r'(?P<names>"[^"]+"(?:, "[^"]+")*)'
UNGROUP = r"(?P<ungroup> \(and out of `apart` and `together`\))?"
STEPS = {
    "span": rf"allow {WHOSE} to span nodes \(max_nodes: (?P<max_nodes>\d+)\)",
    "rule": r"drop the rule that keeps it (?P<rule>\w+) by (?P<level>\w+)",
    "away": rf"let {WHOSE} be away from its device",
    "any node": rf"let {WHOSE} use any node \(drop its `nodes`\)",
    "share": rf"let {WHOSE} share cores \(cpus: (?P<cpus>shared)\)",
    "pages": rf"give {WHOSE} (?P<page_kib>\d+[MG]) pages",
    "wider": rf"give {WHOSE} (?P<vcpus>\d+) vCPUs, one for each node that its memory needs",
    "both": rf"give {WHOSE} (?P<vcpus>\d+) vCPUs? and (?P<memory_kib>\d+[MG])iB",
    "vcpus": rf"give {WHOSE} (?P<vcpus>\d+) vCPUs?",
    "memory": rf"give {WHOSE} (?P<memory_kib>\d+[MG])iB",
    "count": rf"lower the count(?: of {WHOSE})? from \d+ to (?P<count>\d+)"
    r"(?P<numbered> \(with numbered: true\))?",
    "leave out": rf"leave out {NAMES}{UNGROUP}",
    "move": rf"move {NAMES} off this host{UNGROUP}",
    "reserve": r"keep less for the host \(reserve\)",
}
NIC = Device("0000:41:00.0", 0, "0200", ("eth0",))
NO_CHANGE = "ask for less, or use another host"


def steps_of(change):
    """The kind and the words of each step of one change. All of its text must be understood."""
    while change:
        matches = ((kind, re.match(f"{step}( and |$)", change)) for kind, step in STEPS.items())
        kind, match = next((kind, match) for kind, match in matches if match)
        yield kind, {key: text for key, text in match.groupdict().items() if text}
        change = change[match.end() :]


def number(text):
    return int(text) if text.isdigit() else int(text[:-1]) * {"M": MIB, "G": GIB}[text[-1]]


def follow(state, spec, kind, words):
    """The host and the spec after one step."""
    names = re.findall(r'"([^"]+)"', words.get("names", ""))
    if "ungroup" in words:
        groups = (replace(g, vms=tuple(set(g.vms) - set(names))) for g in spec.groups)
        spec = replace(spec, groups=tuple(groups))
    if kind == "move":
        return state.without(names), spec
    if kind == "leave out":
        assert set(names) <= {entry.name for entry in spec.vms}
        return state, replace(spec, vms=tuple(e for e in spec.vms if e.name not in names))
    if kind == "rule":
        rule = words["rule"], words["level"]
        return state, replace(
            spec, groups=tuple(g for g in spec.groups if (g.rule, g.level) != rule)
        )
    if kind == "reserve":
        return state, replace(spec, reserve=Reserve(cores_per_node=0, memory_kib=0))
    numbers = ("max_nodes", "page_kib", "vcpus", "memory_kib", "count")
    fields = {key: number(words[key]) for key in numbers if key in words}
    fields |= {"away": {"near": ()}, "any node": {"nodes": EMPTY}}.get(kind, {})
    fields |= {"cpus": words["cpus"]} if "cpus" in words else {}
    fields |= {"numbered": True} if "numbered" in words else {}
    (entry,) = (e for e in spec.vms if e.name == words.get("name", e.name))
    return state, replace(
        spec, vms=tuple(e.changed(**fields) if e is entry else e for e in spec.vms)
    )


def follow_each(state, spec, hint):
    """Follow each change that a hint offers, and return the kinds of their steps."""
    changes = hint.removeprefix("no single change is enough; ").split("; ")[0]
    kinds = []
    for change in changes.split(", or ") if changes != NO_CHANGE else ():
        after = state, spec
        for kind, words in steps_of(change):
            after = follow(*after, kind, words)
            kinds.append(kind)
        assert isinstance(try_plan(*after), Plan), change
    return kinds or [NO_CHANGE]


def crowded_case(seed):
    """An irregular host with others' domains and often some VMs of the spec, asked for too much."""
    rng = random.Random(seed)
    host = random_host(rng, most_nodes=4, most_cores=4)
    entries = [
        random_request(rng, f"vm-{letter}", host) for letter in "abcdef"[: rng.randint(1, 6)]
    ]
    if host.huge_page_kib == (2 * MIB, GIB) and rng.random() < 0.2:
        entries[-1] = replace(entries[-1], memory_kib=rng.choice([1, 2, 9]) * GIB, page_kib=GIB)
    if rng.random() < 0.2:
        entries[-1] = replace(entries[-1], memory_kib=rng.choice([30, 70]) * GIB)
    spec = Spec(tuple(entries), vcpus_per_cpu=rng.choice([None, None, None, 1, 2]))
    if rng.random() < 0.2:
        spec = with_open_counts(rng, spec)
    others = random_taken(rng, host) if rng.random() < 0.7 else []
    if len(host.cores) > 3 and rng.random() < 0.1:  # firmware puts two cores in no node
        cores = (replace(core, node=None) if i < 2 else core for i, core in enumerate(host.cores))
        host = replace(host, cores=tuple(cores))
    first = try_plan(state_of(host, others), replace(spec, vms=spec.vms[:1]))
    own = placements(first) if isinstance(first, Plan) and rng.random() < 0.4 else []
    if rng.random() < 0.3:
        names = [entry.name for entry in spec.vms] + [other.name for other in others[:1]]
        rule = rng.choice(["apart", "together"]), rng.choice(["node", "socket"])
        spec = replace(spec, groups=(Group(*rule, tuple(rng.sample(names, min(2, len(names))))),))
    state = state_of(host, others + own)
    foreign = (
        replace(d, stored=replace(d.stored, created=not d.name.startswith("old")))
        for d in state.domains
    )
    return replace(state, domains=tuple(foreign)), spec


def test_every_hint_works_when_it_is_followed():
    kinds = Counter()
    for seed in range(120):
        state, spec = crowded_case(seed)
        if not isinstance(result := try_plan(state, spec), Plan):
            kinds.update(follow_each(state, spec, result.error().hint))
    assert kinds[NO_CHANGE] < kinds.total() / 30
    assert kinds.keys() >= {"vcpus", "memory", "both", "count", "rule", "leave out", "move"}


def shared(name, gib, count=1):
    return vm(name, 1, gib, cpus="shared", count=count)


@pytest.mark.parametrize(
    ("host", "vms", "kind"),
    [
        (make_host(), [vm("a", 2, 100)], "wider"),
        (make_host(), [vm("a", 16, 1, page_kib=GIB)], "pages"),
        (make_host(), [vm("a", 8, 48, max_nodes=1)], "span"),
        (make_host(), [vm("a", 20, 8, nodes=frozenset([3]))], "any node"),
        (make_host(devices=(NIC,)), [vm("a", 14, 8, count=5, near=("eth0",))], "away"),
        (make_host(1, 1, 1, 1), [vm("a", 2, 1, cpus="dedicated")], "share"),
        (make_host(1, 1, 1, 2), [vm("a", 2, 1, emulator="core")], "reserve"),
        (make_host(), [vm("a", 200, 8, count=100, cpus="dedicated"), vm("b", 300, 8)], "count"),
    ],
)
def test_rare_hints_work_too(host, vms, kind):
    state, spec = state_of(host), Spec(tuple(vms))
    assert kind in follow_each(state, spec, try_plan(state, spec).error().hint)


def test_leaving_vms_out_does_not_make_the_rest_take_the_cores_of_the_pool():
    """Seven VMs on five cores all float. Without two of them, the others would own every core."""
    host = replace(make_host(1, 1, 2, 3), nodes=(Node(0, 32050 * MIB),))
    owners = [vm("a", 1, 2.25, count=2), vm("b", 1, 1, count=3), vm("c", gib=1), vm("h", 1, 1)]
    pool = [shared("d", 5), shared("e", 1, count=3), shared("f", 5.125), shared("g", 1, count=3)]
    state, spec = state_of(host), Spec((*owners, *pool))
    assert follow_each(state, spec, try_plan(state, spec).error().hint) == ["leave out"]


def test_a_hint_names_every_vm():
    spec = Spec(tuple(vm(f"vm{i}", 14, 1) for i in range(1, 22)))
    hint = try_plan(state_of(make_host()), spec).error().hint
    assert hint == "leave out " + ", ".join(f'"vm{i}"' for i in range(9, 22))


def test_a_vm_that_exists_needs_no_key_to_keep_its_name_at_a_count_of_one():
    host = make_host(1, 1)
    first = plan_for(host, Spec((vm("web", 14, 1, numbered=True),)))
    result = try_plan(state_of(host, placements(first)), Spec((vm("web", 14, 1, count=2),)))
    assert result.error().hint.endswith("lower the count from 2 to 1")


def test_count_max_fits_wherever_a_count_of_one_does():
    planned = 0
    for seed in range(100):
        state, spec = crowded_case(seed)
        *rest, last = spec.vms
        one = replace(last, count=1, numbered=True, per=None, vcpus=last.vcpus or 2)
        with_one = try_plan(state, replace(spec, vms=(*rest, one)))
        if isinstance(with_one, Plan) and f"{last.name}2" not in state.by_name:
            with_max = try_plan(state, replace(spec, vms=(*rest, replace(one, count=None))))
            assert isinstance(with_max, Plan), seed
            planned += 1
    assert planned > 20
