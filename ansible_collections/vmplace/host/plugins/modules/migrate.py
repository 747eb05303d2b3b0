#!/usr/bin/python

DOCUMENTATION = r"""
module: migrate
short_description: Move a domain to another host, and place it anew there
version_added: 0.3.0
description:
  - Runs C(vmplace migrate). A running guest migrates live.
  - Nothing changes if the domain is on the destination already.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.moving
options:
  name:
    description: The domain.
    type: str
    required: true
  to:
    description: The destination, as a libvirt URI or as a host of O(fleet).
    type: str
    required: true
  fleet:
    description: A fleet file. With it, the domain is found on whichever host has it.
    type: path
  uri:
    description: Without O(fleet), the libvirt connection of the host that has the domain.
    type: str
"""

EXAMPLES = r"""
- name: Have db on kvm2
  vmplace.host.migrate:
    name: db
    to: kvm2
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

from ansible_collections.vmplace.host.plugins.module_utils.moving import run_module


def main():
    options = {
        "name": {"type": "str", "required": True},
        "to": {"type": "str", "required": True},
        "fleet": {"type": "path"},
        "uri": {"type": "str"},
    }
    run_module("migrate", "name", options)


if __name__ == "__main__":
    main()
