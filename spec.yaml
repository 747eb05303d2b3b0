id: site
defaults: {vcpus: 1, memory: 32MiB, hugepages: none, cpus: shared}
vms: [{name: a}]
