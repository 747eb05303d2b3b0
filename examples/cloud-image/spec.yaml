# VMs that boot a cloud image. make-disks.sh makes the two disks of each.
vms:
  - name: app
    vcpus: 2
    memory: 2GiB
    hugepages: 2M
    disk:
      - {path: $name.img, format: qcow2, cache: none}
      - $name-seed.img  # not an .iso, which would be a SATA CD-ROM: cloud kernels may lack SATA
    network: {source: "bridge:br0", queues: 2}
