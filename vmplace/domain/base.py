"""A user's base XML as the start of a new domain, without what only one VM may have."""

from vmplace.domain import hold
from vmplace.domain.edit import assign, clone, prune, remove
from vmplace.domain.effective import is_xen
from vmplace.domain.intent import NAMESPACE
from vmplace.domain.secrets import is_hidden
from vmplace.errors import InputError
from vmplace.model.plan import Plan, PlannedVm
from vmplace.xmlparse import Element

NAME = "$name"

_IDENTITY = (  # libvirt makes each of these anew
    "uuid",
    "sysinfo/system/entry[@name='uuid']",
    "devices/interface/mac",
    f"metadata/{{{NAMESPACE}}}placement",
    f"metadata/{{{hold.NAMESPACE}}}hold",
    "seclabel[@type='dynamic']/*",
)
_BOUND_TO_CELLS = {
    "devices/memory": "memory devices",
    "cpu/numa/interconnects": "latencies between its own cells",
    "cputune/cachetune": "<cachetune>",
    "cputune/memorytune": "<memorytune>",
}
_EXCLUSIVE = {  # what two VMs cannot both use, by the elements that name it
    "writable disk": "devices/disk[not(readonly or shareable or transient or @device='cdrom')]"
    "/source[@*]",
    "host device": "devices/hostdev/source | devices/interface[@type='hostdev']/source",
    "socket": "devices/*[@type='unix']/source[@mode='bind'][@path]"
    " | devices/interface[@type='vhostuser']/source",
    "log file": "devices/*[@type='file'][not(self::disk or self::filesystem)]/source",
    "interface name": "devices/interface/target[@dev]",
    "display port": "devices/graphics[@port > 0][not(@autoport='yes')]",
    "vsock address": "devices/vsock/cid[@address][not(@auto='yes')]",
}


def from_base(base: Element, vm: PlannedVm, plan: Plan) -> Element:
    """A copy for one VM, with its name for `$name` and no identity of another VM."""
    _check_base(base, vm, plan)
    root = clone(base)
    assign(root, id=None, type=base.get("type", plan.hypervisor))
    _forget_identity(root)
    remove(root.iterfind("vcpus"))  # every planned vCPU is plugged in
    for vcpu in root.iterfind("vcpu"):
        assign(vcpu, current=None)
    if shared := exclusive_resources(root):
        for other in plan.vms:
            if other.request.base == vm.request.base and other.name != vm.name:
                raise InputError(
                    f'"{vm.name}" and "{other.name}" would share the {shared[0]} of {_title(vm)}',
                    f"write {NAME} in its path to give each VM its own, or take it out of the "
                    "base; mark a disk <readonly/> or <shareable/> if sharing is meant",
                )
    for element in root.iterfind(".//*"):
        for key, value in element.items():
            element.set(key, str(value).replace(NAME, vm.name))
        if element.text:
            element.text = element.text.replace(NAME, vm.name)
    return root


def exclusive_resources(base: Element) -> list[str]:
    """What a base names that only one VM can use, each in a few words."""
    found = []
    for kind, path in _EXCLUSIVE.items():
        for element in _select(base, path):
            if not any(NAME in str(value) for value in element.values()):
                keys = ("file", "dev", "path", "volume", "port", "address")
                names = [element.get(key, "") for key in keys]
                found.append(f"{kind} {next(filter(None, names), '')}".strip())
    return found


def _select(root: Element, xpath: str) -> list[Element]:
    found = root.xpath(xpath)
    return [e for e in found if isinstance(e, Element)] if isinstance(found, list) else []


def _title(vm: PlannedVm) -> str:
    return vm.request.base or "the base XML"


def _check_base(base: Element, vm: PlannedVm, plan: Plan) -> None:
    if is_hidden(base):
        raise InputError(f"{_title(vm)} has its secrets hidden", "use the original XML")
    if "type" in base.attrib and is_xen(base) != (plan.hypervisor == "xen"):
        raise InputError(
            f'{_title(vm)} is of type "{base.get("type")}", but the plan is for {plan.hypervisor}',
            "choose the base's hypervisor with --hypervisor, or use another base",
        )
    for path, what in _BOUND_TO_CELLS.items():
        if base.find(path) is not None:
            raise InputError(
                f"{_title(vm)} has {what}, which would not fit another placement",
                "take that out of the base",
            )


def _forget_identity(root: Element) -> None:
    for path in _IDENTITY:
        remove(root.iterfind(path))
    remove(_select(root, "devices/interface/target[starts-with(@dev, 'vnet')]"))
    for agent in _select(root, "devices/channel/source[contains(@path, '/channel/')]"):
        assign(agent, path=None)
    for element in (*root.iterfind("genid"), *root.iterfind("os/nvram")):
        if NAME not in (element.text or ""):
            remove(element)
            element.text = None
            assign(element, type=None)
    prune(root, "os/nvram")
