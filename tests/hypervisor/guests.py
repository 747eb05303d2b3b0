"""Domains and specs that fit on any machine with two cores."""

import subprocess

from tests.support.embed import small_domain

PASSWORD = "s3cr3tpw"
NEW = ("--vms", "1", "--vcpus", "1", "--memory", "32MiB", "--hugepages", "none")

# One domain that exists, and one that is new.
SPEC = """
vms:
  - {domain: db}
  - {name: web, vcpus: 1, memory: 32MiB, hugepages: none}
"""

THREE = """
vms:
  - {name: web, count: 3, vcpus: 1, memory: 32MiB, cpus: shared, disk: $name.qcow2}
"""


def database(name="db", extra="", devices=""):
    """A domain with what other tools have lost: a password, and another program's metadata."""
    return small_domain(
        name,
        f"<iothreads>1</iothreads>{extra}"
        + (
            ""
            if "<metadata>" in extra
            else "<metadata><o:owner xmlns:o='urn:o'>a</o:owner></metadata>"
        ),
        f"<graphics type='vnc' passwd='{PASSWORD}'><listen type='none'/></graphics>{devices}",
    )


def images(folder, *names):
    """Make an empty qcow2 image for each name."""
    for name in names:
        command = ["qemu-img", "create", "-q", "-f", "qcow2", folder / f"{name}.qcow2", "1M"]
        subprocess.run(command, check=True)


def stored(connection, name):
    """A domain's stored definition, with its secrets."""
    return connection.raw.lookupByName(name).XMLDesc(3)


def edit(connection, name, old="</uuid>", new="</uuid><description>edited</description>"):
    """Change a definition as an operator would. Returns the new one."""
    xml = stored(connection, name)
    assert old in xml
    connection.raw.defineXML(xml.replace(old, new))
    return stored(connection, name)
