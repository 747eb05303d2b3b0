"""Where profiles are: the bundled ones by name, and users' own by path."""

import importlib
from pathlib import Path

from vmplace.errors import NotFoundError, suggest
from vmplace.spec.scalars import quoted

_FOLDER = Path(importlib.import_module("vmplace.profiles").__path__[0])


def profile_names() -> list[str]:
    """The names of the bundled profiles."""
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def profile_path(profile: str) -> Path:
    """The file of a profile. A value with a slash or a dot in it is a path already."""
    if "/" in profile or "." in profile:
        return Path(profile)
    name = profile.lower().replace("_", "-")
    if name not in profile_names():
        hint = suggest(name, profile_names())
        raise NotFoundError(
            f"there is no profile {quoted(profile)}", f"{hint} (for a file, write ./{profile})"
        )
    return _FOLDER / f"{name}.yaml"
