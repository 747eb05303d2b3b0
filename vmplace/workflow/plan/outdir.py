"""A plan's files, written together or not at all."""

from collections.abc import Iterable, Mapping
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
from vmplace.workflow.plan.inputs import PlanInputs


def write_plan(plan: Plan, folder: Path, inputs: PlanInputs) -> list[Notice]:
    """Write NAME.xml with its secrets for each VM, plan.json and cmdline.txt. Returns notices."""
    return write_plans({folder: (plan, inputs.uri)}, inputs.legacy_cmdline)


def write_plans(
    plans: Mapping[Path, tuple[Plan, str | None]], legacy: bool | None, unused: Iterable[Path] = ()
) -> list[Notice]:
    """Likewise for a plan and its connection in each folder. `unused` folders get no files."""
    files: dict[Path, str] = {}
    private: set[Path] = set()
    secret: list[Path] = []
    for folder, (plan, uri) in plans.items():
        for path in (path for path in (folder.parent, folder) if path.is_file()):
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
    for folder in (*plans, *unused):
        if strays := sorted(path.name for path in folder.glob("*.xml") if path not in files):
            text = f"{folder} also holds {listed(strays)}, not from this plan"
            notices.append(Notice("stray-files", text))
    return notices


def _file_name(name: str) -> str:
    if "/" in name or not name.isprintable():
        raise BadValueError(f"the name {name!r} is not safe as a file name", "rename the domain")
    return f"{name}.xml"


def _spare_bases(plan: Plan, paths: Iterable[Path]) -> None:
    """A base is not the VM made from it, so it must not be replaced by one."""
    for base in {vm.request.base for vm in plan.vms if vm.request.base and vm.request.is_new}:
        if Path(base).resolve() in {path.resolve() for path in paths}:
            raise WouldLoseDataError(
                f"--out-dir would overwrite the base {base}", "choose another folder"
            )
