#!/usr/bin/python

DOCUMENTATION = r"""
module: config
short_description: Install the files that prepare a host for a spec
version_added: 0.2.0
description:
  - Installs parts of C(vmplace host-config) with their own commands, and says if a reboot is due.
  - It removes what it installed earlier and is no longer wanted, and never replaces or deletes a
    file that is not from vmplace.
  - It keeps the commands for removal in C(/var/lib/vmplace/host-config).
author: The vmplace project
extends_documentation_fragment:
  - vmplace.host.command
  - vmplace.host.command.spec
  - vmplace.host.command.policy
options:
  parts:
    description:
      - The parts to install. One that the plan has no use for is left out.
      - V(boot) sets the boot arguments, with C(update-grub) or else C(grubby).
      - V(tuned) takes the place of V(boot), V(settings) and V(confine).
      - V(dom0) and V(cpupools) are for Xen.
    type: list
    elements: str
    choices: [boot, pools, settings, confine, tuned, dom0, cpupools]
    default: [boot, pools, settings, confine, dom0, cpupools]
  replace_tuning:
    description:
      - Drop the huge pages and CPU isolation that the host has, even if other programs use them.
      - By default they are kept, and the plan's are added to them.
    type: bool
    default: false
    version_added: 0.3.0
  state:
    description: V(absent) removes every part that this module installed, and needs no spec.
    type: str
    choices: [present, absent]
    default: present
attributes:
  check_mode:
    description: Reports what would change, and whether a reboot would then be due.
    support: full
  diff_mode:
    description: Shows each file before and after, and the commands.
    support: full
seealso:
  - module: vmplace.host.apply
"""

EXAMPLES = r"""
- name: Prepare a host that runs TuneD
  vmplace.host.config:
    spec: /etc/vmplace/spec.yaml
    parts: [pools, tuned]
  register: config

- name: Take it all away again
  vmplace.host.config:
    state: absent
"""

RETURN = r"""
reboot_required:
  description: Whether this run or an earlier one changed something since the host last booted.
  returned: success
  type: bool
installed:
  description: The parts that this run installed or brought up to date.
  returned: success
  type: list
  elements: str
  sample: [grub, pools]
removed:
  description: The parts that this run removed.
  returned: success
  type: list
  elements: str
boot:
  description: The plan's boot C(arguments), and whether they are C(in_effect) now.
  returned: when O(state=present)
  type: dict
notices:
  description: What else there is to know.
  returned: when O(state=present)
  type: list
  elements: str
notice_codes:
  description: The C(code) and C(subjects) of each notice, in the order of RV(notices).
  returned: when O(state=present)
  type: list
  elements: dict
hint:
  description: What to do about the failure.
  returned: failure
  type: str
"""

import shutil

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import (
    COMMAND_OPTIONS,
    POLICY_OPTIONS,
    SPEC_OPTIONS,
    SPEC_RULES,
    Command,
)
from ansible_collections.vmplace.host.plugins.module_utils.installation import Installation

PARTS = ["boot", "pools", "settings", "confine", "tuned", "dom0", "cpupools"]
DEFAULT_PARTS = ["boot", "pools", "settings", "confine", "dom0", "cpupools"]
EXCLUDES = {"tuned": ("boot", "settings", "confine")}
BOOT_PROGRAMS = {"grub": "update-grub", "grubby": "grubby"}  # by the name of their part


def chosen_parts(module, offered):
    """Those of host-config's parts that the task asks for."""
    names = set(module.params["parts"])
    for name in names.intersection(EXCLUDES):
        if clash := ", ".join(sorted(names.intersection(EXCLUDES[name]))):
            module.fail_json(msg=f"{name} takes the place of {clash}", hint="list one or the other")
    loaders = [part["name"] for part in offered if part["name"] in BOOT_PROGRAMS]
    if "boot" in names and loaders:
        usable = [name for name in loaders if shutil.which(BOOT_PROGRAMS[name])]
        if not usable:
            module.fail_json(
                msg="this host has no " + " or ".join(BOOT_PROGRAMS[name] for name in loaders),
                hint="run as root; or leave boot out of `parts`, and set the arguments by hand",
            )
        names.add(usable[0])
    return [part for part in offered if part["name"] in names]


def diff_of(host, files, commands):
    """The files that change and the commands that run, in Ansible's form for a diff."""
    diff = [
        {
            "before_header": f"/{path}",
            "after_header": f"/{path}",
            "before": host.read(path) or "",
            "after": text or "",
        }
        for path, text in files.items()
    ]
    return diff + [{"prepared": f"$ {line}"} for line in commands]


def converge(module, config):
    """Bring the host to the chosen parts of `config`, and return the task's result."""
    host, texts = Installation(module), config["files"]
    parts = chosen_parts(module, config["parts"])
    names = {part["name"] for part in parts}
    dropped = [name for name in host.parts if name not in names]
    stale, files, commands, reboot = [], {}, [], bool(dropped)
    for old in (host.parts[name] for name in dropped):
        files.update(
            (path, None) for path in old["files"] if path not in old.get("left_to_host", ())
        )
        commands += old["remove"]
    unbooted = config["boot"]["in_effect"] is False and not names.isdisjoint(
        [*BOOT_PROGRAMS, "tuned"]
    )
    for part in parts:
        differences = host.differences(part, texts)
        differs = bool(differences) or host.has_disabled_unit(part)
        if differs or not host.has_run(part):
            stale.append(part)
            files.update(differences)
            commands += part["install"]
            # A part that was installed by hand and has been booted with needs no reboot.
            reboot = reboot or differs or unbooted

    result = {
        "changed": bool(stale or dropped),
        "installed": [part["name"] for part in stale],
        "removed": dropped,
        "reboot_required": reboot or host.reboot_required,
    }
    if module._diff:
        result["diff"] = diff_of(host, files, commands)
    if unbooted and not result["reboot_required"]:  # another reboot would not help
        module.warn(
            f"the host has booted without {' '.join(config['boot']['arguments'])}, or with "
            "arguments that conflict; check /proc/cmdline and the boot loader's entry"
        )
    if result["changed"] and not module.check_mode:
        host.replace(dropped, stale, texts, reboot)
    return result


def main():
    module = AnsibleModule(
        {
            **COMMAND_OPTIONS,
            **SPEC_OPTIONS,
            **POLICY_OPTIONS,
            "parts": {
                "type": "list",
                "elements": "str",
                "choices": PARTS,
                "default": DEFAULT_PARTS,
            },
            "replace_tuning": {"type": "bool", "default": False},
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
        },
        required_if=[("state", "present", ("spec", "spec_content"), True)],
        mutually_exclusive=SPEC_RULES["mutually_exclusive"],
        supports_check_mode=True,
    )
    config, about = {"parts": [], "files": {}, "boot": {"in_effect": None}}, {}
    if module.params["state"] == "present":
        command = Command(module, "host-config")
        command.spec()
        command.switches("replace_tuning")
        config = command.run()
        about = {key: config[key] for key in ("boot", "notices", "notice_codes") if key in config}
    try:
        result = converge(module, config)
    except OSError as error:
        module.fail_json(msg=str(error), hint="run as root, and check the host's free space")
    module.exit_json(**result, **about)


if __name__ == "__main__":
    main()
