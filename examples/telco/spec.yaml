# A 5G user plane function, whose packet workers must never wait, beside ordinary VMs.
vms:
  - name: upf
    vcpus: 12
    memory: 16GiB
    shared_vcpus: 0-3  # the guest's kernel, logging and control plane float in the node's pool
    realtime: true  # the other eight poll for packets, under FIFO on isolated cores
    disk: /var/lib/libvirt/images/upf.qcow2
  - name: du  # a radio's baseband, which has a deadline every half millisecond
    vcpus: 8
    memory: 16GiB
    realtime: true
    own_l3: true  # no other VM can evict its tables from the cache
    disk: /var/lib/libvirt/images/du.qcow2
  - name: control
    count: 4
    vcpus: 8
    memory: 8GiB
    cpus: shared
    disk: /var/lib/libvirt/images/$name.qcow2
