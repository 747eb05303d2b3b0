"""From a VM's cores and memory to its pins, its topology and the reasons for them."""
