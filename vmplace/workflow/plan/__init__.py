"""From a spec and a host in use to a plan and its XML, for each command that makes one."""
