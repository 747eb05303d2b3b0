"""An existing domain keeps its style of pins: which vCPUs float, and pins to whole cores."""

from vmplace.errors import InvalidSpecError, UnsupportedError
from vmplace.host.model import Host
from vmplace.model.request import CpuPolicy, VmRequest


def with_style(request: VmRequest, host: Host, policy: CpuPolicy | None) -> VmRequest:
    """The request with the style that its domain has on this host, unless it asks for another."""
    if request.current and (current := request.current.on(host)) is not request.current:
        request = request.changed(current=current)
    if policy in ("shared", "auto"):
        return request
    in_cpupools = bool(host.xen and any(pool.hooked for pool in host.xen.cpupools))
    if fault := request.shared_vcpus_fault:
        raise InvalidSpecError(f'"{request.name}" {fault[0]}', fault[1]).about(request.name)
    if request.shared_vcpus and in_cpupools:
        raise UnsupportedError(
            f'"{request.name}" has shared_vcpus, but Xen keeps a guest in one cpupool, and '
            f"{host.name} has separate ones for shared VMs",
            "leave shared_vcpus out, or give it cpus: shared",
        ).about(request.name)
    now = request.current if request.domain else None
    if now is None or not (now.shared_vcpus or now.core_pins):
        return request
    shared = request.shared_vcpus
    if not (shared or in_cpupools or "shared_vcpus" in request.forget):
        vcpus = frozenset(range(request.vcpus or len(now.pins)))
        shared = vcpus & now.shared_vcpus if vcpus - now.shared_vcpus else shared
    return request.changed(shared_vcpus=shared, core_pins=bool(now.core_pins))
