---
hypervisors:
  hosts:
    kvm1:
    kvm2:
    kvm3:
  vars:
    ansible_user: root
