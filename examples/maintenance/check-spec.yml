---
- name: Check that the fleet is as its spec says
  ansible.builtin.command:
    argv: [vmplace, apply, "{{ spec }}", --fleet, "{{ fleet_file }}", --check]
  delegate_to: localhost
  changed_when: false
  check_mode: false
  when: spec is defined
