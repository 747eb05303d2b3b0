#!/usr/bin/python

DOCUMENTATION = r"""
module: enforce
short_description: Install the units that keep a host as its domains were planned
version_added: 0.3.0
description:
  - Runs C(vmplace enforce --install), or C(vmplace enforce --remove).
  - The units fence the cores of dedicated guests, and make the huge page pools at every boot.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.command
options:
  state:
    description: Whether the host has the units. V(absent) also lifts the fences.
    type: str
    choices: [present, absent]
    default: present
attributes:
  check_mode:
    description: Runs C(vmplace enforce --check).
    support: full
  diff_mode:
    description: The changes are in RV(changes).
    support: none
"""

EXAMPLES = r"""
- name: Keep the host as planned
  vmplace.host.enforce:
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode what would be.
  returned: success
  type: list
  elements: str
fences:
  description: The C(domain), C(cpus) and C(kind) of each fence.
  returned: success
  type: list
  elements: dict
installed:
  description: Whether the host has the units.
  returned: success
  type: bool
notices:
  description: Conflicts, and what this host does not allow.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import COMMAND_OPTIONS, Command


def main():
    state = {"type": "str", "choices": ["present", "absent"], "default": "present"}
    module = AnsibleModule({**COMMAND_OPTIONS, "state": state}, supports_check_mode=True)
    command = Command(module, "enforce")
    command.words.append("--install" if module.params["state"] == "present" else "--remove")
    if module.check_mode:
        command.words.append("--check")
    result = command.run()
    module.exit_json(changed=bool(result["changes"]), **result)


if __name__ == "__main__":
    main()
