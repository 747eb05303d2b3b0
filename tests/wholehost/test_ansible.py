"""examples/site, run by a real ansible-playbook over ssh."""

import re
import time

import pytest

from tests.support.fenced import SETTLE
from tests.support.placed import check_guest, planned
from tests.support.playbooks import SITE, Controller, changed_tasks, check_metrics
from tests.support.wholehost.operator import domains

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]

INSTALL, PLACE = "Install the host's configuration", "Place and start the VMs"
UNITS = "Install the units of vmplace enforce"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def run_through_a_reboot(controller, host, arguments):
    """The output of a playbook that reboots the host, which switches the emulated machine off."""
    log = controller.folder / "first.log"
    playbook = controller.start("ansible-playbook", *arguments, log=log)
    try:
        deadline = time.monotonic() + 1200
        while host.process.poll() is None:
            assert playbook.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(1)
        host.boot_after_shutdown()
        assert playbook.wait(1200) == 0, log.read_text()
    finally:
        playbook.kill()
    return log.read_text()


def test_a_site_takes_a_fresh_host_to_running_vms_and_keeps_it_there(host, tmp_path, request):
    request.addfinalizer(host.power_off)
    controller = Controller(tmp_path)
    controller.settings |= {
        "ANSIBLE_SSH_ARGS": f"-F {host.folder / 'ssh_config'}",
        "ANSIBLE_TIMEOUT": "60",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
    }
    staging = ["--limit", "staging", "-e", f"ansible_host={host.name}"]
    site = [SITE / "site.yml", *staging, "-e", "prepare_reboot=true", "--diff"]

    first = run_through_a_reboot(controller, host, site)
    assert changed_tasks(first) == [UNITS, INSTALL, "Reboot", PLACE]
    assert "(pool, " not in first  # the boot made the pools
    assert "hugepages=0:32,1:32" in host.run("cat /proc/cmdline").stdout
    assert host.run("systemctl --failed --no-legend").stdout == ""
    assert domains(host, "--state-running --autostart") == ["db1", "db2"]
    host.copy(SITE / "specs/staging.yaml")
    placements = planned(host, "staging.yaml")
    assert sorted(vm["cells"][0]["nodes"] for vm in placements.values()) == ["0", "1"]
    for placement in placements.values():
        check_guest(host, placement)

    boot = host.run(BOOT_ID).stdout
    second = controller.run("ansible-playbook", *site)
    assert changed_tasks(second) == [] and "has booted without" not in second, second

    pin = placements["db1"]["pins"][0]
    host.run(f"virsh vcpupin db1 0 1; {SETTLE}")
    check = controller.run("ansible-playbook", *site, "--check")
    assert changed_tasks(check) == [PLACE]
    assert re.findall(r"^[-+]vCPU.*", check, re.M) == ["-vCPU 0: 1", f"+vCPU 0: {pin}"]

    controller.run("ansible-playbook", SITE / "monitoring.yml", *staging)
    written = "systemctl start vmplace-metrics; cat /var/lib/prometheus/node-exporter/*.prom"
    metrics = check_metrics(host.run(written).stdout)
    assert metrics['vmplace_drift{spec="/etc/vmplace/spec.yaml"}'] == 1  # it is still there
    assert [n for key, n in metrics.items() if 'size="2M"' in key] == [0, 0]  # free huge pages

    assert changed_tasks(controller.run("ansible-playbook", *site)) == [PLACE]
    check_guest(host, placements["db1"])
    assert host.run(BOOT_ID).stdout == boot

    host.reboot()
    host.run("until test $(virsh list --state-running --name | wc -w) = 2; do sleep 1; done")
    for placement in placements.values():
        check_guest(host, placement)
