version: 1
max_cstate: 1
vcpus_per_cpu: 4
reserve: {cpus: "0,16,8,24", memory: 5%, memory_per_vm: 256MiB}
set_aside:
  - {name: dpdk, cpus: "1,17", hugepages: {node: 0, size: 1G, count: 1}}
apart:
  - {vms: [db, edge], by: socket}
vms:
  - {name: db, vcpus: 4, memory: 4GiB, hugepages: 1G, iothreads: 2, nodes: 0, max_nodes: 1, migratable: true,
     core_kind: fast, disk: /images/db.qcow2, network: default, hostdev: "0000:01:00.0", os: windows-server}
  - {name: edge, vcpus: 2, memory: 1GiB, cpus: one-per-core, realtime: true, emulator: core, near: eth0}
  - {name: web, vcpus: 2, memory: 1GiB, cpus: shared, weight: 0.5, numbered: true}
