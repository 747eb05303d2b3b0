"""Profiles, a spec file and flags, laid over each other to make one checked `Spec`."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from vmplace.errors import InvalidSpecError, UsageError
from vmplace.frozen import frozen
from vmplace.limits import MAX_VMS
from vmplace.model.constraints import Constraints
from vmplace.model.devices import Devices
from vmplace.model.request import REMEMBERED_KEYS, RESERVE_PARTS, Reserve, Spec, VmRequest
from vmplace.notice import Notice
from vmplace.spec.checks import HARDWARE, check_entry, check_request, check_spec

Values = Mapping[str, Any]  # by the name of the field that each sets

# An existing domain takes these from no default: it keeps its size and its devices.
_SIZES = ("vcpus", "memory_kib", "far_memory_kib", "max_vcpus", "max_memory_kib")
_NEW_ONLY = {*_SIZES, *HARDWARE, *vars(Devices())}
_DEFAULTS = vars(VmRequest("")) | vars(Constraints())

OPTIONS = "the command line"  # the source of the layer that options make


class Row(NamedTuple):
    """One entry of `vms`."""

    values: Values
    where: str  # for messages, such as "spec.yaml, line 3"
    unrecorded: bool = False  # its hold binds only its own spec


@frozen
class Layer:
    """What one profile, one spec file or the flags set."""

    source: str
    is_profile: bool = False
    description: str = ""
    vms: tuple[Row, ...] = ()
    defaults: Values = field(default_factory=dict)
    reserve: Values = field(default_factory=dict)
    settings: Values = field(default_factory=dict)  # the other fields of Spec


def _implies_one_vm(layers: Sequence[Layer]) -> bool:
    """Whether layers without `vms` mean one VM, as a profile or a size in the options does."""
    sized = len(layers) == 1 and layers[0].defaults.keys() & {"vcpus", "memory_kib"}
    return any(layer.is_profile for layer in layers) or bool(sized and layers[0].source == OPTIONS)


def merge(layers: Sequence[Layer], count: int | None = None, most: int = MAX_VMS) -> Spec:
    """The layers as one spec, in which a later layer wins. `count` is the value of `--vms`."""
    rows = [(i, row) for i in _listing(layers, count) for row in layers[i].vms]
    if count is not None:
        rows = _counted(rows, count)
    elif not rows and _implies_one_vm(layers):
        rows = [(-1, Row({"name": "vm", "numbered": True}, "the profile"))]
    if not rows:
        raise UsageError(
            "there are no VMs to plan",
            "give --vms N, --profile NAME, --domain NAME, or a spec file that lists vms",
        )
    requests = tuple(_request(row, layers[: i + 1], layers[i + 1 :]) for i, row in rows)
    settings: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.settings.items():
            settings[key] = settings.get(key, ()) + value if isinstance(value, tuple) else value
    reserve = merged_reserve(layers)
    given = dict.fromkeys(key for layer in layers for key in layer.reserve)
    defaults = (
        k for k in ("unused_cores", "per_vm_kib") if k in given and k not in reserve.stated()
    )
    settings["resets"] = (*settings.get("resets", ()), *defaults)
    spec = Spec(requests, reserve, **settings)
    check_spec(spec, [row.where for _, row in rows], most)
    return _without_unplanned(spec, [row for _, row in rows])


def _without_unplanned(spec: Spec, rows: Sequence[Row]) -> Spec:
    """The spec with its held domains and stated placements set apart from the VMs to plan."""
    stated = []
    for row in (row for row in rows if "placement" in row.values):
        from vmplace.spec.placement import stated_by  # only a spec file needs the readers

        stated.append(stated_by(row.values, row.where))
    existing = {row.values["domain"]: row for row in rows if "domain" in row.values}
    held = tuple(domain for domain, row in existing.items() if row.values.get("hold"))
    unplanned = {*held, *(entry.domain for entry in stated)}
    return replace(
        spec,
        vms=tuple(vm for vm in spec.vms if vm.domain not in unplanned),
        held=held,
        unrecorded=tuple(domain for domain in held if existing[domain].unrecorded),
        lifted=tuple(domain for domain, row in existing.items() if row.values.get("hold") is False),
        stated=tuple(stated),
    )


def unused_profiles(layers: Sequence[Layer], count: int | None = None) -> list[Notice]:
    """A notice for each profile that only lists VMs, and whose VMs give way to others."""
    used = _listing(layers, count)
    return [
        Notice(
            "profile-unused",
            f"{layer.source} has no effect: it only lists VMs, and those given after it replace "
            "them",
        )
        for i, layer in enumerate(layers)
        if layer.vms and i not in used and not (layer.defaults or layer.reserve or layer.settings)
    ]


def _listing(layers: Sequence[Layer], count: int | None) -> list[int]:
    """The layers whose VMs are planned. A profile's serve only where the user lists none."""
    own = [i for i, layer in enumerate(layers) if layer.vms and not layer.is_profile]
    profile = [i for i, layer in enumerate(layers) if layer.vms and layer.is_profile][-1:]
    lists_new = any("domain" not in row.values for i in own for row in layers[i].vms)
    return own if lists_new or (own and count is None) else profile + own


