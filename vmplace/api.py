"""The steps of `vmplace plan` as functions. Import them from `vmplace`."""

import os
from collections.abc import Sequence
from pathlib import Path

from vmplace.domain.write import to_text
from vmplace.files import read_bytes
from vmplace.host.model import Host
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import list_guests
from vmplace.inventory.hosts import find_host
from vmplace.inventory.policy import find_policy
from vmplace.model.plan import Plan
from vmplace.model.request import Spec
from vmplace.placing.definitions import domain_trees
from vmplace.placing.place import place
from vmplace.spec.load import load_profile, read_spec, read_spec_file
from vmplace.spec.merge import merge
from vmplace.tuning.cmdline import cmdline_text

StrPath = str | os.PathLike[str]


def probe(source: StrPath | None = None, *, uri: str | None = None) -> Host:
    """The host that `source` describes, as for `--host`; else the one behind `uri`; else this."""
    return find_host(None if source is None else os.fspath(source), uri)


def load_spec(path: StrPath, *, profiles: Sequence[str] = ()) -> Spec:
    """The spec in a file, over these profiles."""
    file = Path(path)
    return merge([*map(load_profile, profiles), read_spec_file(read_bytes(file), file)])


def parse_spec(text: str = "{}", *, profiles: Sequence[str] = ()) -> Spec:
    """The spec in YAML or JSON text, over these profiles. Paths start at the working folder."""
    return merge([*map(load_profile, profiles), read_spec(text.encode(), "the spec", Path())])


def plan(
    host: Host,
    spec: Spec,
    *,
    existing: Sequence[StrPath] = (),
    uri: str | None = None,
    move_others: bool = False,
    policy: StrPath | None = None,
) -> Plan:
    """Place the spec's VMs, around the domains in the `existing` files and those behind `uri`.

    `policy` is as for `--policy`. This machine's own file is the default only if `uri` is local.
    """
    guests, local = None, False
    if uri:
        with connect(uri) as connection:
            guests, local = list_guests(connection), connection.local
    kept = find_policy(None if policy is None else Path(policy), this_machine=local)
    files = [Path(path) for path in existing]
    return place(host, spec, files, guests, kept, move_others=move_others, local=local)


def domain_xml(plan: Plan, *, uri: str | None = None) -> dict[str, str]:
    """Each VM's XML by name, with any passwords. `uri` is the one that `plan` was given."""
    return {name: to_text(tree) for name, tree in domain_trees(plan, uri).items()}


def kernel_cmdline(plan: Plan, *, legacy: bool | None = None) -> str:
    """The boot arguments to add. `legacy` is for Linux before 5.16; None goes by the host's."""
    return cmdline_text(plan, legacy=legacy).rstrip("\n")
