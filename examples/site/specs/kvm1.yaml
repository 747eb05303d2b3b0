---
# Two sockets of EPYC 7601: a database and its replica, beside web servers.
id: kvm1
defaults:
  autostart: true
  disk: /var/lib/libvirt/images/$name.qcow2
  network: default
vms:
  - {name: db, count: 2, vcpus: 12, memory: 24GiB, hugepages: 1G, iothreads: 1}
  - {name: web, count: 4, vcpus: 4, memory: 4GiB, cpus: shared}
apart:
  - {vms: [db], by: socket}
