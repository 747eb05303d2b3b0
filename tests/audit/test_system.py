"""The host's state, read from copies of /sys and /proc."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.audit.domains import HOST, pool_xml, xml
from tests.host.dumps import CPU, sysfs_files, tar_bytes, write_folder
from vmplace.host.load import local_host
from vmplace.host.tree import Dump, Folder
from vmplace.runtime.system import Interrupt, System, local_system, read_system
from vmplace.units import GIB

INTERRUPTS = """            CPU0       CPU1       CPU4
   0:         36          0          0   IO-APIC    2-edge      timer
  40:          5     900000          0   PCI-MSI 524288-edge      eth0-rx-0
  41:          0          7      80000   GICv3  27 Level     nvme0q1
 LOC:     123456     123456     123456   Local timer interrupts
 ERR:          0"""
STATE = {
    "proc/interrupts": INTERRUPTS,
    "proc/uptime": "1000.52 3000.00",
    "proc/cmdline": "quiet",
    "proc/sys/kernel/numa_balancing": 1,
    "proc/spl/kstat/zfs/arcstats": f"name type data\nl2_size 4 1\nsize    4    {125 * 2**30}",
    "proc/812/comm": "numad",
    "sys/kernel/mm/ksm/run": 1,
    "sys/kernel/mm/ksm/merge_across_nodes": 1,
    f"{CPU}/cpu1/cpufreq/scaling_governor": "powersave",
}


@pytest.fixture
def system(tmp_path):
    def read(files, **host):
        return read_system(Dump(Folder(write_folder(tmp_path, files))), replace(HOST, **host))

    return read


def test_nothing_is_assumed_of_an_empty_copy(system):
    assert system({}) == System()


def test_interrupts_are_counted_under_the_cpus_of_the_header(system):
    assert system(STATE).interrupts == (
        Interrupt(0, "timer", {0: 36}),
        Interrupt(40, "eth0-rx-0", {0: 5, 1: 900000}),
        Interrupt(41, "nvme0q1", {1: 7, 4: 80000}),
    )


def test_counts_from_before_an_interrupt_was_moved_are_dropped(system):
    moved = system(STATE | {"proc/irq/40/smp_affinity_list": "0,32"})
    assert moved.interrupts[1].counts == {0: 5}


@pytest.mark.parametrize(("run", "across", "merges"), [(1, 1, True), (1, 0, False), (2, 1, False)])
def test_ksm(system, run, across, merges):
    files = {"sys/kernel/mm/ksm/run": run, "sys/kernel/mm/ksm/merge_across_nodes": across}
    assert system(files).ksm_across_nodes is merges


def test_zfs_counts_up_to_the_limit_that_was_set(system):
    files = {"proc/spl/kstat/zfs/arcstats": "c_max 4 99999999999\nsize 4 1024"}
    assert system(files).zfs_cache_kib == 1
    assert system({"sys/module/zfs/parameters/zfs_arc_max": 2**30}).zfs_cache_kib == GIB


def test_the_next_command_line_is_the_running_kernels_entry_in_grub(system):
    menu = "menuentry 'x' {\n\tlinux\t/vmlinuz-%s root=/dev/a %s\n}\n"
    files = {"boot/grub/grub.cfg": menu % ("6.5", "quiet") + menu % ("6.1", "hugepages=8")}
    assert system(files, kernel="6.1").next_cmdline == "root=/dev/a hugepages=8"
    assert system(files, kernel="5.10").next_cmdline == "root=/dev/a quiet"


def test_a_boot_loader_entry_gets_the_variables_that_tuned_sets(system):
    files = {
        "boot/loader/entries/a.conf": "linux /vmlinuz-5.14\noptions ro $tuned_params",
        "boot/grub2/grubenv": "# GRUB Environment Block\ntuned_params=isolcpus=2-3\n####",
    }
    assert system(files).next_cmdline == "ro isolcpus=2-3"


def test_grubs_menu_can_set_those_variables_too(system):
    menu = 'set tuned_params="hugepages=8 nosmt"\nlinux /vmlinuz ro $tuned_params $unset'
    files = {"boot/grub/grub.cfg": menu, "boot/grub/grubenv": "tuned_params=\n####"}
    assert system(files).next_cmdline.split() == ["ro", "hugepages=8", "nosmt"]


def test_a_variable_that_cannot_be_read_leaves_the_next_command_line_unknown(system):
    assert system({"boot/loader/entries/a.conf": "options $kernelopts"}).next_cmdline is None


def test_a_mount_of_hugetlbfs_sets_no_pool(system):
    files = {
        "etc/systemd/system/mnt-huge.mount": "[Mount]\nWhat=hugetlbfs\nType=hugetlbfs",
        "etc/sysctl.conf": "vm.hugetlb_shm_group = 36",
    }
    assert system(files).pool_script is None
    unit = "etc/systemd/system/pages.service"
    assert system({unit: "ExecStart=/usr/lib/hugetlb-reserve-pages.sh"}).pool_script == f"/{unit}"


def test_files_that_set_pools_are_found_but_not_comments(system):
    hook = "etc/libvirt/hooks/qemu.d/win/prepare/begin/pages.sh"
    found = system(
        {hook: "echo 8 >/proc/sys/vm/nr_hugepages", "etc/sysctl.conf": "#vm.nr_hugepages=8"}
    )
    assert (found.pool_hook, found.pool_script) == (f"/{hook}", None)
    assert (
        system({"etc/sysctl.d/9.conf": "vm.nr_hugepages=8"}).pool_script == "/etc/sysctl.d/9.conf"
    )


def test_this_machines_interrupts_are_those_of_the_interval():
    sampled = local_system(local_host(), 0.05)
    if not sampled.interrupts:
        pytest.skip("this machine shows no interrupts")
    assert sampled.interrupt_seconds >= 0.05
    since_boot = read_system(Dump(Folder(Path("/"))), local_host()).interrupts
    totals = [
        sum(sum(i.counts.values()) for i in irqs) for irqs in (sampled.interrupts, since_boot)
    ]
    assert totals[0] < totals[1]


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_or_archive_as_the_host_brings_its_state(vmplace, tmp_path, packed):
    files, host = sysfs_files(HOST) | STATE, tmp_path / "host"
    if packed:
        host.write_bytes(tar_bytes(files, "sosreport/"))
    else:
        write_folder(host, files)
    (tmp_path / "a.xml").write_text(xml())
    result = vmplace("audit", tmp_path / "a.xml", "--host", host, "--format", "json", status=1)
    assert {f["rule"]: f["message"] for f in json.loads(result.stdout)["findings"]} == {
        "host-memory-starved": "the host keeps nothing of 128 GiB, after 4 GiB of strictly bound "
        "guest memory, 125 GiB of ZFS's cache",
        "irq-on-dedicated": "interrupt 40 (eth0-rx-0) fires on CPU 1, 900 times a second",
        "background-page-movers": "KSM merges pages across nodes; NUMA balancing is on; numad is "
        "running",
        "cpu-governor": "the governor of CPU 1 is powersave",
    }


@pytest.mark.parametrize(("flags", "status"), [("", 1), ("domain,", 1), ("managed_irq,", 0)])
def test_only_domain_isolation_spoils_a_range(vmplace, tmp_path, flags, status):
    files = sysfs_files(HOST) | {"proc/cmdline": f"isolcpus={flags}2-7"}
    del files[f"{CPU}/isolated"]
    (tmp_path / "a.xml").write_text(pool_xml("a", "2-7"))
    host = write_folder(tmp_path / "host", files)
    result = vmplace("audit", tmp_path / "a.xml", "--host", host, status=status)
    assert ("warning range-on-isolated-cpus" in result.stdout) == bool(status)
