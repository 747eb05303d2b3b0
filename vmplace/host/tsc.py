"""Whether a host can give a guest the TSC frequency that the guest's XML fixes."""

from vmplace.host.model import Host

REFRESH_TSC = (
    "shut the guest down, and with `virsh edit` give its <timer name='tsc'> the frequency of "
    "<counter name='tsc'> in `virsh capabilities`"
)
_TOLERANCE_PPM = 250  # within this, libvirt and KVM take two frequencies as the same


def tsc_obstacle(host: Host, frequency_hz: int | None, *, need_proof: bool = False) -> str | None:
    """Why a guest with this fixed TSC frequency cannot run on the host, or None if it can.

    The reason is a clause about the guest, which starts with "its". What the host does not say
    is an obstacle only with `need_proof`. libvirt checks at each start, restore and migration.
    """
    if frequency_hz is None:
        return None
    fixed, tsc = f"its TSC is fixed at {_mhz(frequency_hz)}", host.tsc
    if tsc is None:
        return f"{fixed}, and {host.name} reports no invariant TSC" if need_proof else None
    near = abs(frequency_hz - tsc.frequency_hz) <= tsc.frequency_hz * _TOLERANCE_PPM // 10**6
    if near or tsc.scaling or (tsc.scaling is None and not need_proof):
        return None
    scaling = "is not known to scale" if tsc.scaling is None else "cannot scale"
    return f"{fixed}, and {host.name} {scaling} its own {_mhz(tsc.frequency_hz)} to that"


def _mhz(hertz: int) -> str:
    return f"{hertz / 10**6:.3f}".rstrip("0").rstrip(".") + " MHz"
