"""Prometheus's text format."""

from collections.abc import Iterable, Mapping

Sample = tuple[Mapping[str, str], int]  # labels and a value

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def gauge(name: str, meaning: str, samples: Iterable[Sample]) -> str:
    """A gauge's heading, and a line for each sample."""
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} gauge"]
    for labels, value in samples:
        pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
        lines.append(f"{name}{{{pairs}}} {value}")
    return "\n".join(lines) + "\n"
