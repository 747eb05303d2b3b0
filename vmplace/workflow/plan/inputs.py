"""Everything that a user gives to shape a plan."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vmplace.errors import UsageError
from vmplace.frozen import frozen
from vmplace.host.model import Hypervisor
from vmplace.idset import IdSet
from vmplace.inventory.source import Source
from vmplace.limits import MAX_VMS
from vmplace.model.request import CpuPolicy, Max, Spec
from vmplace.notice import Notice
from vmplace.spec.merge import OPTIONS, Layer, Row, merge, unused_profiles
from vmplace.spec.scalars import parse_domain_source


@frozen
class PlanInputs:
    """[SPEC] and the options of `plan`. What is None or empty was not given."""

    spec: Path | None = None  # a spec file, or a saved plan
    profiles: tuple[str, ...] = ()
    vms: int | None = None
    vcpus: int | Max | None = None
    memory_kib: int | Max | None = None
    page_kib: int | None = None
    cpus: CpuPolicy | None = None
    base: Path | None = None
    domains: tuple[str, ...] = ()
    existing: tuple[Path, ...] = ()
    move_others: bool = False
    ignore_stopped: bool = False
    reserve_cpus: IdSet | None = None
    reserve_cores: int | None = None
    reserve_memory: Mapping[str, float] | None = None  # one field of Reserve, with its value
    host_source: str | None = None
    uri: str | None = None
    node_memory_kib: int | None = None
    hypervisor: Hypervisor | None = None
    legacy_cmdline: bool | None = None  # None: by the host's kernel
    policy: Path | None = None
    forget: tuple[str, ...] | None = None
    keep_topology: bool = False

    @property
    def source(self) -> Source:
        """Where the options say that the host is to be read from."""
        return Source(self.uri, self.host_source, self.node_memory_kib, self.existing, self.policy)


def spec_from(
    inputs: PlanInputs, data: bytes | None, most: int = MAX_VMS
) -> tuple[Spec, list[Notice]]:
    """The profiles, the spec file (whose content is `data`) and the flags as one, with notices."""
    layers = []
    if inputs.profiles or inputs.spec:
        from vmplace.spec.load import load_profile, read_spec_file

        layers = [load_profile(profile) for profile in inputs.profiles]
        if inputs.spec and data is not None:
            layers.append(read_spec_file(data, inputs.spec))
    layers.append(_flags(inputs))
    spec = replace(merge(layers, inputs.vms, most), ignore_stopped=inputs.ignore_stopped)
    if all(vm.domain for vm in spec.vms) and (inputs.vcpus or inputs.memory_kib or inputs.base):
        raise UsageError(
            "--vcpus, --memory and --base are for new VMs, and an existing domain keeps its size",
            "to resize one, write a spec such as vms: [{domain: NAME, vcpus: 8, memory: 16GiB}]",
        )
    if inputs.keep_topology:
        if not any(vm.domain for vm in spec.vms):
            raise UsageError("--keep-topology is for domains that exist", "name one with --domain")
        kept = (replace(vm, keep_topology=bool(vm.domain)) for vm in spec.vms)
        spec = replace(spec, vms=tuple(kept))
    return spec, unused_profiles(layers, inputs.vms)


def _flags(inputs: PlanInputs) -> Layer:
    def given(**values: object) -> dict[str, object]:
        return {key: value for key, value in values.items() if value is not None}

    return Layer(
        OPTIONS,
        vms=tuple(
            Row({"domain": parse_domain_source(name, Path())}, "--domain")
            for name in inputs.domains
        ),
        defaults=given(
            vcpus=inputs.vcpus,
            memory_kib=inputs.memory_kib,
            page_kib=inputs.page_kib,
            cpus=inputs.cpus,
            forget=inputs.forget,
            base=inputs.base and str(inputs.base.absolute()),
        ),
        reserve=given(
            cpus=inputs.reserve_cpus,
            cores_per_node=inputs.reserve_cores,
            **inputs.reserve_memory or {},
        ),
        settings=given(hypervisor=inputs.hypervisor),
    )
