#!/usr/bin/python

DOCUMENTATION = r"""
module: undrain
short_description: Bring back a drained host's domains, and let it take VMs again
version_added: 0.3.0
description:
  - Runs C(vmplace undrain). Each domain gets its old cores where those are free.
  - Nothing changes if the host is not drained.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.moving
  - vmplace.host.moving.host
options:
  leave_guests:
    description: Only let the host take VMs again.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Fill this host again
  vmplace.host.undrain:
    host: "{{ inventory_hostname }}"
    fleet: fleet.yaml
  delegate_to: localhost
"""

RETURN = r"""
moves:
  description: The C(vm), C(from) and C(to) of each domain that moved, or in check mode would.
  returned: when vmplace ran
  type: list
  elements: dict
made_way:
  description: The C(vm) and C(host) of each VM that was repinned to make room.
  returned: when vmplace ran
  type: list
  elements: dict
staying:
  description: The C(vm), C(reason) and C(hint) of each domain that does not move.
  returned: when vmplace ran
  type: list
  elements: dict
notices:
  description: What else there is to know, such as a preferred rule that is bent.
  returned: success
  type: list
  elements: str
notice_codes:
  description: The C(code) and C(subjects) of each notice, in the order of RV(notices).
  returned: success
  type: list
  elements: dict
hint:
  description: What to do about the failure.
  returned: failure
  type: str
code:
  description: The kind of failure, such as V(does-not-fit).
  returned: when vmplace fails
  type: str
"""

from ansible_collections.vmplace.host.plugins.module_utils.moving import (
    HOST_OF_FLEET,
    SWITCH,
    run_module,
)


def main():
    run_module("undrain", "host", {**HOST_OF_FLEET, "leave_guests": SWITCH})


if __name__ == "__main__":
    main()
