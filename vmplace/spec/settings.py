"""Every key of a spec, declared once. The reader and the JSON Schema both come from here."""

from typing import Any, Literal, get_args

from vmplace.capacity.reserve import DEFAULT_CORES, DEFAULT_MEMORY
from vmplace.errors import InputError
from vmplace.host.model import CoreKind, Hypervisor, Pages, Pool
from vmplace.idset import EMPTY, IdSet
from vmplace.limits import MAX_CPUS, MAX_FLEET_VMS, MAX_NODES, MAX_VCPUS, MAX_VMS
from vmplace.model.constraints import Group
from vmplace.model.devices import Firmware
from vmplace.model.placement import MemoryMode
from vmplace.model.request import (
    REMEMBERED_KEYS,
    CpuPolicy,
    EmulatorPolicy,
    GuestOs,
    Level,
    SetAside,
)
from vmplace.spec import scalars
from vmplace.spec.devices import DISK, HOSTDEV, IOTHREADS, NETWORK, device_fields
from vmplace.spec.kinds import (
    TEXT,
    WORD,
    Kind,
    Schema,
    Setting,
    choice,
    either,
    ids,
    many,
    path_scalar,
    record,
    scalar,
    version_of,
    whole,
)
from vmplace.spec.merge import Row
from vmplace.spec.placement import PLACEMENT
from vmplace.spec.tree import Node
from vmplace.units import parse_size

VERSION = 1
_MOST = 64  # entries in a short list, such as one VM's disks


def _count(text: str) -> int | None:
    if text.lower() == "max":
        return None
    try:
        return scalars.parse_whole(text, 1, MAX_FLEET_VMS)
    except InputError as error:
        raise error.reworded(error.message, f"{error.hint}, or max") from error


def _reserve(values: dict[str, Any], _: Node) -> dict[str, Any]:
    share = values.pop("memory", {})
    return {**values, **share}


def _vm(values: dict[str, Any], _: Node) -> dict[str, Any]:
    return {**device_fields(values), **values.get("iothreads", {})}


def _cpus_or_none(text: str) -> IdSet:
    return EMPTY if text.lower() == "none" else scalars.parse_cpus(text)


def _set_aside(values: dict[str, Any], node: Node) -> SetAside:
    pages = values.get("pages", ())
    local = tuple(pool for pool in pages if isinstance(pool, Pool))
    faults = {
        ("holds nothing", "add cpus:, cores: or hugepages:"): not values.keys()
        & {"cpus", "cores", "pages"},
        ("has both cpus and cores", "keep one of them"): {"cpus", "cores"} <= values.keys(),
        ("has hugepages on no node", "give them node:, or give the entry cores: or near:"): local
        and not (values.keys() & {"cores", "near"} or values.get("cpus")),
        ("has isolate and no CPUs", "add cpus: or cores:"): values.get("isolate")
        and not (values.get("cpus") or "cores" in values),
    }
    if first := next((fault for fault, found in faults.items() if found), None):
        problem, hint = first
        raise node.error(f"this entry of set_aside {problem}", hint)
    values["pages"] = tuple(pool for pool in pages if isinstance(pool, Pages))
    return SetAside(**values, local_pages=local)


def _pages(values: dict[str, Any], _: Node) -> Pages | Pool:
    return Pages(**values) if "node" in values else Pool(values["page_kib"], values["count"])


_SIZE_PATTERN = r"[0-9]+(\.[0-9]+)? *[KkMmGgTt][Ii]?[Bb]?"
_SIZE: Schema = {"type": "string", "pattern": f"^{_SIZE_PATTERN}$"}
_SWITCH = scalar(scalars.parse_switch, {"enum": [True, False, "yes", "no", "on", "off"]})
_POSITIVE = scalar(scalars.parse_positive, {"type": "number", "exclusiveMinimum": 0})
_PATH = path_scalar(scalars.parse_path, TEXT)
_CPUS = ids(scalars.parse_cpus)
_DOMAIN_BY_NAME = record(
    [
        Setting(
            "name",
            scalar(scalars.parse_domain_name, WORD),
            "The domain's name. Use this form for a name that would be taken for a path.",
        )
    ],
    lambda values, _: values["name"],
    ["name"],
)

