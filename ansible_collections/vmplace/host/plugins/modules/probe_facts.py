#!/usr/bin/python

DOCUMENTATION = r"""
module: probe_facts
short_description: Gather a host's nodes, cores, memory and devices
version_added: 0.2.0
description:
  - Runs C(vmplace probe), and sets the fact C(vmplace) to the host's snapshot.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.command
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Has no changes to show.
    support: none
"""

EXAMPLES = r"""
- name: Gather the topology
  vmplace.host.probe_facts:

- name: Require two nodes
  ansible.builtin.assert:
    that: ansible_facts.vmplace.summary.nodes >= 2
"""

RETURN = r"""
ansible_facts:
  description: The facts that were gathered.
  returned: success
  type: dict
  contains:
    vmplace:
      description: The snapshot, with the keys of C(vmplace probe --format json).
      type: dict
      contains:
        summary:
          description: How many of each part the host has.
          type: dict
          sample: {cpus: 128, cores: 64, sockets: 2, nodes: 8, l3: 16}
        nodes:
          description: Each NUMA node, with its memory, huge page pools and distances.
          type: list
          elements: dict
        cores:
          description: Each core, with its CPUs, socket, node and L3 group.
          type: list
          elements: dict
        devices:
          description: PCI devices, each with its address and node.
          type: list
          elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import COMMAND_OPTIONS, Command


def main():
    module = AnsibleModule(COMMAND_OPTIONS, supports_check_mode=True)
    module.exit_json(changed=False, ansible_facts={"vmplace": Command(module, "probe").run()})


if __name__ == "__main__":
    main()
