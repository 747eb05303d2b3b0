---
# Run this after each change to a spec, as a host measures its drift from the copy that it gets here.
- name: Write metrics for the node exporter's textfile collector
  hosts: hypervisors
  gather_facts: false
  tasks:
    - name: Copy the spec, the policy and the units
      ansible.builtin.copy:
        src: "{{ item.src }}"
        dest: "{{ item.dest }}"
        mode: "0644"
      loop:
        - {src: "{{ spec_file }}", dest: /etc/vmplace/spec.yaml}
        - {src: "{{ policy_file }}", dest: /etc/vmplace/host.yaml}
        - {src: vmplace-metrics.service, dest: /etc/systemd/system/}
        - {src: vmplace-metrics.timer, dest: /etc/systemd/system/}
      register: copied

    - name: Start the timer
      ansible.builtin.systemd_service:
        name: vmplace-metrics.timer
        daemon_reload: "{{ copied is changed }}"
        enabled: true
        state: started
      when: not ansible_check_mode
