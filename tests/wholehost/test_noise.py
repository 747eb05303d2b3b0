"""`validate`, `stat` and `audit` on a host whose fences are off, and then on."""

import json

import pytest

from tests.support.kernel import guest_kernel
from tests.support.playbooks import check_metrics
from tests.support.wholehost.operator import audit, faults
from vmplace.bench.build import find_harness

pytestmark = pytest.mark.wholehost

# With one vCPU, the other thread of the guest's core stays idle, and has to be fenced as well.
SPEC = "vms: [{name: db, vcpus: 1, memory: 256MiB, nodes: 1, hugepages: none}]"
UNPINNED = """<domain type='kvm'><name>floats</name><memory unit='MiB'>64</memory>
  <os><type arch='x86_64' machine='q35'>hvm</type></os></domain>"""


@pytest.fixture
def validate(host):
    """A short validation of one VM, which gives that VM's result."""
    host.write("spec.yaml", SPEC)
    for file in (find_harness(), guest_kernel().elf):
        host.copy(file)
    options = f"--harness {find_harness().name} --kernel {guest_kernel().elf.name} --format json"
    options += " --array-size 1M --repeats 1 --noise-time 2 --timeout 600"

    def run(subject, status=0):
        done = host.run(f"vmplace validate {subject} {options}", status, seconds=900)
        print(done.stdout)
        return json.loads(done.stdout)["vms"][0]

    return run


def processes(intrusion):
    return {task["name"] for task in intrusion["tasks"] if task["kind"] in ("process", "guest")}


def test_noise_fails_without_a_fence_and_names_the_intruder(host, validate):
    unfenced = validate("spec.yaml", status=1)
    assert unfenced["checks"]["noise"]["verdict"] == "fail"
    assert "vmplace-load" in processes(unfenced["noise"][1]["intrusion"])
    assert "vmplace-load" in " ".join(unfenced["checks"]["noise"]["details"])
    host.run('test -z "$(pgrep -x vmplace-load)"')


@pytest.mark.slow  # test_package.py has a shorter form of this
def test_noise_passes_inside_the_fence_of_a_default_apply(host, validate):
    host.run("vmplace apply spec.yaml --yes")
    fenced = validate("--guest db")
    verdicts = {name: check["verdict"] for name, check in fenced["checks"].items()}
    assert verdicts == {
        "placement": "pass",
        "topology": "pass",
        "bandwidth": "not judged",
        "noise": "pass",
    }
    assert fenced["stream"]["host"]["checked"]  # the baseline got inside the fence
    assert fenced["noise"][1]["load_cpus"]
    assert [processes(phase["intrusion"]) for phase in fenced["noise"]] == [set(), set()]


@pytest.mark.slow
def test_stat_and_the_audit_show_what_the_fence_changed(host, validate):
    host.write("floats.xml", UNPINNED)
    host.run("""
        vmplace apply spec.yaml --start --yes; vmplace enforce --remove; virsh create floats.xml""")
    found = faults(audit(host))
    assert {("fence-missing", "db"), ("shared-on-dedicated", "floats", "db")} <= found.keys()

    after = host.run("""
        pin=$(virsh vcpupin db 0 | awk '$1 == 0 {print $2}')
        taskset -c "$pin" yes >/dev/null & trap "kill $!" EXIT
        vmplace stat --format json >before.json
        vmplace enforce --install >&2
        vmplace stat db --baseline before.json --format json""").stdout
    [db] = json.loads(after)["baseline"]["guests"]
    assert "yes" in db["before"]["intruders"]
    assert processes(json.loads(after)["guests"][0]["intrusion"]) == set()

    assert faults(audit(host)) == {}
    metrics = check_metrics(host.run("vmplace audit --format prometheus").stdout)
    gauges = {key.partition("{")[0]: value for key, value in metrics.items()}
    assert (gauges["vmplace_fence_cpus"], gauges["vmplace_fence_missing_cpus"]) == (2, 0)
    assert validate("--guest db --twin --yes")["checks"]["noise"]["verdict"] == "not judged"
