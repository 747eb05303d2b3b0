"""A host's configuration as JSON, for a program that installs it."""

from collections.abc import Sequence

from vmplace.formats.codec import dump_document
from vmplace.notice import Notice
from vmplace.tuning.hostconfig import HostConfig

VERSION = 1


def host_config_json(config: HostConfig, notices: Sequence[Notice]) -> str:
    """The document of `host-config --format json`, which needs no folder.

    It has `files` (the text of each, by its path), `parts` (each with `name`, `title`, `files`, and
    its `install` and `remove` commands), `boot` (the plan's `arguments`, and whether they are
    `in_effect`, or null if that is unknown) and `notices`.
    """
    parts = [
        {
            "name": part.name,
            "title": part.title,
            "files": list(part.files),
            "install": part.install,
            "remove": part.remove,
        }
        for part in config.parts
    ]
    boot = {"arguments": config.boot.added, "in_effect": config.boot.in_effect}
    body = {"boot": boot, "parts": parts, "files": config.files, "notices": notices}
    return dump_document("host-config", VERSION, body)
