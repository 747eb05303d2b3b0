version: 1
vms:
  - domain: db
    vcpus: 4
    memory: 8GiB
    autostart: true
    hold: true
    placement:
      pins: [1, "2-3", any, 9]
      emulator: "0,64"
      iothreads: [{id: 2, cpus: 4}, {id: 5}]
      memory_mode: preferred
      cells: [{vcpus: "0-1", memory: 6GiB, nodes: 0, hugepages: 1GiB}, {vcpus: "2-3", memory: 2GiB, nodes: 1}]
      topology: {sockets: 2, cores: 2, threads: 1}
      unplugged: 3
      current_memory: 7GiB
  - {domain: web, vcpus: 2, memory: 1GiB, placement: {pool: "4-7", hugepages: default}}
  - {domain: batch, vcpus: 2, memory: 1GiB, placement: {numad: true}}
  - {domain: legacy, hold: false, placement: keep}
