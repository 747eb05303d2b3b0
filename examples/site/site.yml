---
# ansible-playbook site.yml --check --diff              what differs from git
# ansible-playbook site.yml                             mend it
# ansible-playbook site.yml -e prepare_reboot=true      also reboot the hosts that need it
- name: Make each host what its spec says
  hosts: hypervisors
  serial: 1
  gather_facts: false
  vars:
    spec: "{{ lookup('ansible.builtin.file', spec_file) }}"
    policy: "{{ lookup('ansible.builtin.file', policy_file) }}"
  roles:
    - role: vmplace.host.prepare
      prepare_spec_content: "{{ spec }}"
      prepare_policy_content: "{{ policy }}"
  tasks:
    - name: Place and start the VMs
      vmplace.host.apply:
        spec_content: "{{ spec }}"
        policy_content: "{{ policy }}"
        allocate_hugepages: true
        live: true
        prune: true
        start: true

    - name: Audit the result
      vmplace.host.audit:
        policy_content: "{{ policy }}"
        fail_on: error
      when: not ansible_check_mode
