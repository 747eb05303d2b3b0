"""What a host does at shutdown, and whether its kernel allows real-time guests."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.audit.domains import HOST, domain, xml
from tests.host.dumps import sysfs_files, tar_bytes, write_folder
from vmplace.errors import InputError
from vmplace.host.load import load_host
from vmplace.host.realtime import denies_realtime
from vmplace.host.shutdown import read_on_shutdown
from vmplace.host.tree import Dump, Folder
from vmplace.startable.checks import check_startable

WANTS = "etc/systemd/system/multi-user.target.wants"
ENABLED = {f"{WANTS}/libvirt-guests.service": "", f"{WANTS}/sshd.service": ""}
DISABLED = {f"{WANTS}/sshd.service": ""}
UPSTREAM = {"usr/libexec/libvirt-guests.sh": 'ON_BOOT="start"\nON_SHUTDOWN="suspend"\n'}
DEBIAN = {"usr/lib/libvirt/libvirt-guests.sh": 'ON_SHUTDOWN="shutdown"\n'}
DEFAULT, SYSCONFIG = "etc/default/libvirt-guests", "etc/sysconfig/libvirt-guests"
QEMU_CONF = "etc/libvirt/qemu.conf"
RUNTIME = "proc/sys/kernel/sched_rt_runtime_us"
GROUPS = {RUNTIME: 950000, "boot/config-6.1": "CONFIG_RT_GROUP_SCHED=y"}


@pytest.mark.parametrize(
    ("files", "action"),
    [
        (ENABLED, None),
        (UPSTREAM | ENABLED, "suspend"),
        (UPSTREAM | ENABLED | {SYSCONFIG: " export ON_SHUTDOWN='shutdown' # ok"}, "shutdown"),
        (UPSTREAM | ENABLED | {SYSCONFIG: "ON_SHUTDOWN=Shutdown"}, "suspend"),
        (UPSTREAM | DISABLED, "nothing"),
        (
            UPSTREAM | DISABLED | {"run/systemd/units/invocation:libvirt-guests.service": ""},
            "suspend",
        ),
        (UPSTREAM | DISABLED | {QEMU_CONF: 'auto_shutdown_try_shutdown = "all"'}, "shutdown"),
        (UPSTREAM | DISABLED | {QEMU_CONF: 'auto_shutdown_try_shutdown = "none"'}, "nothing"),
        (DEBIAN | ENABLED | {DEFAULT: "#ON_SHUTDOWN=suspend"}, "shutdown"),
        (DEBIAN | ENABLED | {DEFAULT: "ON_SHUTDOWN=shutdown\nON_SHUTDOWN=suspend"}, "suspend"),
    ],
)
def test_what_libvirt_guests_does(tmp_path, files, action):
    assert read_on_shutdown(Dump(Folder(write_folder(tmp_path, files)))) == action


def test_debians_own_files_say_shutdown(tmp_path):
    paths = [Path("/", name) for name in (*DEBIAN, DEFAULT)]
    if not Path("/etc/debian_version").exists() or not all(path.exists() for path in paths):
        pytest.skip("Debian's libvirt-guests is not installed")
    files = {str(path)[1:]: path.read_text() for path in paths}
    assert read_on_shutdown(Dump(Folder(write_folder(tmp_path, files | ENABLED)))) == "shutdown"


@pytest.mark.parametrize(
    ("files", "cmdline", "denied"),
    [
        (GROUPS, "quiet", True),
        (GROUPS | {RUNTIME: -1}, "quiet", False),
        (GROUPS, "rt_group_sched=0", False),
        (GROUPS | {"boot/config-6.1": "# CONFIG_RT_GROUP_SCHED is not set"}, "", False),
        ({RUNTIME: 950000, "sys/fs/cgroup/cpu/cpu.rt_runtime_us": 950000}, None, True),
        ({RUNTIME: 950000}, None, False),
    ],
)
def test_real_time_group_scheduling(tmp_path, files, cmdline, denied):
    assert denies_realtime(Dump(Folder(write_folder(tmp_path, files))), "6.1", cmdline) is denied


def test_an_archive_brings_both(tmp_path):
    files = sysfs_files(HOST) | UPSTREAM | ENABLED | GROUPS | {"proc/sys/kernel/osrelease": "6.1"}
    (tmp_path / "host.tgz").write_bytes(tar_bytes(files, "report/"))
    host = load_host(str(tmp_path / "host.tgz"))
    assert (host.on_shutdown, host.denies_realtime) == ("suspend", True)


def test_a_real_time_guest_is_not_started_where_the_kernel_would_deny_it():
    fifo = [domain(xml(cputune="<vcpusched vcpus='0-3' scheduler='fifo' priority='1'/>"))]
    isolated = replace(HOST, isolated=fifo[0].placement.cpus)
    host = replace(isolated, denies_realtime=True)
    assert (
        check_startable(isolated, fifo, {"a"})
        == check_startable(host, [domain(xml())], {"a"})
        == []
    )
    assert "sched_rt_runtime_us=-1" in check_startable(host, fifo)[0]
    with pytest.raises(InputError, match="CONFIG_RT_GROUP_SCHED"):
        check_startable(host, fifo, {"a"})


@pytest.mark.parametrize("cmdline", [None, "quiet"])
@pytest.mark.parametrize("denied", [False, True])
def test_real_time_vcpus_start_only_on_isolated_cpus(cmdline, denied):
    fifo = [domain(xml(cputune="<vcpusched vcpus='0-2' scheduler='fifo' priority='1'/>"))]
    host = replace(HOST, cmdline=cmdline, denies_realtime=denied, isolated=frozenset({1, 33}))
    with pytest.raises(InputError, match="CPU 2") as refusal:
        check_startable(host, fifo, {"a"})
    assert ("host-config" if cmdline else "--host") in refusal.value.hint
    allowed = replace(host, denies_realtime=False, isolated=frozenset({1, 2, 33}))
    assert check_startable(allowed, fifo, {"a"}) == []
