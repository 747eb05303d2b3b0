# One database guest that takes nearly all of a host with two sockets and eight nodes.
vms:
  - name: warehouse
    # 12 of each node's 14 cores. Equal cells matter, as a database divides its work and its buffers
    # evenly among the nodes that it sees, and the smallest node then sets the pace.
    vcpus: 192
    # 104 GiB on each node, which leaves the host and QEMU some memory on every node.
    memory: 832GiB
    # A buffer cache of this size misses the TLB all the time on smaller pages.
    hugepages: 1G
    # The log and the data each get a thread with a core of its own, so a commit never waits for a scan.
    iothreads: {count: 2, cpus: dedicated}
    disk: [/dev/vg0/warehouse-data, /dev/vg0/warehouse-log]
    network: {source: "bridge:br0", queues: 8}
