"""What is chosen together with the VMs' cores: their devices, and the cores of the host."""
