"""Fences on Linux 6.1, without systemd."""

import json

import pytest

from tests.support.emulation import STOP_DOMAINS
from tests.support.fenced import allowed_cpus, pinned_cpus, samples_on
from vmplace.idset import parse_ids

pytestmark = pytest.mark.lab

SPEC = "vms: [{name: db, vcpus: 1, memory: 32MiB, hugepages: 2M, nodes: 1}]"
FLOATING = """<domain type='qemu'><name>floats</name><memory unit='MiB'>32</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os></domain>"""
SERVICES = "/sys/fs/cgroup/services"


def test_an_older_kernel_keeps_tasks_and_guests_off_and_keeps_their_own_pins(lab, request):
    (lab.share / "spec.yaml").write_text(SPEC)
    (lab.share / "floats.xml").write_text(FLOATING)
    lab.run(f"""
        vmplace apply spec.yaml --allocate-hugepages --start --yes; virsh create floats.xml
        mkdir {SERVICES}
        sleep 1000 >/dev/null 2>&1 &
        echo $! | tee pid >{SERVICES}/cgroup.procs; taskset -pc 1 $!""")
    tidy = f"{STOP_DOMAINS}\nkill $(<pid); vmplace enforce --remove; rmdir {SERVICES}"
    request.addfinalizer(lambda: lab.run(tidy))
    [cpu], everywhere = pinned_cpus(lab, "db"), parse_ids("0-15")
    core = {cpu, cpu ^ 1}
    as_a_service = f"echo $$ >{SERVICES}/cgroup.procs"
    assert samples_on(lab, core, before=as_a_service) > 0

    [fence] = json.loads(lab.run("vmplace enforce --format json").stdout)["fences"]
    assert parse_ids(fence["cpus"]) == core  # with its idle sibling
    assert samples_on(lab, core, before=as_a_service) == 0
    assert samples_on(lab, core) == 0  # in the root cgroup
    assert allowed_cpus(lab, "floats") == everywhere - core
    assert lab.run("taskset -pc $(<pid)").stdout.split()[-1] == "1"

    lab.run("virsh 'destroy db; allocpages 2M 0 --cellno 1'; vmplace enforce; virsh start db")
    assert allowed_cpus(lab, "floats") == everywhere
    assert lab.run("taskset -pc $$").stdout.split()[-1] == "0-15"
