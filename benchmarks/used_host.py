"""Commands on hosts that are in use: python benchmarks/used_host.py [FIRST_SEED [SEEDS]]

Each seed fills a host with up to 50 shared and dedicated VMs, and removes some to leave gaps. Costs
are CPU time, so that other work on the machine does not count. Exits with 1 if a command takes over
10 times as long as importing the dependencies, or over 80 MB, or if ten times the VMs cost
over 12 times as much.
"""

import json
import random
import sys
import tempfile
from pathlib import Path

from timing import BASELINE, VMPLACE, run_once

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.hosts import make_host
from tests.support.planted import capabilities

MOST_RATIO, MOST_MB, MOST_GROWTH = 10, 80, 12
HOSTS = {  # the cores and GiB that VMs can have, and the number of nodes
    "epyc-7601": (56, 224, 8),
    "epyc-9655": (184, 1400, 8),
    "xeon-8480": (104, 880, 8),
}


def vmplace(folder, *words):
    return run_once((*VMPLACE, *map(str, words)), folder)


def drawn_vms(rng, prefix, count, cores, gib):
    """VMs of mixed kinds and sizes that need about this many cores and GiB in all."""
    return [
        {
            "name": f"{prefix}{i}",
            "cpus": rng.choice(["dedicated", "dedicated", "shared"]),
            "vcpus": 2 * max(round(rng.uniform(0.2, 2.2) * cores / count), 1),
            "memory": f"{max(round(rng.uniform(0.2, 1.8) * gib / count), 1)}GiB",
        }
        for i in range(count)
    ]


def write_spec(folder, name, vms):
    (folder / name).write_text(json.dumps({"vms": vms}))
    return name


def fill(folder, rng, host, cores, gib, scale=1):
    """Write the domains of a used host into the folder `used`, and copies that clash into `bad`."""
    vms = drawn_vms(rng, "old", scale * rng.choice([12, 30, 50]), 0.9 * cores, 0.85 * gib)
    plan = "plan", "old.yaml", "--host", host, "--out-dir", "used"
    while write_spec(folder, "old.yaml", vms) and vmplace(folder, *plan).status:
        del vms[-2 * scale :]
    (folder / "bad").mkdir()
    for file in sorted((folder / "used").glob("old*.xml")):
        if rng.random() < 0.3:
            file.unlink()
            continue
        text = file.read_text()
        (folder / "bad" / file.name).write_text(text)
        if rng.random() < 0.25:
            clone = text.replace(f"<name>{file.stem}<", f"<name>{file.stem}b<")
            lines = (line for line in clone.splitlines() if "<uuid>" not in line)
            (folder / "bad" / f"{file.stem}b.xml").write_text("\n".join(lines))


def commands(folder, rng, host, cores, gib, nodes, scale=1):
    """The commands to time, by title."""
    used = "--host", host, "--existing", "used"
    size = "--vcpus", rng.choice([2, 4, 8]), "--memory", f"{rng.randint(2, gib // scale // 25)}GiB"
    yield "capacity", ("capacity", *used, *size)
    yield "capacity, shared", ("capacity", *used, *size, "--cpus", "shared")
    yield "capacity with moves", ("capacity", *used, *size, "--move-others")
    yield "too many", ("plan", *used, *size, "--cpus", "dedicated", "--vms", 50 * scale)
    large = "--vcpus", 2 * int(0.7 * cores / nodes), "--memory", f"{int(0.7 * gib / nodes)}GiB"
    yield "a large VM", ("plan", *used, *large, "--vms", 1, "--move-others")
    for title, share in (("a list", 0.25), ("a list that fills it", 0.38), ("a long list", 0.5)):
        vms = drawn_vms(rng, "new", scale * rng.randint(8, 16), share * cores, share * gib)
        spec = write_spec(folder, f"{share}.yaml", vms)
        yield title, ("plan", spec, *used)
        yield f"{title}, with moves", ("plan", spec, *used, "--move-others")
    yield "audit --fix", ("audit", "--host", host, "--fix", *sorted(folder.glob("bad/*.xml")))


def costs(seed, host, size, scale=1):
    """Each command's title, its run, and the baseline's CPU time just before it."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fill(folder, rng, host, *size[:2], scale)
        for title, words in commands(folder, rng, host, *size, scale):
            baseline, done = run_once(BASELINE), vmplace(folder, *words)
            if done.status not in (0, 1, 3) or "Traceback" in done.errors:
                sys.exit(done.errors)
            yield title, done, baseline.cpu_seconds


def growth(seed):
    """For each command, the cost with ten times the VMs, on ten times the nodes, over the usual."""
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for scale in (1, 10):
            host = Path(scratch) / f"host{scale}.xml"
            host.write_text(capabilities(make_host(2 * scale, 4, 3, 8, 2, 192)))
            runs.append(list(costs(seed, host, (184 * scale, 1400 * scale, 8 * scale), scale)))
    pairs = zip(*runs, strict=True)
    return [(b.cpu_seconds / a.cpu_seconds, title) for (title, a, _), (_, b, _) in pairs]


def main(first=0, seeds=9):
    worst = []
    for seed in range(first, first + seeds):
        host = list(HOSTS)[seed % len(HOSTS)]
        for title, done, baseline in costs(seed, host, HOSTS[host]):
            case = f"seed {seed}, {host}: {title}, status {done.status}"
            worst.append((done.cpu_seconds / baseline, done.peak_mb, case))
    for ratio, mb, title in sorted(worst, reverse=True)[:10]:
        print(f"{ratio:5.1f}x {mb:3.0f} MB  {title}")
    ratios, peak = sorted(ratio for ratio, _, _ in worst), max(mb for _, mb, _ in worst)
    print(f"{len(ratios)} commands: median {ratios[len(ratios) // 2]:.1f}x; at most {peak:.0f} MB")
    grown = sorted(growth(first), reverse=True)
    print("Ten times the VMs:", "; ".join(f"{title} {ratio:.1f}x" for ratio, title in grown))
    return ratios[-1] > MOST_RATIO or peak > MOST_MB or grown[0][0] > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