# What tells one entry of `vms` from another.
_IDENTITY = (
    Setting(
        "name",
        scalar(scalars.parse_name, WORD),
        "A new VM's name, or the stem of several VMs' names. It has up to 64 letters, digits "
        "and the characters _ . + -, and does not start with . + or -. An entry has either "
        "name or domain.",
    ),
    Setting(
        "domain",
        either(path_scalar(scalars.parse_domain_source, WORD), _DOMAIN_BY_NAME),
        "An existing domain to place anew: its name, or the path of its XML, which has a / or "
        "ends in .xml. The domain keeps its size and devices, whatever defaults says. To "
        "resize it, give vcpus or memory in its own entry.",
    ),
    Setting(
        "hold",
        _SWITCH,
        "In an entry with domain, true puts the domain on hold: no command changes, moves or "
        "prunes it until a spec says false. Meanwhile the entry's other keys have no effect, "
        "unless the entry has placement.",
    ),
    Setting(
        "placement",
        PLACEMENT,
        "In an entry with domain, the domain's exact place, as `vmplace export` writes it. "
        "vmplace does not plan such a domain, and apply puts it back if it has moved. The "
        "value keep leaves the domain wherever it is.",
    ),
    Setting(
        "count",
        scalar(_count, {"anyOf": [whole(1, MAX_FLEET_VMS).schema, {"const": "max"}]}),
        "The number of VMs that the entry stands for. max gives as many as fit, and needs "
        "vcpus. The name web gives web1, web2 and so on; n1 gives n1-1.",
    ),
    Setting(
        "numbered",
        _SWITCH,
        "Add a number to the name even if the entry has only one VM, as in web1.",
    ),
    Setting(
        "per",
        choice(get_args(Level)),
        "Confine each VM to one unit of this kind. Without count, every unit gets a VM. With "
        "count, that many VMs are spread over the units.",
    ),
    Setting("each", whole(1, MAX_VMS), "With per, the number of VMs in each unit."),
)

# What `defaults` can set too.
_SHAPE = (
    Setting(
        "vcpus",
        scalar(
            lambda text: scalars.or_max(scalars.parse_whole)(text, 1, MAX_VCPUS),
            {"anyOf": [whole(1, MAX_VCPUS).schema, {"const": "max"}]},
        ),
        "The number of vCPUs, or max for all that fit. Default: in proportion to memory, or max "
        "if that is left out too.",
    ),
    Setting(
        "memory",
        scalar(scalars.or_max(scalars.parse_memory), {"anyOf": [_SIZE, {"const": "max"}]}),
        "Memory, with a unit, or max for all that fits. Default: in proportion to vcpus, or max "
        "if that is left out too.",
        "memory_kib",
    ),
    Setting(
        "max_vcpus",
        whole(1, MAX_VCPUS),
        "How far apply --live can raise vcpus while the guest runs. No core is reserved for that.",
    ),
    Setting(
        "max_memory",
        scalar(scalars.parse_memory, _SIZE),
        "How far apply --live can raise memory while the guest runs, through virtio-mem. No memory "
        "is reserved for that.",
        "max_memory_kib",
    ),
    Setting(
        "far_memory",
        scalar(scalars.parse_memory, _SIZE),
        "More memory, in a guest cell without vCPUs, on the nearest host node without CPUs, such "
        "as CXL memory. It is on ordinary pages unless hugepages gives a size.",
        "far_memory_kib",
    ),
    Setting(
        "cpus",
        scalar(scalars.parse_cpu_policy, {"enum": list(get_args(CpuPolicy))}),
        "dedicated: whole cores, with a vCPU on each thread. one-per-core: whole cores, "
        "with one vCPU on each. shared: vCPUs float in a pool. auto: no pins, numad "
        "decides. Default: dedicated, or shared if there are more VMs than free cores.",
    ),
    Setting(
        "shared_vcpus",
        ids(_cpus_or_none),
        "The vCPUs that float in a pool, such as 0-3, while the others own cores on the same "
        "nodes. Default: none; an existing domain keeps those that float now.",
    ),
    Setting(
        "hugepages",
        scalar(scalars.parse_hugepages, {"anyOf": [_SIZE, {"enum": ["none", "no", "off", False]}]}),
        "The size of one huge page, such as 1G or 2M, or none. Default: the largest that "
        "suits a new dedicated VM; an existing domain keeps its own.",
        "page_kib",
    ),
    Setting(
        "memory_mode",
        choice(get_args(MemoryMode)),
        "How memory is bound to its nodes. Default: strict, or restrictive for a shared VM.",
    ),
    Setting(
        "emulator",
        choice(get_args(EmulatorPolicy)),
        "Where emulator and I/O threads run: on the host's cores, on the VM's idle sibling, "
        "or on a core of their own. Default: an idle sibling if there is one, else host.",
    ),
    Setting(
        "iothreads",
        IOTHREADS,
        "The number of I/O threads, or a mapping that also says where they run. Virtio disks "
        "that have no thread are assigned to the threads in turn. Default: 0.",
    ),
    Setting("realtime", _SWITCH, "FIFO vCPUs on isolated cores, and locked memory."),
    Setting(
        "migratable",
        _SWITCH,
        "Whether the guest can be saved and migrated. By default, a VM that vmplace creates "
        "can be. Stating true also makes an existing domain's CPU migratable, and leaves out "
        "cache passthrough.",
    ),
    Setting("max_nodes", whole(1, MAX_NODES), "The most host nodes that the VM may span."),
    Setting(
        "nodes",
        ids(scalars.parse_nodes),
        "Use only these host nodes. If you list a node without CPUs, it holds the VM's "
        "memory. If the VM has far_memory, that node holds only the far memory.",
    ),
    Setting(
        "near",
        many(scalar(scalars.parse_device, WORD), _MOST),
        "PCI addresses or network interfaces to be near.",
    ),
    Setting(
        "core_kind",
        choice(get_args(CoreKind)),
        "The kind of core, on a hybrid host. Default: one kind, fast first.",
    ),
    Setting(
        "largest_l3",
        _SWITCH,
        "Prefer the L3 groups with the most cache. Without vcpus, take the largest group's cores.",
    ),
    Setting(
        "own_l3",
        _SWITCH,
        "No other VM runs in this VM's L3 groups, in this plan or in later ones. The other "
        "cores of those groups stay idle.",
    ),
    Setting(
        "weight",
        _POSITIVE,
        "How busy each vCPU of a shared VM is, relative to those of other VMs. The weight "
        "also sets the VM's CPU shares. Default: 1.",
    ),
    Setting("os", choice(get_args(GuestOs)), "The guest system, for Windows' limits on sockets."),
    Setting(
        "disk",
        many(DISK, _MOST),
        "Disk images or block devices. $name or ${name} stands for each VM's name. Only an .iso "
        "may go to two VMs without share_devices.",
        "disks",
    ),
    Setting("network", many(NETWORK, _MOST), "libvirt networks, or bridge:NAME.", "networks"),
    Setting(
        "firmware",
        choice(get_args(Firmware)),
        "What the guest boots with. Default: bios on x86, uefi on Arm. libvirt picks the "
        "files, from the ovmf package. It cannot change later, as the guest would not boot.",
    ),
    Setting(
        "secure_boot",
        _SWITCH,
        "With firmware: uefi, whether only signed systems boot. Default: libvirt's choice, "
        "which is true in Debian.",
    ),
    Setting("tpm", _SWITCH, "An emulated TPM 2.0. The host needs swtpm."),
    Setting(
        "hostdev",
        many(HOSTDEV, _MOST),
        "PCI devices to pass through: addresses, or kinds for the planner to choose among. The "
        "VM is placed near them.",
        "hostdevs",
    ),
    Setting(
        "base",
        _PATH,
        "Domain XML to start from, instead of the built-in skeleton. $name works in it.",
    ),
    Setting(
        "autostart",
        _SWITCH,
        "Start the VM when the host boots. Default: off for a new VM; an existing domain "
        "keeps its setting.",
    ),
    Setting(
        "share_devices",
        _SWITCH,
        "The VM may have the same devices or disks as other VMs, because they never run at "
        "the same time.",
    ),
    Setting(
        "forget",
        ids(scalars.parse_forget, {"enum": [*REMEMBERED_KEYS, "all"]}),
        "Keys that the domain remembers from an earlier spec, and is to forget.",
    ),
)

