#!/usr/bin/python

DOCUMENTATION = r"""
module: apply
short_description: Make a host's VMs what a spec says
version_added: 0.2.0
description:
  - Runs C(vmplace apply), which makes every change or none, and never restarts a guest.
  - C(vmplace rollback) on the host undoes it.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.command
  - vmplace.host.command.spec
  - vmplace.host.command.policy
options:
  live:
    description: Also repin running guests, which mends a pin that was set by hand.
    type: bool
    default: false
  start:
    description: Start the guests that are new, or that vmplace created and that are off.
    type: bool
    default: false
  allocate_hugepages:
    description: Grow pools of huge pages that are too small, until the next boot.
    type: bool
    default: false
  prune:
    description:
      - Undefine the VMs that a spec with the same C(id) made, and that it no longer lists.
      - Running and adopted VMs stay, and so do all disks. A spec that would clear the host fails.
    type: bool
    default: false
  move_others:
    description: If the VMs do not fit, move as few other domains as will make room.
    type: bool
    default: false
  ignore_stopped:
    description: Use what stopped domains are pinned or bound to, for guests that run in turn.
    type: bool
    default: false
attributes:
  check_mode:
    description: Runs C(vmplace apply --check), which changes nothing.
    support: full
  diff_mode:
    description: Shows each definition, pin and pool before and after, with secrets hidden.
    support: full
"""

EXAMPLES = r"""
- name: Place and start this host's VMs
  vmplace.host.apply:
    spec_content: "{{ lookup('ansible.builtin.file', 'specs/' ~ inventory_hostname ~ '.yaml') }}"
    live: true
    start: true

- name: Fail if the host has drifted from its own copy of the spec
  vmplace.host.apply:
    spec: /etc/vmplace/spec.yaml
  check_mode: true
  register: result
  failed_when: result is failed or result.drift
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode, what would be.
  returned: success
  type: list
  elements: dict
  contains:
    kind:
      description: Such as V(define), V(redefine), V(repin), V(start), V(prune) or V(pool).
      type: str
    name:
      description: The domain or the pool.
      type: str
    description:
      description: The change, in words.
      type: str
      sample: "vCPU 0: 3 -> 2"
    when:
      description: When it takes effect, which is V(live), V(next VM start) or V(next host boot).
      type: str
    made:
      description: Whether this run made it.
      type: bool
pending:
  description: What is left for a guest's restart, a reboot or O(live), in the form of RV(changes).
  returned: success
  type: list
  elements: dict
drift:
  description: In check mode, whether there is something to change, as it is or with O(live).
  returned: success
  type: bool
unmade:
  description: What was asked for and is not done, with the reason. Each is also a warning.
  returned: success
  type: list
  elements: str
unmade_codes:
  description: The C(code) and C(subjects) of each item of RV(unmade), in the same order.
  returned: success
  type: list
  elements: dict
notices:
  description: What else there is to know.
  returned: success
  type: list
  elements: str
notice_codes:
  description: The C(code) and C(subjects) of each notice, in the order of RV(notices).
  returned: success
  type: list
  elements: dict
journal:
  description: The number for C(vmplace rollback), or V(null) if nothing was changed.
  returned: success
  type: int
hint:
  description: What to do about the failure.
  returned: failure
  type: str
code:
  description: The kind of failure, such as V(does-not-fit). Unlike the message, it never changes.
  returned: when vmplace fails
  type: str
subjects:
  description: The names of the VMs that the failure concerns.
  returned: when vmplace fails
  type: list
  elements: str
rc:
  description: The exit status, which is 2 for bad input, 3 if the VMs do not fit, and else 4.
  returned: when vmplace fails
  type: int
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import (
    COMMAND_OPTIONS,
    POLICY_OPTIONS,
    SPEC_OPTIONS,
    SPEC_RULES,
    Command,
)

SWITCHES = ("live", "start", "allocate_hugepages", "prune", "move_others", "ignore_stopped")


def diff_of(change):
    """A change in Ansible's form for a diff."""
    header = f"{change['name']} ({change['kind']}, {change['when']})"
    if change["before"] == change["after"]:  # it has no text, or differs only in a secret
        return {"prepared": f"{header}: {change['description']}"}
    diff = {"before_header": header, "after_header": header}
    for side in ("before", "after"):
        diff[side] = change[side].rstrip("\n") + "\n" if change[side] else ""
    return diff


def main():
    switches = {name: {"type": "bool", "default": False} for name in SWITCHES}
    options = {**COMMAND_OPTIONS, **SPEC_OPTIONS, **POLICY_OPTIONS, **switches}
    module = AnsibleModule(options, supports_check_mode=True, **SPEC_RULES)
    command = Command(module, "apply")
    command.spec()
    command.switches(*SWITCHES)
    command.words.append("--check" if module.check_mode else "--yes")
    result = command.run()

    del result["error"]
    if module._diff:
        result["diff"] = [diff_of(change) for change in result["changes"]]
    for change in result["changes"] + result["pending"]:
        del change["before"], change["after"]  # whole definitions belong in the diff alone
    for text in result["unmade"]:
        module.warn(text)
    module.exit_json(**result)


if __name__ == "__main__":
    main()
