"""A user's base XML as the start of a new domain, without what only one VM may have."""

from vmplace.domain import hold
from vmplace.domain.attributes import ENTRY
from vmplace.domain.edit import assign, clone, prune, remove
from vmplace.domain.effective import is_xen
from vmplace.domain.fields import text_of
from vmplace.domain.names import has_name, path_with_name, with_name
from vmplace.domain.secrets import is_hidden
from vmplace.errors import InUseError, UnsupportedError
from vmplace.model.plan import Plan, PlannedVm
from vmplace.xmlparse import Element

_IDENTITY = (  # libvirt makes each of these anew
    "uuid",
    "hwuuid",
    "sysinfo/system/entry[@name='uuid']",
    "devices/interface/mac",
    ENTRY,
    f"metadata/{{{hold.NAMESPACE}}}hold",
    "seclabel[@type='dynamic']/*",
)
_BOUND_TO_CELLS = {
    "devices/memory": "memory devices",
    "cpu/numa/interconnects": "latencies between its own cells",
    "cputune/cachetune": "<cachetune>",
    "cputune/memorytune": "<memorytune>",
}
STORAGE_AND_DEVICES = {  # what two VMs cannot both use, by the elements that name it
    "writable disk": "devices/disk[not(readonly or shareable or transient or @device='cdrom')]"
    "/source[@*]",
    "host device": "devices/hostdev/source | devices/interface[@type='hostdev']/source",
    "host TPM": "devices/tpm/backend[@type='passthrough']/device"
    " | devices/tpm/backend[@type='external']/source",
    "writable firmware": "os/loader[@type='pflash'][not(@readonly='yes')][normalize-space()]",
}
_EXCLUSIVE = STORAGE_AND_DEVICES | {
    "pstore": "devices/pstore/path",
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
                raise InUseError(
                    f'"{vm.name}" and "{other.name}" would share the {shared[0]} of {_title(vm)}',
                    "write $name in its path to give each VM its own, or take it out of the "
                    "base; mark a disk <readonly/> or <shareable/> if sharing is meant",
                ).about(vm.name, other.name)
    _fill_in_name(root, vm.name)
    return root


def _fill_in_name(root: Element, name: str) -> None:
    """Replace `$name`. Any other `${...}` is refused in a path, and stays in free text."""
    paths = set(_select(root, "devices//* | os//*[not(self::cmdline)]"))
    for element in root.iterfind(".//*"):
        fill = path_with_name if element in paths else with_name
        for key, value in element.items():
            element.set(key, fill(str(value), name))
        if element.text:
            element.text = fill(element.text, name)


def _differs_by_name(element: Element) -> bool:
    """Whether it has `$name` in its text or attributes, or in those of an element inside it."""
    texts = (text for e in element.iter("*") for text in (e.text or "", *e.values()))
    return any(has_name(str(text)) for text in texts)


def exclusive_resources(base: Element, kinds: dict[str, str] = _EXCLUSIVE) -> list[str]:
    """What a base names that only one VM can use, each in a few words."""
    found = []
    for kind, path in kinds.items():
        for element in _select(base, path):
            if not any(has_name(str(value)) for value in (element.text, *element.values())):
                keys = ("file", "dev", "path", "volume", "port", "address")
                names = [element.get(key, "") for key in keys] + [text_of(element)]
                found.append(f"{kind} {next(filter(None, names), '')}".strip())
    return found


def _select(root: Element, xpath: str) -> list[Element]:
    found = root.xpath(xpath)
    return [e for e in found if isinstance(e, Element)] if isinstance(found, list) else []


def _title(vm: PlannedVm) -> str:
    return vm.request.base or "the base XML"


def _check_base(base: Element, vm: PlannedVm, plan: Plan) -> None:
    if is_hidden(base):
        raise UnsupportedError(f"{_title(vm)} has its secrets hidden", "use the original XML")
    if "type" in base.attrib and is_xen(base) != (plan.hypervisor == "xen"):
        raise UnsupportedError(
            f'{_title(vm)} is of type "{base.get("type")}", but the plan is for {plan.hypervisor}',
            "choose the base's hypervisor with --hypervisor, or use another base",
        )
    for path, what in _BOUND_TO_CELLS.items():
        if base.find(path) is not None:
            raise UnsupportedError(
                f"{_title(vm)} has {what}, which would not fit another placement",
                "take that out of the base",
            )


def _forget_identity(root: Element) -> None:
    for path in _IDENTITY:
        remove(root.iterfind(path))
    remove(_select(root, "devices/interface/target[starts-with(@dev, 'vnet')]"))
    for agent in _select(root, "devices/channel/source[contains(@path, '/channel/')]"):
        assign(agent, path=None)
    for port in root.iterfind("devices/interface/virtualport/parameters"):
        assign(port, interfaceid=None, instanceid=None)
    for genid in root.iterfind("genid"):
        genid.text = None
    _forget_state(root)


def _forget_state(root: Element) -> None:
    """Remove the paths of firmware variables and TPM state, so that each VM gets its own."""
    for nvram in root.iterfind("os/nvram"):
        own = has_name(text_of(nvram)) or any(map(_differs_by_name, nvram.iterfind("source")))
        if not own:
            remove(nvram)
            nvram.text = None
            assign(nvram, type=None)
    for varstore in root.iterfind("os/varstore"):
        if not has_name(varstore.get("path", "")):
            assign(varstore, path=None)
    states = root.iterfind("devices/tpm/backend[@type='emulator']/source")
    remove(state for state in states if not _differs_by_name(state))
    prune(root, "os/nvram", "os/varstore")
