---
requires_ansible: ">=2.17.0"
action_groups:
  vmplace: [apply, audit, config, drain, enforce, migrate, probe_facts, undrain]
