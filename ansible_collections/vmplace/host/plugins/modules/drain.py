#!/usr/bin/python

DOCUMENTATION = r"""
module: drain
short_description: Move all domains of a host to the other hosts of its fleet
version_added: 0.3.0
description:
  - Runs C(vmplace drain), and fails unless the host ends empty.
  - The host then takes no VMs until M(vmplace.host.undrain).
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.moving
  - vmplace.host.moving.host
"""

EXAMPLES = r"""
- name: Empty this host
  vmplace.host.drain:
    host: "{{ inventory_hostname }}"
    fleet: fleet.yaml
    auto_converge: true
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

from ansible_collections.vmplace.host.plugins.module_utils.moving import HOST_OF_FLEET, run_module


def main():
    run_module("drain", "host", HOST_OF_FLEET)


if __name__ == "__main__":
    main()
