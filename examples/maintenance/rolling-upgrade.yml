---
# README.md describes the variables fleet, maintenance, spec and migrate_uri.
- name: Upgrade one host after another, with no guest on it
  hosts: hypervisors
  serial: 1
  any_errors_fatal: true
  gather_facts: false
  vars:
    fleet_file: "{{ fleet | default(playbook_dir ~ '/fleet.yaml') }}"
  module_defaults:
    vmplace.host.drain: &moving
      host: "{{ inventory_hostname }}"
      fleet: "{{ fleet_file }}"
      allocate_hugepages: true
      auto_converge: true
      migrate_uri: "{{ migrate_uri | default(omit) }}"
    vmplace.host.undrain: *moving
  tasks:
    - name: Move the guests away
      vmplace.host.drain:
      delegate_to: localhost

    - name: Check the fleet without this host
      ansible.builtin.import_tasks: check-spec.yml

    - name: Do the maintenance
      ansible.builtin.include_tasks: "{{ maintenance | default('upgrade.yml') }}"

    - name: Bring the guests back
      vmplace.host.undrain:
      delegate_to: localhost

    - name: Check the fleet with this host
      ansible.builtin.import_tasks: check-spec.yml
