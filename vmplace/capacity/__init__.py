"""Who holds which cores, pools, memory, devices and disks, and what still fits. No I/O."""
