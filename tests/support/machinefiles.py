"""A folder with the files of a running KVM host: /sys, /proc, cgroups and libvirt's own.

They are plain files, so this shows what `enforce` writes. tests/lab and tests/wholehost show what
a kernel makes of it.
"""

import shutil

from tests.host.dumps import CPU, NODE, sysfs_files, write_folder
from vmplace.host.cgroups import ROOT, RUNNING
from vmplace.idset import format_ids, ids_of_mask, kernel_mask, parse_ids
from vmplace.units import GIB, MIB

SLICES = ("init.scope", "system.slice", "user.slice")
_PLACED = "<metadata><v:placement xmlns:v='urn:vmplace:domain' version='1' {}/></metadata>"


def placed(policy="dedicated", **attributes):
    """The metadata of a domain that vmplace has placed."""
    return _PLACED.format(
        " ".join(f"{k}='{v}'" for k, v in {"policy": policy, **attributes}.items())
    )


class MachineFiles:
    """The files of `host` under `root`. Without `partitions`, its kernel is older than 6.7."""

    def __init__(self, root, host, partitions=True):
        self.root, self.host, self.partitions = root, host, partitions
        self._pids = iter(range(2**23, 2**24))  # past the kernel's limit, so none is a real one
        self.scopes = {}
        pools = [(node, size) for node in host.node for size in (2 * MIB, GIB)]
        self.write(
            sysfs_files(host)
            | {f"{self._pool(*p)}/{kind}_hugepages": 0 for p in pools for kind in ("nr", "free")}
            | {
                f"{CPU}/nohz_full": "(null)",
                "proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0\n"
                "hugetlbfs /dev/hugepages hugetlbfs rw,pagesize=2M 0 0",
                "proc/irq/default_smp_affinity": kernel_mask(host.cpus),
                "sys/devices/virtual/workqueue/cpumask": kernel_mask(host.cpus),
                f"{ROOT}/cgroup.controllers": "cpuset cpu",
                "etc/systemd/system/default.target": "",
            }
        )
        for folder in ("dev", "etc/libvirt/qemu/autostart", "run/systemd/system", "run/vmplace"):
            (root / folder).mkdir(parents=True)
        for name in (*SLICES, "machine.slice"):
            self.cgroup(name)

    def write(self, files):
        write_folder(self.root, files)

    def read(self, path):
        return (self.root / path).read_text().strip()

    def cgroup(self, name, cpus=""):
        files = {"cpuset.cpus": cpus, "cgroup.events": "populated 1", "cgroup.threads": ""}
        files |= {"cpuset.cpus.exclusive": ""} if self.partitions else {}
        self.write({f"{ROOT}/{name}/{file}": text for file, text in files.items()})
        effective = self.root / ROOT / name / "cpuset.cpus.effective"
        if not effective.is_symlink():
            effective.symlink_to("cpuset.cpus")

    def cpus(self, cgroup):
        """What a cgroup's `cpuset.cpus` has. A guest's is named like `db/vcpu0`."""
        guest, _, group = cgroup.partition("/")
        folder = f"{self.scopes[guest]}/libvirt/{group}" if guest in self.scopes else cgroup
        return self.read(f"{ROOT}/{folder}/cpuset.cpus")

    def define(self, xml, name, autostart=False):
        self.write({f"etc/libvirt/qemu/{name}.xml": xml})
        if autostart:
            self.write({f"etc/libvirt/qemu/autostart/{name}.xml": ""})

    def start(self, xml, name, pins):
        """Start a guest, or repin it. `pins` has the CPUs of each group of its threads."""
        pid = next(self._pids)
        scope = self.scopes.setdefault(name, f"machine.slice/machine-qemu\\x2d{pid}.scope")
        for group in (scope, f"{scope}/libvirt"):
            self.cgroup(group)
        for group, pin in pins.items():
            self.cgroup(f"{scope}/libvirt/{group}", format_ids(pin))
        self.write(
            {
                f"{RUNNING}/{name}.xml": f"<domstatus state='running'>{xml}</domstatus>",
                f"{RUNNING}/{name}.pid": pid,
                f"proc/{pid}/cgroup": f"0::/{scope}/libvirt/emulator",
            }
        )

    def stop(self, name):
        shutil.rmtree(self.root / ROOT / self.scopes.pop(name))
        for ending in ("xml", "pid"):
            (self.root / RUNNING / f"{name}.{ending}").unlink()

    def interrupt(self, number, cpus, node=-1, handler="eth0"):
        folder = f"proc/irq/{number}"
        mask = kernel_mask(parse_ids(cpus))
        self.write({f"{folder}/smp_affinity": mask, f"{folder}/node": node})
        (self.root / folder / handler).mkdir(exist_ok=True)

    def affinity(self, number):
        mask = self.read(f"proc/irq/{number}/smp_affinity")
        return format_ids(ids_of_mask(int(mask.replace(",", ""), 16)))

    def pages(self, node, page_kib, count=None):
        """The size of a pool, which is set first if `count` is given."""
        if count is not None:
            self.write({f"{self._pool(node, page_kib)}/nr_hugepages": count})
        return int(self.read(f"{self._pool(node, page_kib)}/nr_hugepages"))

    def everything(self):
        """Each path with its content, less the empty file that runs lock."""
        paths = (path for path in self.root.rglob("*") if path.name != "enforce.lock")
        return {path: path.is_file() and path.read_text() for path in paths}

    def _pool(self, node, page_kib):
        return f"{NODE}/node{node}/hugepages/hugepages-{page_kib}kB"
