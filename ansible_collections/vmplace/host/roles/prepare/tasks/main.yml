---
# First, because host-config then leaves out what the units do.
- name: Install the units of vmplace enforce
  vmplace.host.enforce:
  when: prepare_enforce | bool

- name: Install the host's configuration
  vmplace.host.config:
    spec: "{{ prepare_spec | default(omit) }}"
    spec_content: "{{ prepare_spec_content | default(omit) }}"
    policy: "{{ prepare_policy | default(omit) }}"
    policy_content: "{{ prepare_policy_content | default(omit) }}"
    profiles: "{{ prepare_profiles | default(omit) }}"
    parts: "{{ prepare_parts | default(omit) }}"
    replace_tuning: "{{ prepare_replace_tuning | default(omit) }}"
  register: prepare_config

- name: Reboot
  ansible.builtin.reboot:
    msg: Rebooting for vmplace's host configuration
    reboot_timeout: "{{ prepare_reboot_timeout }}"
    # sshd may answer before the pools are made, and before udev has loaded KVM.
    test_command: systemctl is-system-running --wait | grep -qx -e running -e degraded && udevadm settle
  when: prepare_config.reboot_required and prepare_reboot | bool

- name: Note whether a reboot is still due
  ansible.builtin.set_fact:
    prepare_reboot_required: "{{ prepare_config.reboot_required and not prepare_reboot | bool }}"

- name: Report that a reboot is due
  ansible.builtin.debug:
    msg: A reboot is due. Make it yourself, or run again with prepare_reboot=true.
  when: prepare_reboot_required | bool
