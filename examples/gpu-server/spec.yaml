# Eight GPUs, shared out by kind. vmplace chooses the devices together with the cores.
defaults:
  firmware: uefi  # SeaBIOS cannot map BARs of this size
  disk: /var/lib/libvirt/images/$name.qcow2
vms:
  - name: train  # a whole socket: four GPUs, and the InfiniBand card beside each pair
    vcpus: 88
    memory: 384GiB
    hostdev: [{class: gpu, count: 4}, {class: nic, vendor: 15b3, count: 2}]
  - {name: serve, count: 4, vcpus: 22, memory: 96GiB, hostdev: {class: gpu}}
