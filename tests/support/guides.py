"""The blocks of code in the manual, and each guide of docs/guides as a script."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

GUIDES = Path(__file__).parents[2] / "docs/guides"

# As a user would, it answers yes, and goes on after an audit with findings.
_USER = """
vmplace() {
  case $1 in
    apply | drain | undrain) command vmplace "$@" --yes ;;
    audit) command vmplace "$@" || test $? = 1 ;;
    *) command vmplace "$@" ;;
  esac
}
"""

# A daemon that does not run as root must be able to write to the copies of the template.
_TEMPLATE = """
cp() {{ command cp --preserve=mode "$@"; }}
images=$(mktemp -d -p {folder})
chmod 755 $images
qemu-img create -qf qcow2 $images/template.qcow2 1M
chmod 666 $images/template.qcow2
"""


class Block(NamedTuple):
    """A block of code. `file` is the last name of a YAML file that the text before it gave."""

    language: str
    text: str
    file: str | None


def blocks(page):
    text = page.read_text()
    for block in re.finditer(r"^ *```(\w*)\n(.*?)^ *```", text, re.M | re.S):
        files = re.findall(r"`([\w-]+\.yaml)`", text[: block.start()])
        yield Block(block[1], textwrap.dedent(block[2]), files[-1] if files else None)


def guide_script(name, folder="/tmp"):
    """Bash that saves each YAML block of a guide under its name, and runs the guide's commands.

    The hosts of the tests are small and have no network, so the VMs get little memory and no
    interface. Their disks go into a new folder in `folder`, beside the template that they copy.
    """
    script = ""
    for block in blocks(GUIDES / f"{name}.md"):
        if block.language == "yaml":
            escaped = block.text.replace("$", r"\$")
            script += f"cat >{block.file} <<END\n{escaped}END\n"
        else:
            script += block.text
    script = re.sub(r"\d+GiB", "64MiB", script)
    script = re.sub(r",?\s+network: default", "", script)
    script = re.sub("/var/lib/libvirt/images|/srv/vms", "$images", script)
    return _USER + _TEMPLATE.format(folder=folder) + script
