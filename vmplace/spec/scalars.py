"""Single values from the text that users type, in spec files and flags alike."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from vmplace.errors import BadValueError, InputError, PastLimitError, suggest
from vmplace.idset import IdSet, parse_ids
from vmplace.limits import MAX_NODES
from vmplace.model.request import NO_HUGE_PAGES, REMEMBERED_KEYS, CpuPolicy, Max
from vmplace.units import GIB, MIB, parse_size

NAME = r"\w[\w.+-]{0,63}"
CPUS_ARE_CHOSEN = "vmplace chooses the CPUs: limit a VM with nodes, or keep some with set_aside"
_PCI = r"(?:pci_)?(?:([0-9a-f]{4,8})[:_])?([0-9a-f]{2})[:_]([01][0-9a-f])[._]([0-7])"
_CURLY = "“”„‘’‚«»"  # noqa: RUF001
_SUFFIX = r"\.(?:qcow2?|raw|img|iso|vmdk|vdi|vhdx?|qed|xml)"
# One path ends and another begins: a separator comes before a root, or between two file names.
_PATHS = re.compile(
    rf"[\s,;](?:~|\.\.?)?/|{_SUFFIX}[\s,;].*{_SUFFIX}$|{_SUFFIX}[,;]$", re.IGNORECASE
)
_YES, _NO = ("true", "yes", "on"), ("false", "no", "off")


def quoted(text: str) -> str:
    """A user's text for a message: in quotes, short, and without control characters."""
    shown = "".join(c if c.isprintable() else "?" for c in text[:60])
    return f'"{shown}..."' if len(text) > 60 else f'"{shown}"'


def bad(text: str, problem: str, hint: str) -> InputError:
    """The error for a value that a user typed. `problem` follows the value."""
    return BadValueError(f"{quoted(text)} {problem}", hint)


def parse_whole(text: str, least: int, most: int) -> int:
    """A decimal number within bounds. A leading zero does not make it octal."""
    match = re.fullmatch(r"\+?([0-9]{1,18})(?:\.0)?", text)
    hint = f"write a whole number from {least} to {most}"
    if not match:
        raise bad(text, "is not a whole number", hint)
    if not least <= int(match[1]) <= most:
        raise BadValueError(f"{match[1]} is out of range", hint)
    return int(match[1])


def parse_percent(text: str, least: int, most: int) -> float:
    """`85%` or `85` as 0.85. The bounds are in percent."""
    try:
        return parse_whole(text.removesuffix("%").strip(), least, most) / 100
    except InputError as error:
        raise error.reworded(
            error.message, f"write a percentage from {least}% to {most}%"
        ) from error


def parse_positive(text: str) -> float:
    """A number above zero, which may have a fraction."""
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,9}", text) or not 0 < float(text) <= 1000:
        raise bad(text, "is not a number above 0 and up to 1000", "write one such as 2 or 0.5")
    return float(text)


def parse_switch(text: str) -> bool:
    """True or false, in any of YAML's spellings."""
    if text.lower() not in _YES + _NO:
        raise bad(text, "is neither true nor false", "write true or false")
    return text.lower() in _YES


def parse_choice(text: str, choices: Sequence[str]) -> str:
    """One of a few words, in any letter case."""
    word = text.lower().replace("_", "-")
    for choice in choices:
        if choice.replace("_", "-") == word:
            return choice
    raise bad(text, "is not one of the choices", suggest(word, choices))


def parse_cpu_policy(text: str) -> str:
    """A VM's `cpus`, which those who know other tools may take for a count or a list."""
    if not text[:1].isdigit():
        return parse_choice(text, get_args(CpuPolicy))
    raise bad(
        text,
        f"is not one of the choices: {', '.join(get_args(CpuPolicy))}",
        "for the number of vCPUs, use vcpus" if text.isdigit() else CPUS_ARE_CHOSEN,
    )


def parse_forget(text: str) -> tuple[str, ...]:
    """Keys that a domain's metadata remembers, with commas between them, or `all`."""
    words = [word.strip().lower().replace("-", "_") for word in text.split(",")]
    for word in words:
        if word not in (choices := (*REMEMBERED_KEYS, "all")):
            raise BadValueError(f"{quoted(word)} is not a remembered key", suggest(word, choices))
    return tuple(key for key in REMEMBERED_KEYS if key in words or "all" in words)


def parse_memory(text: str) -> int:
    """KiB of a VM's memory."""
    kib = parse_size(text)
    if kib < MIB:
        raise bad(text, "is too little memory", "write a size such as 4GiB")
    return kib


def or_max(parse: Callable[..., int]) -> Callable[..., int | Max]:
    """A parser of a size that also takes `max`, for all that fits."""
    return lambda text, *bounds: "max" if text.lower() == "max" else parse(text, *bounds)


def parse_page_size(text: str) -> int:
    """KiB in one huge page."""
    kib = parse_size(text)
    if kib & (kib - 1) or not 64 <= kib <= 16 * GIB:
        raise bad(text, "is not a huge page size", "write the size of one page, as 1G or 2M")
    return kib


def parse_hugepages(text: str) -> int:
    """KiB in one huge page, or NO_HUGE_PAGES."""
    if text.lower() in ("none", *_NO):
        return NO_HUGE_PAGES
    if not text[:1].isdigit():
        raise bad(text, "is not a huge page size", "write 1G, 2M or none")
    return parse_page_size(text)


