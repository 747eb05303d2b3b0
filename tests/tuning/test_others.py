"""Huge pages and isolation that vmplace did not make are kept, through any number of boots."""

import json
import os
import subprocess
from collections import Counter
from dataclasses import replace

import pytest

from tests.tuning.plans import SMALL, plan_of, small_host
from vmplace.host.bootargs import kernel_words, parse_bootargs
from vmplace.host.model import Pool, XenState
from vmplace.host.poolsunit import read_pool_shares
from vmplace.host.shares import page_counts
from vmplace.host.snapshot import dump_snapshot
from vmplace.host.tree import Dump, Folder
from vmplace.idset import parse_ids
from vmplace.inventory.planfile import read_plan
from vmplace.tuning.hostconfig import host_config
from vmplace.units import GIB

THEIRS = "ro hugepagesz=1G hugepages=32 isolcpus=3,19 nohz_full=3,19"
REALTIME = ("--profile", "realtime", "--vcpus", 4, "--memory", "4GiB")
ORDINARY = ("--vms", 1, "--vcpus", 2, "--memory", "2GiB", "--hugepages", "none")


def sized(gib):
    return ("--vms", 1, "--vcpus", 2, "--memory", f"{gib}GiB", "--hugepages", "1G")


def with_pools(host, counts):
    def pools(node):
        return tuple(Pool(kib, n, n) for (at, kib), n in sorted(counts.items()) if at == node.id)

    return replace(host, nodes=tuple(replace(node, pools=pools(node)) for node in host.nodes))


def booted(cmdline, kernel="6.1.0"):
    host = small_host(cmdline=cmdline, kernel=kernel)
    args = parse_bootargs(cmdline, host)
    return with_pools(replace(host, isolated=args.isolated), page_counts(args.pages))


def total(host, page_kib=GIB):
    return sum(count for (_, kib), count in host.pool_pages.items() if kib == page_kib)


def installed(config):
    files = {path: text for path, text in config["files"].items() if path != "README.txt"}
    return files, [part["install"] for part in config["parts"]]


class Machine:
    """A host that is configured and booted again and again. The pools unit is the real script."""

    def __init__(self, vmplace, folder, host):
        self.vmplace, self.folder, self.host = vmplace, folder, host

    def run(self, *words, status=0):
        (snapshot := self.folder / "host.json").write_text(dump_snapshot(self.host))
        return self.vmplace(*words, "--host", snapshot, status=status)

    def config(self, *options):
        return json.loads(self.run("host-config", *options, "--format", "json").stdout)

    def boot(self, *options, arguments=True, unit=True, sysctl=None):
        config, line = self.config(*options), self.host.cmdline
        for text in config["files"]["README.txt"].splitlines() if arguments else ():
            line = text.partition("result:")[2].strip() or line
        self.host = booted(line, self.host.kernel)
        self.host = with_pools(self.host, {**self.host.pool_pages, **(sysctl or {})})
        if unit and (script := config["files"].get("etc/vmplace/pools.sh")):
            self._run_unit(script)
        return config

    def _run_unit(self, script):
        files = {}
        for key in ((node, kib) for node in self.host.node for kib in (SMALL, GIB)):
            pool = "devices/system/node/node{}/hugepages/hugepages-{}kB".format(*key)
            (self.folder / pool).mkdir(parents=True, exist_ok=True)
            files[key] = self.folder / pool / "nr_hugepages"
            files[key].write_text(str(self.host.pool_pages.get(key, 0)))
        state = self.folder / "run/vmplace"
        env = os.environ | {"VMPLACE_SYSFS": str(self.folder), "VMPLACE_STATE_DIR": str(state)}
        subprocess.run(["sh", "-c", script], env=env, check=True)
        counts = +Counter({key: int(file.read_text()) for key, file in files.items()})
        shares = read_pool_shares(Dump(Folder(self.folder)))
        self.host = replace(with_pools(self.host, counts), pool_shares=shares)

    @property
    def args(self):
        return parse_bootargs(self.host.cmdline, self.host)


@pytest.fixture
def machine(vmplace, tmp_path):
    return lambda cmdline, **fields: Machine(vmplace, tmp_path, booted(cmdline, **fields))


