"""Which nodes hold which VMs, for lists that fit only if they are packed tightly.

`fleet.packing` solves another problem. It trades VMs between a few of many hosts, and fills each
host greedily, so it has nothing to trade within one host.
"""
