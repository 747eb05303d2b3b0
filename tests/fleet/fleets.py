"""Small fleets on paper, and the commands that take them."""

import json

from lxml import etree

NO_RESERVE = {"cores_per_node": 1, "memory_per_node": "1GiB", "memory_per_vm": "0MiB"}


def capabilities(nodes, threads=2):
    """A host with a socket for each (cores, GiB), and a core and a GiB more on each for itself."""
    cells, cpu = [], 0
    for node, (cores, gib) in enumerate(nodes):
        cpus = ""
        for core in range(cores + 1):
            ids = range(cpu, cpu := cpu + threads)
            where = f"socket_id='{node}' core_id='{core}' siblings='{ids[0]}-{ids[-1]}'"
            cpus += "".join(f"<cpu id='{i}' {where}/>" for i in ids)
        memory = f"<memory unit='GiB'>{gib + 1}</memory>"
        cells.append(f"<cell id='{node}'>{memory}<cpus>{cpus}</cpus></cell>")
    return (
        "<capabilities><host><cpu><arch>x86_64</arch></cpu>"
        f"<topology><cells>{''.join(cells)}</cells></topology></host></capabilities>"
    )


class Site:
    """A folder with a fleet file. Each host's domains are the XML files in a folder of its name."""

    def __init__(self, vmplace, folder, hosts, threads=2, **keys):
        """`keys` has more keys for some hosts' entries, by the host's name."""
        self.vmplace, self.folder, self.file = vmplace, folder, folder / "fleet.yaml"
        self.entries = []
        for name, nodes in hosts.items():
            (folder / name).mkdir()
            (folder / f"{name}.xml").write_text(capabilities(nodes, threads))
            entry = {"name": name, "host": f"{name}.xml", "existing": name}
            self.entries.append(entry | keys.get(name, {}))
        self.save()

    def save(self, **keys):
        self.file.write_text(json.dumps({"hosts": self.entries, **keys}))

    def run(self, command, *options, status=0, **spec):
        path = self.folder / "spec.yaml"
        path.write_text(json.dumps({"reserve": NO_RESERVE, **spec}))
        return self.vmplace(
            command, str(path), "--fleet", str(self.file), *map(str, options), status=status
        )

    def plan(self, **spec):
        """The host of each VM."""
        result = self.run("plan", "--format", "json", **spec)
        return {vm: h["name"] for h in json.loads(result.stdout)["hosts"] for vm in h["vms"]}

    def create(self, **spec):
        """Plan, and make the result the hosts' domains."""
        self.run("plan", "--out-dir", self.folder, **spec)
        return {path.stem: path.parent.name for path in self.folder.glob("*/*.xml")}

    def xml(self, name):
        (path,) = self.folder.glob(f"*/{name}.xml")
        return etree.parse(path).getroot()


def vm(name, vcpus=4, gib=4, **keys):
    return {"name": name, "vcpus": vcpus, "memory": f"{gib}GiB", **keys}
