---
requires_ansible: ">=2.17.0"
action_groups:
  vmplace: [apply, audit, config, enforce, probe_facts]
