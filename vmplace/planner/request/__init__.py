"""What is asked for: spec entries into single VMs, checked against the host and sized."""