def _counted(rows: list[tuple[int, Row]], count: int) -> list[tuple[int, Row]]:
    new = [(i, row) for i, row in rows if "domain" not in row.values]
    if len(new) > 1:
        raise UsageError(
            f"--vms cannot tell which of the {len(new)} entries of vms to count",
            "drop --vms, and write count: on the entry that you mean",
        ).about("--vms")
    i, row = new[0] if new else (-1, Row({"name": "vm"}, "--vms"))
    counted = Row({"numbered": True, **row.values, "count": count}, row.where)
    return [(i, counted), *(entry for entry in rows if "domain" in entry[1].values)]


def _request(row: Row, below: Sequence[Layer], above: Sequence[Layer]) -> VmRequest:
    """The row over the defaults of its own and earlier layers, and under those of later ones."""
    existing = "domain" in row.values
    values = {**_defaults(below, existing), **row.values, **_defaults(above, existing)}
    check_entry(row.values, row.where)
    if existing:
        values["name"] = values["domain"]  # until its definition is read
        # A key that is set to its default, as in `realtime: false`, lifts what is recorded too.
        lifted = (k for k in REMEMBERED_KEYS if k in values and values[k] == _DEFAULTS[k])
        values["forget"] = (*values.get("forget", ()), *lifted)
    values.setdefault("count", None if "per" in values else 1)
    values.setdefault("numbered", values["count"] != 1)
    values.pop("placement", None)
    values["max_sizes"] = tuple(key for key in ("vcpus", "memory_kib") if values.get(key) == "max")
    values |= dict.fromkeys(values["max_sizes"])
    request = VmRequest.of(**values)
    check_request(request, row.where)
    return request


def _defaults(layers: Sequence[Layer], existing: bool) -> dict[str, Any]:
    return {
        key: value
        for layer in layers
        for key, value in layer.defaults.items()
        if not (existing and key in _NEW_ONLY)
    }


def merged_reserve(layers: Sequence[Layer]) -> Reserve:
    """The layers' reserves as one. A later way to set CPUs or memory replaces earlier ways."""
    values: dict[str, Any] = {}
    for layer in layers:
        for ways in RESERVE_PARTS.values():
            given = layer.reserve.keys() & ways
            if len(given) > 1:
                what = "CPUs" if "cpus" in ways else "memory"
                raise InvalidSpecError(
                    f"{layer.source}: the host's share of {what} is set in {len(given)} ways",
                    "keep one of them",
                )
            values = {key: value for key, value in values.items() if not (given and key in ways)}
        values.update(layer.reserve)
    return Reserve(**values)