@pytest.mark.parametrize("kernel", ["6.1.0", "5.10.0"])
def test_the_plan_is_added_once_and_can_be_taken_out_again(machine, kernel):
    host = machine(THEIRS, kernel=kernel)
    first = host.boot(*REALTIME)
    assert total(host.host) == 36
    assert min(host.host.pool_pages.values()) == 8
    planned = json.loads(host.run("plan", *REALTIME, "--format", "json").stdout)
    assert parse_ids(planned["isolate"]) <= host.args.isolated
    assert host.args.isolated == host.args.nohz_full >= {3, 19}
    assert host.args.conflicts == ()
    again = host.boot(*REALTIME)
    assert again["boot"] == first["boot"] | {"in_effect": True}
    assert installed(again) == installed(first)
    assert total(host.host) == 36
    host.boot(*sized(2))
    assert (total(host.host), host.args.isolated) == (34, {3, 19})
    host.boot(*ORDINARY)
    assert host.host.pool_pages == booted(THEIRS).pool_pages
    assert "vmplace" not in host.host.cmdline


def test_a_host_that_had_nothing_is_left_with_nothing(machine):
    host = machine("ro")
    host.boot(*REALTIME)
    assert (total(host.host), len(host.args.isolated)) == (4, 4)
    host.boot(*ORDINARY)
    assert host.host.cmdline == "ro transparent_hugepage=never numa_balancing=disable"


@pytest.mark.parametrize(
    "theirs",
    [
        "default_hugepagesz=1G hugepages=6",
        "hugepages=1001",
        "hugepagesz=2M hugepages=1:512,3:7 hugepagesz=1G hugepages=0:3,2:20",
        "default_hugepagesz=1G hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=64",
    ],
)
@pytest.mark.parametrize("unit", [True, False])
def test_pools_of_every_form_are_added_to(machine, theirs, unit):
    host = machine(f"intel_iommu=on iommu=pt {theirs}")
    before, default = Counter(host.host.pool_pages), host.args.default_page_kib
    for _ in range(2):
        host.boot(*sized(4), unit=unit)
        after = Counter(host.host.pool_pages)
        assert (before - after, list((after - before).values())) == ({}, [4])
        assert (host.args.default_page_kib, host.args.conflicts) == (default, ())
        assert host.host.cmdline.startswith("intel_iommu=on iommu=pt ")


@pytest.mark.parametrize("arguments", [True, False])
def test_a_pool_from_a_sysctl_is_added_to(machine, arguments):
    host, sysctl = machine("ro"), {(node, SMALL): 256 for node in range(4)}
    host.host = with_pools(host.host, sysctl)
    for gib in (2, 2, 1):
        options = ("--vms", 1, "--vcpus", 2, "--memory", f"{gib}GiB", "--hugepages", "2M")
        host.boot(*options, arguments=arguments, sysctl=sysctl)
        assert sorted(host.host.pool_pages.values()) == [256, 256, 256, 256 + 512 * gib]


def test_pages_that_someone_adds_later_are_kept_too(machine):
    host = machine("ro")
    host.boot(*sized(4))
    host.host = with_pools(host.host, Counter(host.host.pool_pages) + Counter({(3, GIB): 5}))
    host.boot(*sized(4))
    assert total(host.host) == 9


def test_what_is_set_aside_is_not_counted_twice(machine, tmp_path):
    host = machine("hugepagesz=1G hugepages=0:8")
    (policy := tmp_path / "policy.yaml").write_text(
        "set_aside: [{name: dpdk, hugepages: [{node: 0, size: 1G, count: 6}]}]"
    )
    for _ in range(2):
        host.boot(*sized(4), "--policy", policy)
        assert total(host.host) == 12


def test_vms_that_take_all_memory_leave_the_kept_pages(machine):
    host = machine(THEIRS)
    line = host.run("plan", "--vms", 4, "--format", "cmdline").stdout
    assert host.boot("--vms", 4)["boot"]["arguments"] == line.split()
    vms = json.loads(host.run("plan", "--vms", 4, "--format", "json").stdout)["vms"]
    assert sum(vm["request"]["memory_kib"] for vm in vms) // GIB + 32 == total(host.host)
    assert max(host.host.pool_pages.values()) <= 28


def test_vms_that_need_the_kept_pages_are_refused_until_the_user_gives_them_up(machine, tmp_path):
    host = machine("hugepagesz=1G hugepages=100 isolcpus=3,19")
    options = ("--vms", 4, "--vcpus", 2, "--memory", "20GiB")
    assert "--replace-tuning" in host.run("host-config", *options, "--format=json", status=3).stderr
    host.run("plan", *options, "--out-dir", tmp_path / "out")
    assert "hugepages=0:25,1:25,2:25,3:25" in (tmp_path / "out/cmdline.txt").read_text()
    host.run("host-config", tmp_path / "out/plan.json", "--format=json", status=3)
    host.boot(*options, "--replace-tuning")
    assert (total(host.host), host.args.isolated) == (80, set())
    assert host.config(*options)["boot"]["in_effect"]


