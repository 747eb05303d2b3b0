"""Settings of a domain that do not have their effect on this host."""

from vmplace.host.abilities import cpu_shares, stands_for_weight
from vmplace.host.cpumodels import can_have_topoext
from vmplace.host.model import Host
from vmplace.model.domain import Domain


def model_hides_siblings(host: Host, domain: Domain) -> bool:
    """Whether a guest on AMD has siblings or dies, and a named CPU model that cannot show them."""
    named = domain.type == "kvm" and domain.cpu_mode == "custom" and not domain.cpu_argument
    shown = "topoext" in domain.cpu_features or can_have_topoext(domain.cpu_model)
    return (
        host.is_amd_design and named and domain.placement.seen_topology.needs_topoext and not shown
    )


def misscaled_weight(host: Host, domain: Domain) -> str | None:
    """How the shares that vmplace wrote for a weight differ from those that this host needs."""
    shares, xen = domain.placement.shares, domain.type == "xen"
    right = cpu_shares(domain.weight, host, xen=xen)
    if shares in (None, right) or domain.weight == 1:
        return None
    if not stands_for_weight(shares, domain.weight):
        return None  # someone has set it by hand
    return f"has shares of {shares} for a weight of {domain.weight:g}, which here is {right}"
