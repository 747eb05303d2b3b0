"""Damaged input gives a result or an error with a hint, and never a traceback.

Each run damages good samples at random, from a seed. `-m slow` runs a hundred times as many.
"""

import random
import re

import pytest

from tests.host import dumps
from tests.support.hosts import make_host
from tests.support.pastes import NUMACTL, PLAIN, TABLE
from vmplace.errors import InputError
from vmplace.host.bootargs import parse_bootargs
from vmplace.host.detect import read_data
from vmplace.idset import parse_ids
from vmplace.inventory.lenient import domains_in
from vmplace.report.hosttable import host_table
from vmplace.spec.fleet import read_fleet_file
from vmplace.spec.load import read_spec
from vmplace.units import parse_size

HOST = make_host(sockets=2, nodes=1, l3=1, cores=2)
SYSFS = dumps.sysfs_files(HOST)
SPEC = """\
id: site
reserve: {cores_per_node: 1, memory: 10%}
set_aside: [{name: ovs, cores: 1, near: eth0, isolate: true, hugepages: {size: 1G, count: 2}}]
defaults: &all {network: {source: "bridge:br0", mac: "52:54:00:00:00:01"}, weight: 0.5}
vms:
  - {<<: *all, name: db, vcpus: 4, memory: 4GiB, iothreads: {count: 2, cpus: dedicated}}
  - {name: gpu, count: 2, nodes: 0-1, hostdev: [{class: gpu, count: 2}, "0000:41:00.0"]}
  - {domain: old.xml, hold: true, disk: [{path: ~/a.img, format: qcow2}], hugepages: 2M}
apart: [{vms: [db, gpu], by: socket}]
"""
FLEET = """\
version: 1
timeout: 30
hosts:
  - {name: a, connect: "qemu+ssh://a/system", labels: {rack: r1}, closed: true}
  - {name: b, host: epyc-7601, existing: [b], policy: b.yaml}
"""
CMDLINE = (
    'root=/dev/a isolcpus=managed_irq,domain,2-N:1/2 nohz_full=2-3,6 rcu_nocbs=all x="a b" '
    "irqaffinity=0 default_hugepagesz=1G hugepagesz=1G hugepages=0:2,1:2 hugepagesz=2M "
    "hugepages=16 systemd.cpu_affinity=0,4 -- single"
)
FRAGMENT = """<vcpu>2</vcpu>
<cputune><vcpupin vcpu='1' cpuset='2,^3'/><iothreadpin iothread='1' cpuset='0'/></cputune>
<!-- a --><topology sockets='1' cores='1' threads='2'/>"""
ODD = [
    *"\n\r\t\0 -:,.^=\"'#%&*[]{}<>/~\\²٣é\ufeff",
    *("", "0", "-1", "N", "1e9", "0x10", "nan", "null", "all", "9" * 20, "9" * 5000, "16384"),
]


def damaged(rng, text):
    """The text with a few words or lines changed, dropped, doubled or cut off."""
    parts = text.splitlines(True) if rng.random() < 0.25 else re.findall(r"\w+|\W", text)
    for _ in range(rng.choice([1, 1, 2, 4]) if parts else 0):
        at, other = rng.randrange(len(parts)), rng.choice(parts)
        parts[at] = rng.choice([rng.choice(ODD)] * 3 + [other, "", parts[at] + other])
    return "".join(parts[: rng.randrange(len(parts) + 1)] if rng.random() < 0.1 else parts)


def text_host(rng, _):
    table = rng.choice([TABLE, dumps.lscpu_text(HOST)])
    paste = rng.choice([table, PLAIN + TABLE + NUMACTL])
    host_table(read_data(damaged(rng, paste).encode(), "x"))


def archive(rng, _):
    files = dict(SYSFS)
    for path in rng.sample(sorted(files), rng.choice([1, 2, 6])):
        text = str(files.pop(path))
        name = damaged(rng, path)[:200].replace("\0", "") if rng.random() < 0.2 else path
        files[name or path] = damaged(rng, text)
    data = bytearray(dumps.tar_bytes(files, compression=rng.choice(["", "gz"])))
    if rng.random() < 0.2:
        data[rng.randrange(len(data))] = rng.randrange(256)
    host_table(read_data(bytes(data[: rng.choice([None] * 9 + [len(data) // 2])]), "x"))


def from_file(read, sample):
    def run(rng, folder):
        (folder / "file").write_text(damaged(rng, sample))
        read(folder / "file")

    return run


PARSERS = {
    "lscpu and numactl": (text_host, 400),
    "ids": (lambda rng, _: parse_ids(damaged(rng, "0-3,8,^2, 10-12")), 1000),
    "sizes": (lambda rng, _: parse_size(damaged(rng, rng.choice(["1.5 GiB", "512 M"]))), 1000),
    "command line": (lambda rng, _: parse_bootargs(damaged(rng, CMDLINE), HOST), 500),
    "archive": (archive, 40),
    "spec": (lambda rng, at: read_spec(damaged(rng, SPEC).encode(), "x", at), 200),
    "fleet": (from_file(read_fleet_file, FLEET), 200),
    "fragment": (from_file(domains_in, FRAGMENT), 300),
}


@pytest.mark.parametrize("times", [1, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input(name, times, tmp_path):
    parse, runs = PARSERS[name]
    accepted, crashes = 0, {}
    for seed in range(runs * times):
        try:
            parse(random.Random(seed), tmp_path)
            accepted += 1
        except InputError as error:
            assert error.message and error.hint, seed
        except Exception as error:
            crashes.setdefault(repr(error)[:100], seed)
    assert crashes == {}
    assert accepted > runs * times / 50  # or the damage would be too heavy to reach far