def parse_memory_share(text: str) -> dict[str, float]:
    """The field of `Reserve` that `10%` or `12GiB` sets, with its value."""
    if not text.endswith("%"):
        return {"total_memory_kib": parse_size(text)}
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,9})?\s*%", text):
        raise bad(text, "is not a share below 100%", "write one such as 10%, or a size")
    return {"memory_percent": float(text[:-1])}


def parse_cpus(text: str) -> IdSet:
    """At least one id, as in `0-3,8`."""
    ids = parse_ids(text)
    if not ids:
        raise bad(text, "leaves no id", "write ids such as 0-3,8")
    return ids


def parse_nodes(text: str) -> IdSet:
    """At least one node id."""
    ids = parse_cpus(text)
    if max(ids) >= MAX_NODES:
        raise PastLimitError(f"node {max(ids)} is past the limit", f"nodes run to {MAX_NODES - 1}")
    return ids


def parse_name(text: str) -> str:
    """A name that is safe as a file name and as a libvirt domain name."""
    if not re.fullmatch(NAME, text) or len(text.encode()) > 200:
        raise bad(
            text,
            "is not safe as a file name",
            "use up to 64 letters, digits and _ . + -, and start with a letter or digit",
        )
    return text


def parse_id(text: str) -> str:
    """The id of a spec, which its VMs record."""
    if not re.fullmatch(NAME, text):
        raise bad(
            text,
            "cannot be the id of a spec",
            "use up to 64 letters, digits and _ . + -, as in id: site-a",
        )
    return text


def is_label(text: str) -> bool:
    """Whether a word in lower case can name a label of a fleet's hosts."""
    return bool(re.fullmatch(r"[a-z][a-z0-9_./]{0,62}", text))


def parse_level(text: str) -> str:
    """`l3`, `node`, `socket`, `host`, or the name of a label, spelled as keys are."""
    word = text.lower().replace("-", "_")
    if not is_label(word):
        raise bad(text, "is not a level", "write l3, node, socket, host, or a label")
    return word


def parse_line(text: str) -> str:
    """One line of printable text."""
    if not text.isprintable() or len(text) > 1000:
        raise bad(
            text,
            "is too long, or holds a control character",
            "write one line of up to 1000 characters",
        )
    return text


def parse_reference(text: str) -> str:
    """The name or path of something. YAML and shells take curly quotes as a part of it."""
    if text and (text[0] in _CURLY or text[-1] in _CURLY):
        raise bad(
            text,
            "is in curly quotes, which would become part of it",
            "take them out, or type straight ones",
        )
    return parse_line(text)


def parse_one_name(text: str) -> str:
    """A name in a list, where a comma or a semicolon would be a mistaken way to give several."""
    if re.search(r"[,;]", re.sub(r"\[[^]]+\]", "", text)):  # not within a pattern's brackets
        raise _several(text, "names")
    return parse_reference(text)


def _several(text: str, things: str) -> InputError:
    items = ", ".join(quoted(item) for item in re.split(r"[\s,;]+", text.strip(",; "))[:3])
    return bad(
        text,
        f"looks like several {things} in one value",
        f"where the key takes several, write them as a list: [{items}]",
    )


def parse_pci(text: str) -> str:
    """A PCI address as lspci, sysfs or virsh print it, in the form `0000:41:00.0`."""
    match = re.fullmatch(_PCI, text.lower())
    if len(re.findall(_PCI, text.lower())) > 1:
        raise _several(text, "addresses")
    if not match:
        raise bad(text, "is not a PCI address", "write one as lspci -D does: 0000:41:00.0")
    return "{}:{}:{}.{}".format(*match.groups(default="0000"))


def parse_device(text: str) -> str:
    """A PCI address or the name of a network interface."""
    if re.search(r"[\s,;]", parse_reference(text)):
        raise _several(text, "devices")
    return parse_pci(text) if ":" in text or text.startswith("pci_") else text


def parse_network(text: str) -> str:
    """A libvirt network's name, or `bridge:NAME`."""
    kind, colon, bridge = parse_one_name(text).partition(":")
    if " " in bridge.strip():  # a network's name may have a space, but an interface's may not
        raise _several(text, "networks")
    if not colon:
        return text
    if kind.lower() != "bridge" or not bridge.strip():
        raise bad(text, "is not a network", "write a libvirt network's name, or bridge:NAME")
    return f"bridge:{bridge.strip()}"


def parse_path(text: str, folder: Path) -> str:
    """An absolute path. A relative one starts at `folder`."""
    if "://" in text:
        raise bad(text, "is not a path", "give a file or device; for others, use base XML")
    path = Path(parse_reference(text))
    path = (path.expanduser() if path.parts[:1] == ("~",) else folder / path).absolute()
    if _PATHS.search(text) and not os.path.lexists(path):
        raise _several(text, "paths")
    return str(path)


def parse_domain_source(text: str, folder: Path) -> str:
    """An existing domain's name, or the absolute path of its XML file."""
    return parse_path(text, folder) if names_a_file(text) else parse_reference(text)


def parse_domain_name(text: str) -> str:
    """An existing domain's name, even one that ends in .xml."""
    if "/" in text:
        raise bad(text, "is not a domain's name", "for a file, write domain: PATH")
    return parse_line(text)


def names_a_file(text: str) -> bool:
    """Whether a word that stands for a domain is the path of its XML."""
    return "/" in text or text.lower().endswith(".xml")
