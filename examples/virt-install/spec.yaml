# The place of a VM that virt-install made. Its size and its devices stay as they are.
vms:
  - {domain: files, hugepages: 2M, iothreads: {count: 1, cpus: dedicated}}
