"""A plan's files, written together or not at all."""

from collections.abc import Iterable
from pathlib import Path

from vmplace.domain.secrets import has_secrets
from vmplace.domain.write import to_text
from vmplace.errors import BadValueError, UsageError, WouldLoseDataError
from vmplace.files import write_files
from vmplace.inventory.planfile import dump_plan
from vmplace.model.plan import Plan
from vmplace.notice import Notice
from vmplace.phrases import listed
from vmplace.tuning.cmdline import cmdline_text
from vmplace.workflow.plan.definitions import domain_trees
from vmplace.workflow.plan.planning import FleetPlan


def write_plans(planned: FleetPlan, out_dir: Path, legacy: bool | None) -> list[Notice]:
    """Write each host's NAME.xml with its secrets, plan.json and cmdline.txt. Returns notices.

    The hosts of a fleet get a folder each.
    """
    files: dict[Path, str] = {}
    private: set[Path] = set()
    secret: list[Path] = []
    for host, plan in planned.plans.items():
        folder, uri = out_dir / host, planned.uris[host]
        if path := next(filter(Path.is_file, (folder.parent, folder)), None):
            raise UsageError(f"{path} is a file", "give --out-dir a folder")
        trees = {folder / _file_name(name): tree for name, tree in domain_trees(plan, uri).items()}
        files |= {path: to_text(tree) for path, tree in trees.items()}
        files[folder / "plan.json"] = dump_plan(plan)
        files[folder / "cmdline.txt"] = cmdline_text(plan, legacy=legacy)
        _spare_bases(plan, trees)
        # No search finds every secret, so all XML that vmplace did not write by itself is private.
        inherited = {vm.name for vm in plan.vms if vm.request.base or not vm.request.is_new}
        private |= {
            path
            for path, tree in trees.items()
            if path.stem in inherited or tree.find("uuid") is not None  # as on a connection
        }
        secret += [path for path in trees if path in private and has_secrets(trees[path])]
    write_files(files, private)
    notices = [
        Notice("file-is-private", f"{path} holds a password, so only you can read it")
        for path in sorted(secret)
    ]
    for folder in (out_dir / host for host in {**planned.plans, **planned.uris}):
        if strays := sorted(path.name for path in folder.glob("*.xml") if path not in files):
            text = f"{folder} also holds {listed(strays)}, not from this plan"
            notices.append(Notice("stray-files", text))
    return notices


def _file_name(name: str) -> str:
    if "/" in name or not name.isprintable():
        raise BadValueError(f"the name {name!r} is not safe as a file name", "rename the domain")
    return f"{name}.xml"


def _spare_bases(plan: Plan, paths: Iterable[Path]) -> None:
    """Refuse to write a VM's XML over the base that it was made from."""
    for base in {vm.request.base for vm in plan.vms if vm.request.base and vm.request.is_new}:
        if Path(base).resolve() in {path.resolve() for path in paths}:
            raise WouldLoseDataError(
                f"--out-dir would overwrite the base {base}", "choose another folder"
            )
