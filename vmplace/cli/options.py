"""The options that commands share, so that each means the same everywhere."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from vmplace.capacity.reserve import DEFAULT_CORES, DEFAULT_MEMORY
from vmplace.cli.output import notice
from vmplace.errors import InputError
from vmplace.host.model import Hypervisor
from vmplace.limits import MAX_CPUS, MAX_FLEET_VMS, MAX_VCPUS
from vmplace.model.request import REMEMBERED_KEYS, CpuPolicy
from vmplace.spec import scalars
from vmplace.spec.profiles import profile_names
from vmplace.workflow.plan.inputs import PlanInputs

Command = TypeVar("Command", bound=Callable[..., Any])


def parsed(parse: Callable[..., object], *bounds: int) -> Callable[..., object]:
    """A callback that reads an option's text as a spec file's would be read."""

    def callback(_: click.Context, option: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text.strip(), *bounds)
        except InputError as error:
            raise error.reworded(f"{option.opts[0]}: {error.message}") from error

    return callback


def names_or_files(names: Callable[[], Iterable[str]]) -> Callable[..., Sequence[object]]:
    """Shell completion that offers the names that match, and files when none does."""

    def complete(_: click.Context, __: click.Parameter, start: str) -> Sequence[object]:
        from click.shell_completion import CompletionItem

        found = [CompletionItem(name) for name in names() if name.startswith(start)]
        return found or [CompletionItem(start, type="file")]

    return complete


def _host_names() -> Iterable[str]:
    from vmplace.host.bundled import NAMES

    return NAMES


def _last_host(context: click.Context, option: click.Parameter, given: Sequence[str]) -> str | None:
    """As with any option, the last one counts. But whoever names two hosts may mean both."""
    if len(set(given)) > 1 and not context.resilient_parsing:
        notice(
            f"{option.opts[-1]} was given {len(given)} times, and only the last, {given[-1]}, is "
            "used; to work on several hosts, list them in a file for --fleet"
        )
    return given[-1] if given else None


def _choice(choices: Iterable[str]) -> Any:
    return click.Choice(tuple(choices), case_sensitive=False)


PATH = click.Path(path_type=Path, readable=False)  # those who read it give the better message

host_option = click.option(
    "--host",
    "host_source",
    metavar="SRC",
    multiple=True,
    callback=_last_host,
    shell_complete=names_or_files(_host_names),
    help="A bundled host's name, or a snapshot, sysfs folder or archive, capabilities XML, hwloc "
    "XML, or lscpu -e text with or without numactl -H. Default: the host behind the connection, "
    "else this machine.",
)
connect_option = click.option(
    "-c",
    "--connect",
    "uri",
    metavar="URI",
    multiple=True,
    callback=_last_host,
    help="The libvirt connection, such as qemu:///system.",
)
fleet_option = click.option(
    "--fleet", type=PATH, metavar="FILE", help="A file that lists several hosts, with labels."
)
node_memory_option = click.option(
    "--node-memory",
    "node_memory_kib",
    metavar="SIZE",
    callback=parsed(scalars.parse_memory),
    help="The memory of each node, for a host description that lacks it.",
)
reserve_cpus_option = click.option(
    "--reserve-cpus",
    metavar="LIST",
    callback=parsed(scalars.parse_cpus),
    help="The CPUs that the host keeps, such as 0-1,64-65.",
)
reserve_cores_option = click.option(
    "--reserve-cores",
    metavar="N",
    callback=parsed(scalars.parse_whole, 0, MAX_CPUS),
    help=f"Cores that the host keeps on each node. {DEFAULT_CORES}",
)
reserve_memory_option = click.option(
    "--reserve-memory",
    metavar="SIZE|N%",
    callback=parsed(scalars.parse_memory_share),
    help=f"Memory that the host keeps: a size in all, or a share of each node. {DEFAULT_MEMORY}",
)
policy_option = click.option(
    "--policy",
    type=PATH,
    metavar="FILE",
    help="The host's reserve and set_aside. Default: /etc/vmplace/host.yaml for this machine, "
    "else what the host remembers from the last apply.",
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")


def format_option(*choices: str) -> Callable[[Command], Command]:
    """`--format`, with the first choice as its default."""
    return click.option(
        "--format",
        "output_format",
        type=_choice(choices),
        default=choices[0],
        show_default=True,
        help="What to print.",
    )


_forgotten = parsed(scalars.parse_forget)
forget_option = click.option(
    "--forget",
    metavar="KEY,...",
    multiple=True,
    callback=lambda c, option, texts: _forgotten(c, option, ",".join(texts) or None),
    shell_complete=lambda _, __, start: [k for k in REMEMBERED_KEYS if k.startswith(start)],
    help="Lift what the plan's domains remember of these spec keys, such as nodes, or all.",
)
_PLAN_OPTIONS = (
    click.argument("spec", required=False, type=PATH),
    click.option(
        "--vms",
        metavar="N",
        callback=parsed(scalars.parse_whole, 1, MAX_FLEET_VMS),
        help="The number of equal new VMs.",
    ),
    click.option(
        "--vcpus",
        metavar="N|max",
        callback=parsed(scalars.or_max(scalars.parse_whole), 1, MAX_VCPUS),
        help="vCPUs of every new VM. Default: in proportion to its memory, or else max.",
    ),
    click.option(
        "--memory",
        "memory_kib",
        metavar="SIZE|max",
        callback=parsed(scalars.or_max(scalars.parse_memory)),
        help="Memory of every new VM, such as 16GiB. Default: in proportion to its vCPUs, or else "
        "max, which is all that fits.",
    ),
    click.option(
        "--hugepages",
        "page_kib",
        metavar="1G|2M|none",
        callback=parsed(scalars.parse_hugepages),
        shell_complete=lambda _, __, start: [
            s for s in ("1G", "2M", "none") if s.startswith(start)
        ],
        help="Huge page size of every VM. Default: the largest that suits a new dedicated VM.",
    ),
    click.option(
        "--cpus",
        metavar="POLICY",
        callback=parsed(scalars.parse_cpu_policy),
        shell_complete=lambda _, __, start: [p for p in get_args(CpuPolicy) if p.startswith(start)],
        help="How every VM holds its CPUs: dedicated (whole cores), one-per-core "
        "(whole cores, with one vCPU on each), shared (a pool) or auto (numad decides). "
        "Default: dedicated. A plan that has more VMs than free cores makes them shared.",
    ),
    click.option(
        "--profile",
        "profiles",
        metavar="NAME|FILE",
        multiple=True,
        shell_complete=names_or_files(profile_names),
        help="A partial spec to start from; see `vmplace profiles`. Repeatable.",
    ),
    click.option(
        "--base", type=PATH, metavar="FILE", help="Domain XML that every new VM starts from."
    ),
    click.option(
        "--domain",
        "domains",
        metavar="NAME|FILE",
        multiple=True,
        shell_complete=names_or_files(tuple),
        help="Place an existing domain anew, keeping its size. Repeatable.",
    ),
    click.option(
        "--keep-topology",
        is_flag=True,
        help="Keep all that the guest of a --domain sees, as a migration's destination must.",
    ),
    click.option(
        "--move-others",
        is_flag=True,
        help="If the VMs do not fit, move as few other domains as will make room.",
    ),
    click.option(
        "--ignore-stopped",
        is_flag=True,
        help="Use what stopped domains are pinned or bound to, for guests that run in turn.",
    ),
    click.option(
        "--existing",
        type=PATH,
        metavar="FILE",
        multiple=True,
        help="Count a domain's CPUs and memory as taken; or a folder of them. Repeatable.",
    ),
    forget_option,
    policy_option,
    reserve_cpus_option,
    reserve_cores_option,
    reserve_memory_option,
    host_option,
    connect_option,
    node_memory_option,
    click.option(
        "--hypervisor",
        type=_choice(get_args(Hypervisor)),
        help="The domain type. Default: the connection's, else kvm.",
    ),
    click.option(
        "--legacy-cmdline",
        is_flag=True,
        help="Write kernel arguments for Linux before 5.16, which has no per-node page counts.",
    ),
)


def plan_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add [SPEC] and the options that shape a plan, and pass them on as `inputs`."""

    @functools.wraps(command)
    def with_inputs(*args: Any, **values: Any) -> None:
        given = {field.name: values.pop(field.name) for field in dataclasses.fields(PlanInputs)}
        given["legacy_cmdline"] = given["legacy_cmdline"] or None
        command(*args, inputs=PlanInputs(**given), **values)

    for option in reversed(_PLAN_OPTIONS):
        option(with_inputs)
    return with_inputs
