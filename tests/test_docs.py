"""The docs are true: offline commands print what is shown, other commands exist, and links work."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.support.reference import leaves
from vmplace.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[1]
MANUAL = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")])
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("examples/**/README.md")), *MANUAL]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def calls(text):
    """The arguments of each line that starts with vmplace, up to any comment or redirection."""
    lines = re.findall(r"^ *(?:\$ )?(?:scripts/)?vmplace (.*)", text.replace("\\\n", ""), re.M)
    return [shlex.split(re.split(r" [|>#&]|  +", line)[0]) for line in lines]


def blocks(page, language):
    return "".join(re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S))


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


@each_page
def test_commands(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    for step in re.split(r"^\$ ", blocks(page, "console"), flags=re.M)[1:]:
        command, *shown = step.splitlines()
        [arguments] = calls(command)
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code in ((0, 1) if arguments[0] == "audit" else (0,)), result.output
        assert [line for line in shown if line.removesuffix("...") not in result.stdout] == []
    for arguments in calls(blocks(page, "sh")):
        check_options(arguments)


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page_and_command():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in MANUAL if str(page.relative_to(ROOT)) not in readme] == []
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
