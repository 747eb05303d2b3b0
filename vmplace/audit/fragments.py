"""Which rules can judge a domain of which only some elements are known."""

from vmplace.model.state import ExistingDomain

HOST_RULES = ("cmdline-conflict", "domain-unreadable")  # they need no domain at all

_RULES_BY_ELEMENTS = {
    "cputune": "cpu-unavailable vm-on-set-aside rt-starves-emulator vcpu-pin-overlap "
    "core-shared-across-vms no-housekeeping-cpu range-on-isolated-cpus emulator-on-vcpu "
    "mixed-core-types llc-straddle irq-on-dedicated cpu-governor isolation-splits-core "
    "rt-not-isolated shared-on-dedicated l3-not-own",
    "cputune vcpu": "unpinned vcpus-exceed-cpus",
    "cputune memory": "socket-straddle",
    "cputune cpu": "smt-sibling-mismatch guest-numa-mismatch guest-l3-mismatch",
    "cputune devices": "device-remote-node",
    "cputune numatune cpu": "memory-remote memory-unbound",
    "cpu": "amd-topoext-missing guest-cell-splits-topology",
    "cpu features": "windows-socket-limit",
    "numatune": "bind-to-unusable-node",
    "devices": "device-shared disk-shared",
}
ELEMENTS = {
    rule: frozenset(tags.split())
    for tags, rules in _RULES_BY_ELEMENTS.items()
    for rule in rules.split()
}


def lacks(vm: ExistingDomain, rule: str) -> str | None:
    """Why a rule cannot judge this domain, if it is a fragment."""
    if vm.fragment is None or rule in HOST_RULES:
        return None
    if rule not in ELEMENTS:
        return f"{vm.name} is only a part of a domain"
    missing = " and ".join(f"<{tag}>" for tag in sorted(ELEMENTS[rule] - vm.fragment))
    return f"{vm.name} does not show its {missing}" if missing else None
