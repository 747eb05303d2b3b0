"""Runs the seeded scenarios and the stored samples, with all of vmplace's sentences garbled.

`python -m tests.support.rewording FOLDER SEEDS [KEPT...]` prints what each command decided, as
JSON. Nothing is garbled if KEPT is "vmplace". Otherwise two things are:

- Each literal of the source that reads like prose, except in the modules that KEPT names. Every
  literal is garbled in its own way, so a phrase no longer matches its copy in another place.
- The whole text of each notice, reason and error, which then holds no names or numbers either.
"""

import ast
import contextlib
import hashlib
import json
import os
import re
import sys
import zlib
from importlib.machinery import SourceFileLoader
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "formats"
_PROSE = re.compile(r"[a-z]{2}[,;:]? [a-z]{2}|^ [a-z]{2,} $")
_CODE = re.compile(r"@|\\|^<|::|\w\(|^\w+: \w+$")  # XPath, a regular expression, XML or YAML
_WORD = re.compile(r"\{[^}]*\}|([a-z]+)")  # but not a field for `str.format`


class _Garbler(ast.NodeTransformer):
    def __init__(self, module):
        self.module = module

    def visit_Expr(self, node):
        return node if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Constant(self, node):
        text = node.value
        if isinstance(text, str) and _PROSE.search(text) and not _CODE.search(text):
            salt = zlib.crc32(f"{self.module} {node.lineno} {node.col_offset}".encode())
            node.value = _WORD.sub(lambda m: f"{m[1][::-1]}{salt % 997}" if m[1] else m[0], text)
        return node


def _garble_literals(kept):
    plain = SourceFileLoader.get_code

    def get_code(loader, name):
        if name.partition(".")[0] != "vmplace" or name.startswith(kept):
            return plain(loader, name)
        tree = _Garbler(name).visit(ast.parse(loader.get_source(name)))
        return compile(tree, loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code


def _garble_messages():
    from vmplace.errors import VmplaceError
    from vmplace.notice import Notice

    def opaque(text):
        return (
            text if text.startswith("said ") else f"said {hashlib.md5(text.encode()).hexdigest()}"
        )

    new, init = Notice.__new__, VmplaceError.__init__
    Notice.__new__ = lambda cls, code, text, *subjects: new(cls, code, opaque(text), *subjects)
    VmplaceError.__init__ = lambda self, message, hint: init(self, opaque(message), opaque(hint))


def _without_prose(value):
    if isinstance(value, dict):
        return {key: _without_prose(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_prose(item) for item in value]
    return "..." if isinstance(value, str) and " " in value and value[0] != "<" else value


def _decided(command, stdout):
    """All of a command's output that is not prose: JSON's values, XML, or a spec's keys."""
    with contextlib.suppress(ValueError):
        return _without_prose(json.loads(stdout))
    lines = [line for line in stdout.splitlines() if not line.lstrip().startswith("#")]
    return None if "table" in command else lines


def _on_samples():
    """Commands on what earlier releases stored."""
    release, as_json = SAMPLES / "0.1.0", ["--format", "json"]
    host = ["--host", release / "host.json"]
    yield ["plan", release / "spec.yaml", *host, "--existing", release / "domains", *as_json]
    yield ["audit", release / "domains", *host, "--fix", *as_json]
    for plan in (release / "plan.json", SAMPLES / "plan-v1.json"):
        yield ["plan", plan, *as_json]
    for domain in sorted(SAMPLES.glob("domain-metadata-*.xml")):
        yield ["plan", "--vms", "1", *host, "--existing", domain, "--reserve-cores", "2", *as_json]
    for snapshot in (SAMPLES / "host-v1.json", SAMPLES / "host-v1-gaps.json"):
        yield ["probe", "--host", snapshot, "--node-memory", "64GiB", *as_json]
        yield ["audit", release / "domains", "--host", snapshot, *as_json]


def _on_an_overlap():
    """A fix that has to move a guest, which few of the seeds lead to."""
    from tests.support.embed import small_domain

    pins = "<cputune><vcpupin vcpu='0' cpuset='2'/><vcpupin vcpu='1' cpuset='66'/></cputune>"
    for name in ("a", "b"):
        Path(f"{name}.xml").write_text(small_domain(name, pins, vcpus=2))
    yield ["audit", "a.xml", "b.xml", "--host", "epyc-7601", "--fix", "--format", "json"]


def decisions(folder, seeds, kept):
    """For each command, its exit status and what it decided."""
    if kept != ("vmplace",):
        _garble_literals(kept)
        _garble_messages()
    from click.testing import CliRunner

    from tests.support.scenarios import record
    from vmplace.cli.main import main

    runs = {command: run[:2] for command, run in record(seeds, folder).items()}
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for arguments in ([*map(str, words)] for words in (*_on_samples(), *_on_an_overlap())):
        done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        runs[" ".join(arguments)] = done.exit_code, done.stdout
    return {command: [status, _decided(command, out)] for command, (status, out) in runs.items()}


if __name__ == "__main__":
    print(json.dumps(decisions(Path(sys.argv[1]), int(sys.argv[2]), tuple(sys.argv[3:]))))
