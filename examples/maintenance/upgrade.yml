---
# What is done to each host while it is empty.
- name: Upgrade the packages
  ansible.builtin.apt:
    update_cache: true
    upgrade: safe
  register: packages

- name: Reboot into the new kernel and QEMU
  ansible.builtin.reboot:
  when: packages.changed # noqa: no-handler (a handler would run after the guests are back)
