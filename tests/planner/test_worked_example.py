"""The example in docs/architecture.md has the planner's real figures."""

from pathlib import Path

import vmplace
from vmplace.idset import format_ids
from vmplace.model.state import HostState
from vmplace.planner.solver.problem import Problem
from vmplace.planner.task import prepare
from vmplace.units import format_size

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
EXAMPLE = PAGE.split("### From a spec to its pins")[1].split("\n## ")[0]
TEXT = " ".join(EXAMPLE.split())
HOST = vmplace.probe("epyc-7601")
SPEC = vmplace.parse_spec(EXAMPLE.split("```yaml")[1].split("```")[0])


def test_what_is_free_and_what_is_needed():
    task = prepare(HostState(HOST), SPEC)
    problem = Problem(task.free, [vm for vm in task.vms if vm.dedicated])
    small, large = sorted({len(cores) for cores in problem.bins})
    room = format_size(max(map(task.free.room, HOST.node)))
    app, db = problem.demands
    assert (
        f"{len(task.free.cores)} cores in {len(problem.zones)} zones, each with bins of {small} "
        f"and {large} cores, and up to {room} on a node"
    ) in TEXT
    assert (
        f"`db` needs {db.cores} cores, so at best {db.fewest.sockets} socket, {db.fewest.nodes} "
        f"nodes and {db.fewest.l3_groups} L3 groups"
    ) in TEXT
    assert f"`app` needs {app.cores} cores" in TEXT


def test_the_pins():
    plan = vmplace.plan(HOST, SPEC)
    assert plan.proven
    for vm in plan.vms:
        at = vm.placement
        columns = (
            f"`{vm.name}`",
            format_ids(at.memory_nodes),
            ", ".join(format_size(cell.memory_kib) for cell in at.cells),
            format_ids(at.cpus),
            " and ".join(map(format_ids, at.pins[:2])),
            format_ids(at.emulator),
        )
        assert f"| {' | '.join(columns)} |" in TEXT
    cores = HOST.cores_of(plan.vms[1].placement.cpus)
    groups = len({core.l3 for core in cores})
    assert f"{len(cores) // 2} cores on each node, in {groups} L3 groups" in TEXT
