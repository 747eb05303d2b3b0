"""The search for the cheapest cores and memory for dedicated VMs."""
