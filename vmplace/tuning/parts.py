"""A part of a host's configuration: files that belong together, with their commands."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from vmplace.templating import render
from vmplace.tuning.merge import BootChange


@dataclass(frozen=True)
class Part:
    """Files by their path under `/`, and the commands that follow copying or precede deleting."""

    name: str  # by which a script picks it
    title: str
    about: str
    files: Mapping[str, str] = field(default_factory=dict)
    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    refresh: tuple[str, ...] = ()  # run after either copying or deleting
    tools: Mapping[str, str] = field(default_factory=dict)  # scripts that `start` and `stop` run

    @property
    def install(self) -> list[str]:
        """The commands that install it, from the folder that the files were written to."""
        return [*self._on_files("install"), *self.refresh, *self.start]

    @property
    def remove(self) -> list[str]:
        """The commands that remove it, from the same folder."""
        return [*self.stop, *self._on_files("remove"), *self.refresh]

    def _on_files(self, action: str) -> list[str]:
        return [f"sh files.sh {action} {' '.join(self.files)}"] if self.files else []


def service(name: str, title: str, about: str, files: Mapping[str, str], template: str) -> Part:
    """A part whose unit runs /etc/vmplace/NAME.sh at boot, and pulls in the part's mount units."""
    unit = f"vmplace-{name}.service"
    mounts = [path.rpartition("/")[2] for path in files if path.endswith(".mount")]
    text = render(f"host/{template}.service.j2", name=name, title=title, mounts=mounts)
    return Part(
        name,
        title,
        about,
        {**files, f"etc/systemd/system/{unit}": text},
        start=(f"systemctl enable {unit}",),
        stop=(f"systemctl disable {unit}",),
        refresh=("systemctl daemon-reload",),
    )


def key_pattern(keys: Iterable[str]) -> str:
    """An extended regular expression for any of these names of boot arguments."""
    return "|".join(key.replace(".", r"\.").replace("_", "[-_]") for key in keys)


def grub_part(title: str, variable: str, change: BootChange) -> Part:
    """A drop-in that merges when GRUB's menu is made, so it follows later edits of the defaults."""
    text = render(
        "host/grub.cfg.j2",
        variable=variable,
        keys=key_pattern(change.keys),
        unseen=key_pattern(change.unseen),
        added=" ".join(change.added),
    )
    return Part(
        "grub",
        title,
        "For Debian and Ubuntu. Leaves /etc/default/grub as it is.",
        {"etc/default/grub.d/zz-vmplace.cfg": text},
        refresh=("update-grub",),
    )
