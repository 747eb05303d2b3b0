"""Which nodes hold which VMs, for lists that fit only if they are packed tightly."""
