"""The rolling upgrade of examples/maintenance, run by a real ansible-playbook."""

import json
import os
import re
import sys

from tests.support.emulation import CHECKOUT
from tests.support.playbooks import BIN, Controller

PLAYBOOK = CHECKOUT / "examples/maintenance/rolling-upgrade.yml"

# In place of an upgrade, libvirt is asked whether the host is really empty.
_LIST = {
    "name": "List the domains",
    "ansible.builtin.command": {"argv": ["virsh", "-qc", "{{ uri }}", "list", "--all"]},
    "register": "listed",
    "failed_when": "listed.rc or listed.stdout.strip() != ''",
}


def roll(folder, uris, **variables):
    """Run the playbook on the hosts with these names and URIs.

    Returns the results of each host's drain and undrain. The spec was checked after each of them.
    """
    (folder / "controller").mkdir(exist_ok=True)
    controller = Controller(folder / "controller")
    controller.settings["PATH"] = f"{BIN}:{os.environ['PATH']}"
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    hosts = {name: {"uri": uri} | local for name, uri in uris.items()}
    inventory, tasks = folder / "inventory.json", folder / "maintenance.json"
    inventory.write_text(json.dumps({"hypervisors": {"hosts": hosts}}))
    tasks.write_text(json.dumps([_LIST]))
    extra = json.dumps({"maintenance": tasks} | variables, default=str)
    output = controller.run("ansible-playbook", "-v", "-i", inventory, "-e", extra, PLAYBOOK)
    steps = {name: [] for name in uris}
    checks = 0
    for name, text in re.findall(r"^(?:ok|changed): \[(\S+?)(?: -> \S+)?\] => (.*)", output, re.M):
        result = json.loads(text)
        steps[name] += [result] * ("moves" in result)
        checks += "--check" in result.get("cmd", ())
    assert checks == 2 * len(uris), output
    return steps
