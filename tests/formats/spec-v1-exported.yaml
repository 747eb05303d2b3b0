# The domains of kvm1 as they are: applying this spec changes nothing. Take `hold: true` out of an
# entry to let vmplace place that domain.
version: 1
reserve: {cpus: "0,64"}
# Remove this line to have the next apply record the above in each VM.
record_policy: false
vms:
  # vmplace would change its vCPU pins, emulator pin and memory binding. Better: vCPUs floating on
  # CPUs 1-7,65-71, memory bound to node 0 and the emulator on CPUs 0,64.
  - {domain: old, vcpus: 1, memory: 32MiB, cpus: shared, hold: true}
  - {domain: mine, vcpus: 1, memory: 32MiB, cpus: shared, hold: true}
