"""The docs are true: commands print what is shown, specs load, messages exist and links work.

The guides need a host, so tests/lab/test_guides.py and tests/fleet/test_fleet_libvirt.py run them.
"""

import ast
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import yaml

from tests.support.guides import GUIDES, blocks
from tests.support.reference import leaves
from vmplace.cli.main import COMMANDS, main
from vmplace.inventory.waiverfile import read_waivers
from vmplace.spec.fleet import read_fleet_file
from vmplace.spec.load import read_spec_file
from vmplace.spec.merge import merge

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted([*ROOT.glob("docs/*.md"), *GUIDES.glob("*.md")])
PAGES = [README, *sorted(ROOT.glob("examples/**/README.md")), *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

# The words that stand for a user's own values in the messages of docs/troubleshooting.md.
PLACEHOLDER = r"\b(ARCH|DETAILS|HOST|JOURNAL|N|NAME|PATH|QUESTION|REASON|SIZE|TYPE|URI|USER)\b"


def calls(text):
    """The arguments of each line that starts with vmplace, up to any comment or redirection."""
    lines = re.findall(r"^ *(?:\$ )?(?:scripts/)?vmplace (.*)", text.replace("\\\n", ""), re.M)
    return [shlex.split(re.split(r" [|>#&]|  +", line)[0]) for line in lines]


def texts(page, language):
    return [block.text for block in blocks(page) if block.language == language]


def first_missing(shown, printed):
    """The first shown line that was not printed whole and in its turn. "..." is any text."""
    remaining = iter(printed.splitlines())
    for line in (line for line in shown if line.strip() not in ("", "...")):
        pattern = ".*".join(map(re.escape, line.split("...")))
        if not any(re.fullmatch(pattern, candidate.rstrip()) for candidate in remaining):
            return line
    return None


def check_console(text, vmplace):
    """Run each command of a console block, and compare its output with the lines below it."""
    for step in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.M)[1:]:
        command, *shown = step.splitlines()
        [arguments] = calls(command)
        result = vmplace(*arguments, status=None)
        if any(line.startswith("error:") for line in shown):
            assert result.exit_code in (2, 3), result.output
        else:
            assert result.exit_code in ((0, 1) if arguments[0] == "audit" else (0,)), result.output
        assert first_missing(shown, result.output) is None, result.output


def resolve(words):
    command, words = main, list(words)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(None, words.pop(0))
        assert command
    return command, words


def check_options(arguments):
    command, words = resolve(arguments)
    known = {"--help"}.union(*(param.opts + param.secondary_opts for param in command.params))
    assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize(
    ("shown", "missing"),
    [(["a 1", "...", "c..."], None), (["a"], "a"), (["b 2", "a 1"], "a 1"), (["d..."], "d...")],
)
def test_shown_lines_must_be_whole_and_in_order(shown, missing):
    assert first_missing(shown, "a 1\nb 2\nc 3\n") == missing


@each_page
def test_commands(page, vmplace, tmp_path, monkeypatch):
    """A console block may use a YAML block above it, by the file name that the text gave."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        if block.language == "yaml" and block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "console":
            check_console(block.text, vmplace)
        elif block.language == "sh":
            for arguments in calls(block.text):
                check_options(arguments)


def test_the_readmes_commands_run_anywhere(vmplace):
    commands = calls("".join(texts(README, "sh")))
    assert commands
    for arguments in commands:
        assert vmplace(*arguments).stdout


@pytest.mark.parametrize("page", [README, ROOT / "docs/concepts.md"], ids=lambda page: page.name)
def test_the_pictured_spec_is_the_example(page):
    assert texts(page, "yaml")[0] == (ROOT / "examples/first/spec.yaml").read_text()


@each_page
def test_yaml_loads(page, tmp_path):
    path = tmp_path / "shown.yaml"
    for text in texts(page, "yaml"):
        path.write_text(text)
        document = yaml.safe_load(text)
        if isinstance(document, list):
            assert page.name == "ansible.md"  # plays and tasks
        elif "hosts" in document:
            read_fleet_file(path)
        elif "waivers" in document:
            read_waivers(path)
        else:  # a spec, or a policy, which has some of a spec's keys
            layer = read_spec_file(path.read_bytes(), path)
            if "vms" in document:
                merge([layer])


def source_strings():
    """Each string in vmplace's source, with {} for each value that an f-string fills in."""
    for path in (ROOT / "vmplace").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_troubleshooting_quotes_real_messages():
    quoted = "".join(texts(ROOT / "docs/troubleshooting.md", "text")).splitlines()
    source = "\n".join(source_strings())
    assert quoted
    assert [line for line in quoted if re.sub(PLACEHOLDER, "{}", line) not in source] == []


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page_and_command():
    readme = README.read_text()
    pages = [*MANUAL, *ROOT.glob("docs/reference/*.md")]
    assert [page for page in pages if str(page.relative_to(ROOT)) not in readme] == []
    assert [name for name in COMMANDS if not re.search(f"`{name}[` ]", readme)] == []


@pytest.mark.parametrize(
    ("path", "command"),
    leaves(),
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_help_has_true_examples(path, command):
    examples = calls(command.help)
    assert any(tuple(example[: len(path)]) == path for example in examples)
    for example in examples:
        check_options(example)
