"""Files and connections into a HostState."""
