import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.daemons import daemons
from tests.support.embed import small_domain
from tests.support.tools import need
from vmplace.domain.read import parse_domain, read_domain
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import libvirt, start_event_loop

CPUS = sorted(os.sched_getaffinity(0))
KILLING = """
import signal, sys
from tests.support import faults
faults.CHANGES.add("secretDefineXML")
faults.run_until(signal.SIGKILL, int(sys.argv[1]), sys.argv[2:])
"""


class Site:
    """Three hosts that each have two cores for VMs, `self.cpus`, and keep none for themselves."""

    def __init__(self, hosts, folder, host):
        self.hosts, self.folder = hosts, folder
        self.a, self.b, self.c = hosts
        cores = [core for core in host.cores if set(core.cpus) <= set(CPUS)]
        if len(cores) < 2:
            pytest.skip("this needs two cores")
        self.cpus = [core.cpus[0] for core in cores[-2:]]
        closed = ",".join(
            str(c) for core in host.cores if core not in cores[-2:] for c in core.cpus
        )
        aside = f"set_aside: [{{name: rest, cpus: '{closed}'}}]" if closed else ""
        self.policy = folder / "policy.yaml"
        self.policy.write_text(f"reserve: {{cores_per_node: 0}}\n{aside}")
        self.fleet = folder / "fleet.yaml"
        self.write_fleet()
        self.shared = self.a.folder.parent
        self.common = ["--policy", self.policy, "--migrate-uri", f"unix://{self.shared}/memory"]

    def write_fleet(self, **more):
        entries = (
            f"- {{name: {h.name}, connect: '{h.uri}', {more.get(h.name, '')}}}" for h in self.hosts
        )
        self.fleet.write_text("hosts:\n" + "\n".join(entries))

    def define(self, host, name, core=0, extra="", devices="", start=True):
        """A guest that owns one of the two cores. Firmware is all that it runs."""
        pin = f"<cputune><vcpupin vcpu='0' cpuset='{self.cpus[core]}'/></cputune>"
        domain = host.raw.defineXML(small_domain(name, pin + extra, devices, mib=8))
        if start:
            domain.create()
        return domain

    def migrate(self, name="vm", source=None, *more):
        """The arguments that move a domain to host b."""
        ends = ["--connect", (source or self.a).uri, "--to", self.b.uri]
        return ["migrate", name, *ends, *self.common, "--yes", *more]

    def drain(self, *more):
        return ["drain", "a", "--fleet", self.fleet, *self.common, "--yes", *more]

    def copies(self, name="vm"):
        """The state of each host's domain of this name."""
        words = {1: "running", 3: "paused", 5: "off"}
        return {
            host.name: words[domain.state()[0]]
            for host in self.hosts
            for domain in host.raw.listAllDomains()
            if domain.name() == name
        }

    def cores_of(self, host, name="vm"):
        """The cores that a domain is pinned to, on which its definition and its thread agree."""
        domain = host.raw.lookupByName(name)
        xml = domain.XMLDesc(libvirt().VIR_DOMAIN_XML_INACTIVE).encode()
        [cpus] = read_domain(parse_domain(xml, name), name).placement.pins
        if domain.isActive():
            assert {n for n, allowed in enumerate(domain.vcpus()[1][0]) if allowed} == cpus
        return [core for core, cpu in enumerate(self.cpus) if cpu in cpus]

    def core_of(self, host, name="vm"):
        """The one core of a domain that owns one."""
        [core] = self.cores_of(host, name)
        return core

    def spawn(self, arguments, before=("-m", "vmplace"), **env):
        """vmplace in a process of its own."""
        # A shell's background jobs, as these tests may be, would pass on that they ignore Ctrl-C.
        command = ["env", "--default-signal=INT", sys.executable, *before, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, stdin=subprocess.PIPE, env={**os.environ, **env}, **pipes)

    def killed_at(self, point, arguments):
        """Run vmplace, and kill it at that step, where a write of a host's note is a step too.

        Returns False if it ended by itself before that.
        """
        run = self.spawn([point, *arguments], ("-c", KILLING))
        said = run.communicate()[0]
        assert run.returncode in (0, -signal.SIGKILL), said
        return run.returncode != 0

    def wait_for(self, copies, name="vm"):
        deadline = time.monotonic() + 120
        while self.copies(name) != copies:
            assert time.monotonic() < deadline, self.copies(name)
            time.sleep(0.05)


@pytest.fixture(scope="session")
def three_daemons():
    need("libvirtd")
    start_event_loop()
    with daemons("a", "b", "c") as hosts:
        yield hosts


@pytest.fixture
def site(three_daemons, tmp_path):
    yield Site(three_daemons, tmp_path, local_host())
    for host in three_daemons:
        host.clear()
