"""Spec files and profiles, which share one format, into layers."""

import re
from dataclasses import replace
from pathlib import Path
from typing import cast

from vmplace.errors import InputError, InvalidSpecError, PastLimitError, WrongFormatError
from vmplace.files import decode, read_bytes
from vmplace.limits import MAX_SPEC_BYTES
from vmplace.model.policy import HostPolicy
from vmplace.model.request import Spec
from vmplace.spec.checks import check_set_aside
from vmplace.spec.merge import Layer, Row, merged_reserve
from vmplace.spec.profiles import profile_path
from vmplace.spec.settings import POLICY, SPEC
from vmplace.spec.tree import Node, read_tree

_EXAMPLES = {
    "spec": ("vms", "[{name: db, vcpus: 8, memory: 32GiB}]"),
    "policy": ("reserve", "{cores_per_node: 1, memory: 10%}"),
    "fleet": ("hosts", "[{name: kvm1, connect: URI}]"),
}
# The heading of a spec that the `export` of release 0.2.0 wrote.
_EXPORTED_WITH_HOLDS = re.compile(
    rb"Take[\s#]+`hold:[\s#]+true`[\s#]+out[\s#]+of[\s#]+an[\s#]+entry"
)


def load_profile(profile: str) -> Layer:
    """A bundled profile by its name, or a user's own by its path."""
    path = profile_path(profile)
    layer = read_spec(read_bytes(path), f"profile {profile}", folder_of(path))
    return replace(layer, is_profile=True)


def read_spec_file(data: bytes, path: Path) -> Layer:
    """The spec that was read from `path`."""
    return read_spec(data, str(path), folder_of(path))


def folder_of(path: Path) -> Path:
    """Where relative paths start: beside the file, or for a pipe, here."""
    return path.resolve().parent if path.is_file() else Path()


def read_spec(data: bytes, source: str, folder: Path) -> Layer:
    """The layer in YAML or JSON text, whose relative paths start at `folder`."""
    values = SPEC.read(top_level(data, source, "spec"), "the spec", folder)
    if "vms" in values and _EXPORTED_WITH_HOLDS.search(data):
        values["vms"] = _with_exported_holds(values["vms"], decode(data, source), source)
    values.pop("version", None)
    if groups := values.pop("apart", ()) + values.pop("together", ()):
        values["groups"] = groups
    if empty := tuple(key for key in ("reserve", "set_aside") if not values.get(key, True)):
        values["resets"] = empty
    parts = {k: values.pop(k) for k in ("description", "vms", "defaults", "reserve") if k in values}
    return Layer(source, **parts, settings=values)


def _with_exported_holds(rows: tuple[Row, ...], text: str, source: str) -> tuple[Row, ...]:
    """Mark the holds that `export` set, each under a comment. No user asked for those."""
    lines = enumerate(text.splitlines(), start=2)
    commented = {f"{source}, line {below}" for below, line in lines if line.startswith("  # ")}
    return tuple(row._replace(unrecorded=row.where in commented) for row in rows)


def read_policy_file(path: Path) -> HostPolicy:
    """A host's policy: a file with a spec's `reserve`, `set_aside` and `enforce`."""
    source = str(path)
    root = top_level(read_bytes(path), source, "policy")
    for key, node in cast(dict[str, Node], root.value).items():
        if key in SPEC.schema["properties"] and key not in POLICY.schema["properties"]:
            raise node.error(
                f"{key} belongs in a spec, not in a policy",
                "keep only reserve:, set_aside: and enforce: here, and give the spec to plan or "
                "apply",
            )
    values = POLICY.read(root, "the policy", Path())
    reserve = merged_reserve([Layer(source, reserve=values.get("reserve", {}))])
    entries = tuple(entry for entry in values.get("set_aside", ()) if not entry.lifts)
    try:
        check_set_aside(Spec((), reserve, entries))
    except InputError as error:
        raise error.reworded(f"{source}: {error}") from error
    return HostPolicy(reserve, entries, source, enforce=values.get("enforce", True))


def top_level(data: bytes, source: str, kind: str) -> Node:
    """The mapping that a spec, a policy or a fleet file holds."""
    key, example = _EXAMPLES[kind]
    example = f"a {kind} is YAML, such as {key}: {example}"
    if len(data) > MAX_SPEC_BYTES:
        raise PastLimitError(
            f"{source} is larger than the limit of {MAX_SPEC_BYTES >> 20} MiB for a {kind}",
            "check that it is the file you meant; defaults: and count: keep a spec short",
        )
    text = decode(data, source)
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        raise WrongFormatError(
            f"{source} is XML, not a {kind}",
            "pass a domain with --domain or --existing (once for each file), a host with --host",
        )
    root = read_tree(text, source)
    if root is None:
        raise InvalidSpecError(f"{source} is empty", example)
    if not isinstance(root.value, dict):
        raise WrongFormatError(f"{source} is not a {kind}: it has no keys such as {key}:", example)
    # Editors put $schema in JSON, and x-NAME is a place for anchors.
    keys = {k: v for k, v in root.value.items() if k != "$schema" and not k.startswith("x_")}
    return root._replace(value=keys)
