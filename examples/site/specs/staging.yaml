---
# A small host of two nodes, to try changes on. Its guests have no disks.
id: staging
vms:
  - {name: db, count: 2, vcpus: 2, memory: 64MiB, hugepages: 2M, autostart: true}
apart:
  - {vms: [db], by: node}