_RESERVE = (
    Setting("unused_cores", _SWITCH, "The host also keeps the cores that no VM gets."),
    Setting("cpus", _CPUS, "The CPUs that the host keeps, instead of a count of cores."),
    Setting(
        "cores_per_node",
        whole(0, MAX_CPUS),
        f"Cores that the host keeps on each node. {DEFAULT_CORES}",
    ),
    Setting("cores_per_socket", whole(0, MAX_CPUS), "Cores that the host keeps on each socket."),
    Setting(
        "memory",
        scalar(scalars.parse_memory_share, {**TEXT, "pattern": f"^({_SIZE_PATTERN}|[0-9.]+ *%)$"}),
        "A share of each node's memory, such as 10%, or a size for the whole host. "
        + DEFAULT_MEMORY,
    ),
    Setting(
        "memory_per_node",
        scalar(parse_size, _SIZE),
        "The memory that the host keeps on each node.",
        "memory_kib",
    ),
    Setting(
        "memory_per_vm",
        scalar(parse_size, _SIZE),
        "What QEMU itself needs for each VM. Default: 300MiB.",
        "per_vm_kib",
    ),
)

_PAGES = (
    Setting(
        "node",
        whole(0, MAX_NODES - 1),
        "The host node. Default: the node of the entry's near, or of its CPUs.",
    ),
    Setting("size", scalar(scalars.parse_page_size, _SIZE), "The size of one page.", "page_kib"),
    Setting("count", whole(1, 2**31), "The number of pages."),
)

