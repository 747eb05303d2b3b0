"""A guide of docs/guides as a script, with its VMs made small enough for an emulated host."""

import re
import textwrap
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs/guides"

# As a user would, it answers yes, and goes on after an audit with findings.
_USER = """
vmplace() {
  case $1 in
    apply) command vmplace "$@" --yes ;;
    audit) command vmplace "$@" || test $? = 1 ;;
    *) command vmplace "$@" ;;
  esac
}
"""


def guide_script(name):
    """Bash that saves each YAML block under the last name that the text gave, and runs the rest."""
    text = re.sub(r"\d+GiB", "64MiB", (GUIDES / f"{name}.md").read_text())
    script = _USER
    for block in re.finditer(r"^ *```(sh|yaml)\n(.*?)^ *```", text, re.M | re.S):
        body = textwrap.dedent(block[2])
        if block[1] == "yaml":
            file = re.findall(r"`(\w+\.yaml)`", text[: block.start()])[-1]
            body = f"cat >{file} <<'END'\n{body}END\n"
        script += body
    return script
