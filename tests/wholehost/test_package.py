"""The .deb on a Debian 13 host that has no compiler and no network."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.emulation import CHECKOUT
from tests.support.placed import check_guest
from tests.support.wholehost.operator import audit, domains, faults
from vmplace import __version__

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]

MODULES = "/usr/lib/python3/dist-packages/vmplace"
JOURNALS = "find /var/lib/vmplace -type f -name '*.json' -exec md5sum {} +"
APT = "DEBIAN_FRONTEND=noninteractive apt-get -qy"

# The reserve leaves one core a node, so that the VM spans both.
SPEC = "reserve: {cores_per_node: 2}\nvms: [{name: wide, vcpus: 4, memory: 512MiB, hugepages: 2M}]"


@pytest.fixture
def bare_host(host):
    """The shared host without its copy of the checkout."""
    host.run(
        f"mkdir /srv/aside; mv {MODULES} /srv/aside/modules; mv /usr/local/bin/vmplace /srv/aside"
    )
    yield host
    host.run(f"""
        dpkg --purge vmplace
        rm -rf {MODULES}
        mv /srv/aside/modules {MODULES}; mv /srv/aside/vmplace /usr/local/bin; rmdir /srv/aside""")


def test_the_package_validates_applies_and_audits_and_leaves_its_journals(bare_host, tmp_path):
    host = bare_host
    build = [CHECKOUT / "scripts/build-deb", "--out-dir", tmp_path]
    host.copy(package := Path(subprocess.check_output(build, text=True).strip()))
    host.run(f"""
        test -z "$(command -v cc gcc clang vmplace)"
        {APT} install ./{package.name}
        test "$(command -v vmplace)" = /usr/bin/vmplace
        test "$(vmplace --version)" = "vmplace, version {__version__}"
        systemctl is-active vmplace-watch.path
        ls {MODULES}/cli/__pycache__/drain.*.pyc""")

    host.write("spec.yaml", SPEC)
    host.run("virsh allocpages 2M 128 --all")
    check_a_twin_with_two_cells(host)

    host.run("vmplace apply spec.yaml --start --yes")
    plan = host.run("vmplace plan spec.yaml --format json").stdout
    check_guest(host, json.loads(plan)["vms"][0]["placement"])
    report = audit(host)
    assert report["hosts"][0]["domains"] == ["wide"]
    assert faults(report) == {}

    journals = host.run(JOURNALS).stdout
    assert journals
    host.run(f"{APT} purge vmplace; test ! -e /usr/bin/vmplace; test ! -e {MODULES}")
    assert host.run(JOURNALS).stdout == journals
    assert host.run("find /etc/systemd -name '*vmplace*'; nproc").stdout.split() == ["12"]
    assert domains(host, "--state-running") == ["wide"]


def check_a_twin_with_two_cells(host):
    """With the package's harness, it sees its topology. The package's units fence it, so the
    noise check passes. Its speed is not judged."""
    done = host.run(
        "vmplace validate spec.yaml --array-size 1M --repeats 1 --timeout 600 --format json "
        "--noise-time 2",
        seconds=900,
    )
    [vm] = json.loads(done.stdout)["vms"]
    placement, topology, bandwidth, noise = vm["checks"].values()
    print(vm["checks"])
    assert [check["verdict"] for check in (placement, topology, noise)] == ["pass"] * 3
    assert placement["details"][0].count("256 MiB on node") == 2
    assert topology["details"][0].startswith("2 cells, 2 sockets")
    assert topology["details"][0].endswith("2 cores, 4 CPUs, distances as planned")
    assert bandwidth["verdict"] == "not judged"
    assert "the host itself is emulated" in " ".join(bandwidth["details"])
    assert vm["stream"]["guest"]["checked"]
    assert domains(host) == []
