"""The cost of every command and format: python benchmarks/everything.py [-k REGEX] [--seed N]

Costs are the CPU time of the whole process, in times that of importing the dependencies. The time
of libvirt's daemons and library is left out. Exits with 1 if a case is past a limit.
"""

import argparse
import json
import multiprocessing
import random
import re
import signal
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from cases import GROUPS
from timing import BASELINE, run_once

CHECKOUT = Path(__file__).resolve().parent.parent
MOST_GROWTH = 12  # for ten times the size
STOPPED_AT = 3  # times its limit
ANSWERS = (0, 1, 3)  # the statuses for done, for findings and for a refusal


class Cost(NamedTuple):
    """What one case cost at one scale."""

    ratio: float
    peak_mb: float
    status: int  # negative if it was stopped
    excess: float  # the larger of its time and its memory, as a share of the limit

    def __str__(self):
        outcome = {0: "", 1: "found", 3: "refused"}.get(self.status, "STOPPED")
        return f"{self.ratio:6.2f}x {self.peak_mb:4.0f} MB {outcome:7}"


def command_of(case, folder):
    """The process that runs a case in its scene's folder."""
    kind, _, rest = case.partition(": ")
    if kind == "api":
        names = ", ".join(set(re.findall(r"(\w+)\(", rest)))
        code = f"{(folder / 'prelude').read_text()}\nfrom vmplace import {names}\n{rest}"
        (folder / "call.py").write_text(code)
        return [sys.executable, "call.py"]
    if kind == "ansible":  # as Ansible runs a module on the managed host, in check mode
        module, *pairs = rest.split()
        given = dict(pair.split("=", 1) for pair in pairs)
        given |= {"executable": str(folder / "vmplace"), "_ansible_check_mode": True}
        (folder / "task.json").write_text(json.dumps({"ANSIBLE_MODULE_ARGS": given}))
        name = f"ansible_collections.vmplace.host.plugins.modules.{module}"
        return ["env", f"PYTHONPATH={CHECKOUT}", sys.executable, "-m", name, "task.json"]
    return [sys.executable, "vmplace", *case.split()]


def libvirt_seconds(folder):
    """The CPU time that the last command spent inside libvirt's library."""
    if not (note := folder / "libvirt-seconds").exists():
        return 0
    seconds = float(note.read_text())
    note.unlink()
    return seconds


def cost_of(runner, command, folder, limits, runs):
    """Run the baseline and the command in turn. The median over the pairs counts."""
    (most_ratio, most_mb), ratios, peak_mb = limits, [], 0
    for _ in range(runs):
        baseline = runner.apply(run_once, (BASELINE,)).cpu_seconds
        done = runner.apply(run_once, (command, folder, STOPPED_AT * most_ratio * baseline))
        crashed = "Traceback" in done.errors or (done.status and command[0] == "env")
        if done.status >= 0 and (crashed or done.status not in ANSWERS):
            sys.exit(f"{command} ended with status {done.status}:\n{done.errors}")
        ratios.append((done.cpu_seconds - libvirt_seconds(folder)) / baseline)
        peak_mb = max(peak_mb, done.peak_mb)
        if done.status < 0:
            break
    ratio = statistics.median(ratios)
    return Cost(ratio, peak_mb, done.status, max(ratio / most_ratio, peak_mb / most_mb))


def run_group(runner, name, scale, folder, options):
    """Yield each selected case of a group, with its cost."""
    import scenes  # only now, as the runner has to start from a small process

    group = GROUPS[name]
    chosen = [case for case in group.cases if re.search(options.k, f"{name}: {case}")]
    if not chosen:
        return
    folder.mkdir(parents=True)
    scenes.write_program(folder)
    rng = random.Random(f"{name} {options.seed}")
    with getattr(scenes, group.scene)(folder, rng, scale) as values:
        for case in group.cases[: group.cases.index(chosen[-1]) + 1]:
            changes = case.startswith("!")
            if case in chosen or changes:
                command = command_of(case.lstrip("!").format(**values), folder)
                if options.profile and command[0] == sys.executable:
                    command[1:1] = "-m", "cProfile", "-o", f"{group.cases.index(case)}.prof"
                runs = 1 if changes else 21 if name == "start" else options.runs
                yield case.lstrip("!"), cost_of(runner, command, folder, group.limits[scale], runs)


def summary(title, costs):
    """A case's worst share of a limit, and its line in the table."""
    small, large = costs.get(1), costs.get(10)
    growth = large.ratio / small.ratio if small and large else 0
    worst = max(growth / MOST_GROWTH, *(cost.excess for cost in costs.values()))
    grows = f"{growth:5.1f}x" if growth else ""
    return worst, f"{worst:5.0%} {small or ''!s:23} {large or ''!s:23} {grows:6} {title}"


def main(options, scratch):
    found = {}
    # A process's peak memory is never below its parent's, so a small process starts the cases.
    with multiprocessing.get_context("fork").Pool(1) as runner:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the daemons are ended
        for name, group in GROUPS.items():
            for scale in sorted(group.limits.keys() & set(options.scale or (1, 10))):
                folder = (options.keep or scratch).resolve() / f"{name}-{scale}"
                for case, cost in run_group(runner, name, scale, folder, options):
                    print(f"{cost} {name} x{scale}: {case}", file=sys.stderr, flush=True)
                    found.setdefault(f"{name}: {case}", {})[scale] = cost
    rows = sorted((summary(title, costs) for title, costs in found.items()), reverse=True)
    print(f"Limit {'Usual size':23} {'Ten times that':23} Growth Case, with seed {options.seed}")
    print("\n".join(line for _, line in rows))
    return not rows or rows[0][0] > 1


if __name__ == "__main__":
    sys.path.insert(0, str(CHECKOUT))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="run the cases that match, such as 'paper: audit'")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=int, choices=(1, 10), action="append")
    parser.add_argument("--runs", type=int, default=1, help="of each case that changes nothing")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the inputs")
    parser.add_argument("--profile", action="store_true", help="leave cProfile's files there too")
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(parser.parse_args(), Path(temporary)))
