"""Why VMs do not fit, and what would make them fit."""
