"""Small domains, and the steps from a request to XML."""

import functools
from pathlib import Path

from lxml import etree

from tests.support.hosts import make_host
from tests.support.planning import plan_for
from vmplace.domain.adopt import adopt
from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.write import new_domain, place_domain, to_text
from vmplace.model.request import Spec, VmRequest
from vmplace.units import GIB

HOST = make_host()

# Everything that placing an existing domain may touch.
_PLACEMENT = """
    vcpu/@placement | vcpu/@cpuset | numatune | cputune/vcpupin | cputune/emulatorpin
    | cputune/iothreadpin | cpu/topology | cpu/numa | cpu/cache[@mode='passthrough']
    | cpu/feature[@name='topoext'] | metadata/*[namespace-uri()='urn:vmplace:domain']
"""


def domain(body="", devices="", vcpu="<vcpu>4</vcpu>", type="kvm", machine="q35", gib=4):
    os = f"<os><type arch='x86_64' machine='{machine}'>hvm</type></os>"
    head = f"<name>vm</name><memory unit='GiB'>{gib}</memory>{vcpu}{os}"
    text = f"<domain type='{type}'>{head}{body}<devices>{devices}</devices></domain>"
    return parse_domain(text.encode(), "vm.xml")


def cells(*vcpus, extra=""):
    rows = (
        f"<cell id='{i}' {cpus and f'cpus={cpus!r}'} memory='2' unit='GiB' {extra}/>"
        for i, cpus in enumerate(vcpus)
    )
    return f"<cpu><numa>{''.join(rows)}</numa></cpu>"


def read(root):
    return read_domain(root, "vm.xml")


def reread(root):
    return parse_domain(to_text(root).encode(), "vm.xml")


def plan_of(*requests, host=HOST, hypervisor=None):
    return plan_for(host, Spec(requests, hypervisor=hypervisor))


def build(host=HOST, hypervisor=None, base_xml=None, **fields):
    """A new domain, and its planned placement."""
    request = VmRequest.of(**{"name": "vm", "vcpus": 4, "memory_kib": 4 * GIB} | fields)
    plan = plan_of(request, host=host, hypervisor=hypervisor)
    return new_domain(plan.vms[0], plan, base_xml), plan.vms[0].placement


def adopted(root, **fields):
    return adopt(root, VmRequest.of("vm", domain="vm.xml", **fields))


def placed(root, host=HOST, **fields):
    """An existing domain, placed anew."""
    hypervisor = "xen" if root.get("type") == "xen" else None
    plan = plan_of(adopted(root, **fields), host=host, hypervisor=hypervisor)
    return place_domain(root, plan.vms[0], plan)


def without_placement(root, also=""):
    """Canonical text, comments included, of all but the placement elements."""
    root = reread(root)
    for found in root.xpath(_PLACEMENT + also):
        if isinstance(found, str):
            del found.getparent().attrib[found.attrname]
        else:
            found.getparent().remove(found)
    for empty in root.xpath("(cputune | cpu | metadata | memoryBacking)[not(* or @*)]"):
        root.remove(empty)
    return etree.canonicalize(to_text(root), with_comments=True, strip_text=True)


@functools.cache
def _schema():
    return etree.RelaxNG(file=str(Path("/usr/share/libvirt/schemas/domain.rng")))


def schema_errors(root):
    """What libvirt's schema objects to; empty if nothing."""
    return "" if _schema().validate(reread(root)) else str(_schema().error_log)
