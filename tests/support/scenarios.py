"""Seeded runs of the command line, to show that a change of the code alters no result.

`python -m tests.support.scenarios SEEDS FOLDER` prints JSON with the exit status and the output of
about ten commands for each seed. Compare the output of two checkouts that were given one FOLDER.
"""

import json
import os
import random
import re
import shutil
import sys
from pathlib import Path

from click.testing import CliRunner

from tests.support.embed import small_domain
from vmplace.cli.main import main
from vmplace.host.load import load_host
from vmplace.hypervisor.connection import libvirt
from vmplace.idset import format_ids

HOSTS = ("epyc-7601", "ryzen-7950x3d", "xeon-8480", "epyc-9655", "xeon-8480-8gpu")
_RANDOM = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|52:54:00(:[0-9a-f]{2}){3}")


def _entry(rng, name, cores):
    entry = {"name": name, "vcpus": 2 * rng.randint(1, max(1, cores // 5))}
    entry["memory"] = f"{rng.choice([1, 2, 4, 8, 20, 40])}GiB"
    extras = [
        *[{"cpus": "shared"}] * 4,
        {"cpus": "shared", "weight": 2},
        {"cpus": "one-per-core"},
        {"count": rng.randint(2, 3)},
        {"realtime": True},
        {"emulator": "core"},
        {"iothreads": 2},
        {"iothreads": {"count": 1, "cpus": "dedicated"}},
        {"max_nodes": 1},
        {"nodes": "0"},
        {"os": "windows"},
        {"hugepages": "none"},
        {"migratable": False},
        {"disk": "/images/$name.qcow2", "network": "default"},
    ]
    return entry | (rng.choice(extras) if rng.random() < 0.7 else {})


def _spec(rng, stem, cores):
    vms = [_entry(rng, f"{stem}{letter}", cores) for letter in "abcd"[: rng.randint(1, 4)]]
    extras = [
        {"reserve": {"cores_per_node": rng.randint(1, 2), "memory": "8%"}},
        {"set_aside": [{"name": "ovs", "cpus": "5"}]},
        {"apart": [{"vms": [vms[0]["name"], vms[-1]["name"]], "by": "node"}]},
        {"id": stem},
    ]
    return {"vms": vms} | (rng.choice(extras) if rng.random() < 0.5 else {})


def _foreign(rng, name, host):
    """A domain that someone tuned by hand, and probably not well."""
    cpus, count = sorted(host.cpus), rng.choice([2, 4, 6])
    first, style = rng.randrange(len(cpus) - count), rng.choice(["pins", "pins", "pool", "free"])
    chosen = cpus[first : first + count]
    pins = [format_ids(chosen) if style == "pool" else cpu for cpu in chosen]
    tune = "".join(f"<vcpupin vcpu='{n}' cpuset='{pin}'/>" for n, pin in enumerate(pins))
    tune += f"<emulatorpin cpuset='{rng.choice([cpus[0], chosen[0]])}'/>" * rng.randint(0, 1)
    bound = f"<memory mode='strict' nodeset='{rng.choice(sorted(host.memory_nodes))}'/>"
    extra = f"<cputune>{tune}</cputune>" * (style != "free")
    extra += f"<numatune>{bound}</numatune>" * rng.randint(0, 1)
    return small_domain(name, extra, vcpus=count, mib=2048).replace("'qemu'", "'kvm'")


def _on_paper(rng):
    name = rng.choice(HOSTS)
    host = load_host(name)
    on_host, among = ["--host", name], ["--host", name, "--existing", "used"]
    for stem in ("first", "second"):
        Path(f"{stem}.json").write_text(json.dumps(_spec(rng, stem, len(host.cores))))
    yield ["plan", "first.json", *on_host, "--format", "json", "--out-dir", "used"]
    Path("used").mkdir(exist_ok=True)
    for number in range(rng.randint(1, 4)):
        Path(f"used/old{number}.xml").write_text(_foreign(rng, f"old{number}", host))
    yield ["plan", "first.json", *among, "--format", "json"]
    moving = ["--move-others"] * rng.randint(0, 1)
    yield ["plan", "second.json", *among, *moving, "--format", rng.choice(["json", "table", "xml"])]
    yield ["plan", "--domain", "used/old0.xml", *among, "--format", "json"]
    yield ["audit", "used", *on_host, "--format", "json"]
    yield ["audit", "used", *on_host, "--fix", "--format", "json"]
    yield ["export", "used", *on_host]
    yield ["capacity", *on_host, "--vcpus", "8", "--memory", "16GiB", "--format", "json"]
    hosts = [{"name": "a", "host": name, "existing": "used"}, {"name": "b", "host": HOSTS[0]}]
    Path("fleet.json").write_text(json.dumps({"hosts": hosts}))
    yield ["plan", "second.json", "--fleet", "fleet.json", "--format", "json"]


def _connected(rng):
    """Dry runs on libvirt's test driver, which keeps its domains while a connection is open."""
    uri = "test:///default"
    held_open = libvirt().open(uri)
    held_open.lookupByName("test").destroy()  # the driver's own guest takes all the memory
    on_host = ["--connect", uri, "--hypervisor", "qemu", "--format", "json"]
    for stem, options in (
        ("one", ["--yes"]),
        ("one", ["--dry-run", "--prune"]),
        ("two", ["--check"]),
    ):
        spec = _spec(rng, stem, 8) | {"id": stem}
        spec.pop("apart", None)
        for vm in spec["vms"]:
            vm |= {"memory": f"{rng.choice([64, 128, 256])}MiB", "hugepages": "none"}
        Path("spec.json").write_text(json.dumps(spec))
        yield ["apply", "spec.json", *on_host, *options]
    held_open.close()


def record(seeds, folder):
    """For each command, its exit status, standard output and standard error."""
    results = {}
    for seed in range(seeds):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.chdir(folder)
        env = {"VMPLACE_STATE_DIR": str(folder / "state"), "VMPLACE_CONFIG_DIR": str(folder)}
        for commands in (_on_paper, _connected):
            for arguments in commands(random.Random(seed)):
                done = CliRunner(env=env).invoke(main, arguments, catch_exceptions=False)
                texts = (_RANDOM.sub("RANDOM", text) for text in (done.stdout, done.stderr))
                results[f"{seed}: {' '.join(arguments)}"] = [done.exit_code, *texts]
    return results


if __name__ == "__main__":
    print(json.dumps(record(int(sys.argv[1]), Path(sys.argv[2]).absolute()), indent=1))