_SET_ASIDE = (
    Setting(
        "name", scalar(scalars.parse_name, WORD), "The entry's name, which says what it is for."
    ),
    Setting(
        "cpus",
        ids(_cpus_or_none),
        "The CPUs to set aside. An entry with only a name and cpus: none removes the earlier "
        "entry of that name.",
    ),
    Setting("cores", whole(1, MAX_CPUS), "Instead of cpus: this many whole cores of one node."),
    Setting(
        "near",
        scalar(scalars.parse_device, WORD),
        "The PCI address or network interface on whose node those cores and pages are.",
    ),
    Setting("isolate", _SWITCH, "The kernel command line isolates the entry's CPUs."),
    Setting(
        "hugepages",
        many(record(_PAGES, _pages, ("size", "count")), MAX_NODES),
        "The huge pages to set aside. The pools on the kernel command line include them.",
        "pages",
    ),
)

_GROUP = (
    Setting(
        "vms",
        many(scalar(scalars.parse_line, WORD), MAX_VMS),
        "Names of VMs, of whole entries of vms, or of existing domains.",
    ),
    Setting(
        "by",
        scalar(scalars.parse_level, TEXT),
        "l3, node (the default), socket, host, or a label of a fleet's hosts.",
        "level",
    ),
    Setting(
        "at_most",
        whole(1, MAX_FLEET_VMS),
        "For apart: how many of the VMs may share one L3 group, node, socket, host or label. "
        "Default: 1.",
    ),
    Setting(
        "prefer",
        _SWITCH,
        "true: the rule is kept where it can be, and is never the cause of a refusal.",
    ),
)


def _groups(rule: Literal["apart", "together"]) -> Kind:
    def build(values: dict[str, Any], node: Node) -> Group:
        names = values["vms"]
        if not names or len(set(names)) < len(names):
            raise node.error(f"this rule of {rule} names no VM, or one twice", "list each once")
        if rule == "together" and "at_most" in values:
            hint = "take at_most out, or make this a rule of apart"
            raise node.error("at_most limits VMs that are apart, and this rule is together", hint)
        return Group(rule, **{"level": "node", **values})

    return many(record(_GROUP, build, ("vms",)), MAX_FLEET_VMS)


_HOST_POLICY = (
    Setting(
        "reserve",
        record(_RESERVE, _reserve),
        "The cores and memory that the host keeps for its own work.",
    ),
    Setting(
        "set_aside",
        many(record(_SET_ASIDE, _set_aside, ("name",)), _MOST),
        "CPUs and huge pages for something that is not a VM, such as DPDK.",
    ),
    Setting(
        "enforce",
        _SWITCH,
        "false: vmplace leaves the host's cgroups, interrupts and systemd units alone, and grows "
        "no pool unasked. Default: true.",
    ),
)
_ABOUT = (
    Setting(
        "description",
        scalar(lambda text: " ".join(text.split()), TEXT),
        "A remark for people who read the file.",
    ),
    version_of("specs", VERSION),
)

SPEC = record(
    (
        Setting(
            "vms",
            many(
                record(_IDENTITY + _SHAPE, lambda v, node: Row(_vm(v, node), node.where)),
                MAX_FLEET_VMS,
            ),
            "The VMs to place.",
        ),
        Setting(
            "defaults", record(_SHAPE, _vm), "Settings for every VM that does not set its own."
        ),
        *_HOST_POLICY,
        Setting(
            "record_policy",
            _SWITCH,
            "false: reserve and set_aside are recorded only in VMs that are created or moved. "
            "Default: true, which records a changed policy in all the VMs of the plan.",
        ),
        Setting(
            "apart",
            _groups("apart"),
            "VMs to spread over L3 groups, nodes, sockets, hosts or labels.",
        ),
        Setting(
            "together",
            _groups("together"),
            "VMs to keep on one L3 group, node, socket, host or label.",
        ),
        Setting(
            "vcpus_per_cpu",
            _POSITIVE,
            "The most vCPUs that each CPU of a shared pool may carry. Default: no limit.",
        ),
        Setting(
            "max_cstate",
            whole(0, 10),
            "The deepest idle state that the host may enter. Default: no limit.",
        ),
        Setting(
            "hypervisor",
            choice(get_args(Hypervisor)),
            "The domain type. Default: the connection's type. Without a connection, it is xen if "
            "every given domain and base is for Xen, and otherwise kvm.",
        ),
        Setting(
            "id",
            scalar(scalars.parse_id, WORD),
            "A name for this spec. apply --prune removes only VMs that a spec with this id made.",
        ),
        *_ABOUT,
    )
)
POLICY = record((*_HOST_POLICY, *_ABOUT))


def json_schema() -> Schema:
    """The JSON Schema of spec files and profiles, for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "vmplace spec",
        **SPEC.schema,
        "patternProperties": {r"^(x-|\$schema$)": {}},
    }
