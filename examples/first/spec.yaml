vms:
  - {name: db, vcpus: 28, memory: 56GiB}
  - {name: app, count: 2, vcpus: 8, memory: 16GiB}
  - {name: web, count: 3, vcpus: 4, memory: 4GiB, cpus: shared}