def test_a_real_time_vm_is_not_put_on_the_cpus_that_others_isolated(machine):
    host, theirs = machine("isolcpus=2-3,18-19 nohz_full=2-3,18-19"), {2, 3, 18, 19}
    first = host.boot(*REALTIME)
    assert "vmplace.kept_cpus=2-3,18-19" in first["boot"]["arguments"]
    plan = read_plan(host.run("plan", *REALTIME, "--format", "json").stdout.encode(), "the plan")
    assert plan.isolate == host.args.isolated - theirs
    assert theirs.isdisjoint(plan.vms[0].placement.emulator)
    assert host.config(*REALTIME)["boot"] == first["boot"] | {"in_effect": True}


@pytest.mark.parametrize("options", [REALTIME, ("--profile", "realtime", "--vms", 1)])
def test_a_host_that_isolates_all_cpus_for_guests_needs_no_more(machine, options):
    partition = ["isolcpus=1-15,17-31", "nohz_full=1-15,17-31"]
    assert machine(" ".join(partition)).config(*options)["boot"]["arguments"][-2:] == partition


def test_later_plans_keep_off_the_kept_cpus(machine, tmp_path):
    host = machine("isolcpus=14,30")
    (spec := tmp_path / "spec.yaml").write_text(
        "vms: [{name: a, vcpus: 2, memory: 2GiB, nodes: 0}]"
    )
    host.boot(spec, "--profile", "realtime")
    assert "vmplace.kept_cpus=14,30" in host.host.cmdline
    host.run("plan", "--vms", 13, "--vcpus", 2, "--memory", "1GiB", "--cpus", "dedicated")
    host.run("plan", "--vms", 14, "--vcpus", 2, "--memory", "1GiB", "--cpus", "dedicated", status=3)


@pytest.mark.parametrize(
    "theirs",
    [
        "isolcpus=nohz,domain,15,31 rcu_nocbs=8-15 irqaffinity=0,16",
        "isolcpus=managed_irq,13-15 systemd.cpu_affinity=0,16",
        "nohz_full=15,31 tuned.non_isolcpus=00010001 workqueue.unbound_cpus=0 kthread_cpus=0,16",
    ],
)
def test_each_list_of_cpus_keeps_what_it_had(machine, theirs):
    host = machine(theirs)
    before = host.args.lists
    first = host.boot(*REALTIME)
    quiet = {"domain", "nohz", "managed_irq", "rcu_nocbs"}
    for name, cpus in before.items():
        assert host.args.lists[name] == cpus | (host.args.isolated if name in quiet else set())
    assert host.config(*REALTIME)["boot"] == first["boot"] | {"in_effect": True}


def test_the_hosts_choice_of_page_movers_stays(machine):
    host = machine("transparent_hugepage=madvise numa_balancing=enable")
    files = host.boot(*sized(4))["files"]
    assert host.host.cmdline.startswith("transparent_hugepage=madvise numa_balancing=enable ")
    assert not [path for path, text in files.items() if "never" in text and "tuned.conf" in path]
    assert "numa_balancing" not in files["etc/sysctl.d/90-vmplace.conf"]


def test_arguments_from_a_plan_on_paper_are_known_for_vmplaces_own(machine):
    host = machine("ro")
    host.host = replace(host.host, cmdline=None)
    line = host.run("plan", *REALTIME, "--format", "cmdline").stdout
    host.host = booted(f"ro {line.strip()}")
    assert host.boot(*REALTIME)["boot"]["in_effect"]
    assert total(host.host) == 4


def test_no_pool_shrinks_or_keeps_growing_where_the_command_line_is_unknown(machine):
    host = machine(THEIRS)
    host.host = replace(host.host, cmdline=None)
    line = host.run("plan", *sized(4), "--format", "cmdline").stdout
    assert kernel_words(line)[:2] == ["hugepagesz=1G", "hugepages=0:8,1:8,2:8,3:8"]


def test_the_hook_leaves_the_hosts_pools_alone(machine):
    host = machine(THEIRS)
    assert [part["name"] for part in host.config(*sized(4), "--hook")["parts"]] == ["hook"]


@pytest.mark.parametrize(
    ("balloons", "replacing", "mib"),
    [(False, False, 20480), (False, True, 12288), (True, False, 12288)],
)
def test_a_dom0_of_a_fixed_size_keeps_its_memory(balloons, replacing, mib):
    host = replace(small_host(), xen=XenState({}, dom0_kib=20 * GIB, dom0_balloons=balloons))
    config = host_config(plan_of(host=host, hypervisor="xen"), replacing=replacing)
    assert config.boot.added[0] == f"dom0_mem={mib}M,max:{mib}M"
