"""`$name` and `${name}`, which stand for a VM's name in its disks' paths and in its base."""

import re

from vmplace.errors import BadValueError

_NAME = re.compile(r"\$name|\$\{name\}")
_OTHER = re.compile(r"\$\{(?!name\})[^}]{0,40}\}?")


def has_name(text: str) -> bool:
    """Whether the text comes out differently for each VM."""
    return bool(_NAME.search(text))


def with_name(text: str, name: str) -> str:
    """The text for the VM of this name."""
    return _NAME.sub(lambda _: name, text)


def path_with_name(path: str, name: str) -> str:
    """Likewise for a path, in which any other `${...}` is a mistake."""
    if unknown := _OTHER.search(path):
        raise BadValueError(
            f'the path {path!r} of "{name}" has {unknown[0]!r}, which vmplace does not fill in',
            "write the path out; only $name and ${name} are replaced, by the VM's name",
        ).about(name)
    return with_name(path, name)
