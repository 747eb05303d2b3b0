---
hypervisors:
  hosts:
    kvm1:
    staging:
  vars:
    ansible_user: root
    spec_file: "{{ inventory_dir }}/specs/{{ inventory_hostname }}.yaml"
    policy_file: "{{ inventory_dir }}/policy.yaml"
