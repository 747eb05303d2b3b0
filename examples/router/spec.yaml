# A DPDK router behind OVS-DPDK, added to a host whose other VMs (in running/) must not move.
set_aside:
  - name: ovs-dpdk  # the switch polls on a core of its own, on the node of its network card
    cores: 1
    near: enp65s0
    isolate: true
    hugepages: {size: 1G, count: 2}
vms:
  - name: router
    vcpus: 3
    memory: 8GiB
    cpus: one-per-core  # a polling thread needs a core to itself
    realtime: true
    hugepages: 1G
    near: enp65s0
    max_nodes: 1
    base: vhost-user.xml
    disk: /var/lib/libvirt/images/router.qcow2
