#!/usr/bin/python

DOCUMENTATION = r"""
module: audit
short_description: Check a host's domains for mistakes in their placement
version_added: 0.2.0
description:
  - Runs C(vmplace audit). C(vmplace audit --explain RULE) explains a finding.
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.command
  - vmplace.host.command.policy
options:
  domains:
    description: The domains to report on, as names or as files on the host. By default, all.
    type: list
    elements: str
    default: []
  waivers:
    description: A file on the managed host that lists accepted findings, with reasons.
    type: path
  waivers_content:
    description: The text of such a file, in place of O(waivers).
    type: str
  fail_on:
    description: The least severity of a finding that fails the task.
    type: str
    choices: [error, warning, info, never]
    default: warning
attributes:
  check_mode:
    description: Changes nothing in any mode.
    support: full
  diff_mode:
    description: Has no changes to show.
    support: none
"""

EXAMPLES = r"""
- name: Fail on any error or warning that is not waived
  vmplace.host.audit:
    waivers_content: "{{ lookup('ansible.builtin.file', 'waivers.yaml') }}"

- name: Only gather the findings about one domain
  vmplace.host.audit:
    domains: [db]
    fail_on: never
  register: report
"""

RETURN = r"""
summary:
  description: The number of findings of each severity.
  returned: when the audit ran
  type: dict
  sample: {error: 0, warning: 1, info: 2}
findings:
  description: Each finding, with its C(rule), C(severity), C(domains) and C(message).
  returned: when the audit ran
  type: list
  elements: dict
waived:
  description: The findings that a waiver accepts.
  returned: when the audit ran
  type: list
  elements: dict
skipped_rules:
  description: The rules that could not run, with the reason.
  returned: when the audit ran
  type: list
  elements: dict
partly_skipped_rules:
  description: The rules that could not run for some domains.
  returned: when the audit ran
  type: list
  elements: dict
hint:
  description: What to do about the failure.
  returned: failure
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import (
    COMMAND_OPTIONS,
    POLICY_OPTIONS,
    Command,
)

FAILING = {
    "error": ["error"],
    "warning": ["error", "warning"],
    "info": ["error", "warning", "info"],
    "never": [],
}


def main():
    module = AnsibleModule(
        {
            **COMMAND_OPTIONS,
            **POLICY_OPTIONS,
            "domains": {"type": "list", "elements": "str", "default": []},
            "waivers": {"type": "path"},
            "waivers_content": {"type": "str"},
            "fail_on": {"type": "str", "choices": list(FAILING), "default": "warning"},
        },
        mutually_exclusive=[("policy", "policy_content"), ("waivers", "waivers_content")],
        supports_check_mode=True,
    )
    command = Command(module, "audit")
    command.file("policy")
    command.file("waivers")
    command.words += ["--", *module.params["domains"]]
    report = command.run()

    result = {key: report[key] for key in ("summary", "findings", "waived")}
    # To Ansible, `skipped` would mean that the task was.
    result.update(skipped_rules=report["skipped"], partly_skipped_rules=report["partly_skipped"])
    faults = [f for f in report["findings"] if f["severity"] in FAILING[module.params["fail_on"]]]
    if faults:
        module.fail_json(
            msg="the audit found " + ", ".join(dict.fromkeys(f["rule"] for f in faults)),
            hint="see `findings`; on the host, `vmplace audit --fix` plans a remedy",
            **result,
        )
    module.exit_json(changed=False, **result)


if __name__ == "__main__":
    main()
