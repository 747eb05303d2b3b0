"""A host on paper, whose folder of domains grows with each plan."""

import json
import shutil

from vmplace import probe
from vmplace.domain.read import parse_domain, read_domain

EPYC = probe("epyc-7601")  # node n has cores 8n to 8n+7; nodes 0-3 are socket 0


SMALL = "defaults: {hugepages: none, vcpus: 4, memory: 4GiB}\n"


class Site:
    """A host on paper: a folder of domains, which each plan's output joins."""

    def __init__(self, vmplace, folder, host="epyc-7601"):
        self.vmplace, self.folder, self.host = vmplace, folder, host
        self.domains = folder / "domains"
        self.domains.mkdir(parents=True)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def plan(self, spec=None, *options, status=0, alone=False):
        """Plan a spec, in which `@a` is the file of domain a. Returns what was said."""
        if spec is not None:
            for path in self.domains.iterdir():
                spec = spec.replace(f"@{path.stem}", str(path))
            options = self.write("spec.yaml", SMALL + spec), *options
        if any(self.domains.iterdir()) and not alone:
            options += "--existing", self.domains
        return self._run("plan", *options, "--host", self.host, status=status)

    def _run(self, *words, status=0):
        out = self.folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        said = self.vmplace(*words, "--out-dir", out, status=status).stderr
        for path in out.glob("*.xml"):
            shutil.copy(path, self.domains)
        return said

    def anew(self, name, *options, status=0):
        return self.plan(None, "--domain", self.file(name), *options, status=status)

    def audit(self, *options):
        words = "audit", self.domains, "--host", self.host, "--format", "json", *options
        result = self.vmplace(*words, status=AnyOf(0, 1))
        return json.loads(result.stdout)["findings"]

    def fix(self, *options):
        saved = self.folder / "fix.json"
        words = "audit", self.domains, "--host", self.host, "--fix", "-o", saved, *options
        self.vmplace(*words, status=AnyOf(0, 1))
        if saved.exists():
            self._run("plan", saved)
            saved.unlink()

    def file(self, name):
        return self.domains / f"{name}.xml"

    def texts(self):
        return {path.stem: path.read_text() for path in self.domains.iterdir()}

    def domain(self, name):
        return read_domain(parse_domain(self.file(name).read_bytes(), name), name)

    def cpus(self, name):
        return self.domain(name).placement.cpus

    def nodes(self, name):
        return EPYC.nodes_of(self.cpus(name))

    def sockets(self, name):
        return {core.socket for core in EPYC.cores_of(self.cpus(name))}

    def intrude(self, name, cpus):
        """Add someone else's domain, pinned to these CPUs."""
        pins = "".join(f"<vcpupin vcpu='{i}' cpuset='{cpu}'/>" for i, cpu in enumerate(cpus))
        self.file(name).write_text(
            f"<domain type='kvm'><name>{name}</name><memory unit='GiB'>8</memory>"
            f"<vcpu>{len(cpus)}</vcpu><cputune>{pins}<emulatorpin cpuset='0,64'/></cputune>"
            f"<numatune><memory mode='strict' nodeset='{min(EPYC.nodes_of(cpus))}'/></numatune>"
            "<os><type arch='x86_64'>hvm</type></os></domain>"
        )


class AnyOf(tuple):
    def __new__(cls, *values):
        return super().__new__(cls, values)

    def __eq__(self, other):
        return other in self
