"""The wheel, a git URL and the .deb each hold all that is needed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from vmplace import __version__
from vmplace.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
FOLDERS = {"vmplace": "vmplace", "templates": "vmplace/templates", "profiles": "vmplace/profiles"}


@pytest.fixture
def source(tmp_path):
    """A copy of what is packaged."""
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    return source


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_installation(*vmplace, env=None):
    """Outside the checkout, this command has the right version and runs the README's first line."""
    first = re.search(r"^scripts/vmplace (.*)", (ROOT / "README.md").read_text(), re.M)[1]
    table = run(*vmplace, *shlex.split(first, comments=True), cwd="/", env=env)
    assert re.findall(r"^(vm\d) +dedicated", table, re.M) == ["vm1", "vm2", "vm3", "vm4"]
    assert run(*vmplace, "--version", cwd="/", env=env).split()[-1] == __version__

    # These need the profiles and the templates.
    plan = [*vmplace, "plan", "--host", "epyc-7601", "--profile", "two-per-socket"]
    assert run(*plan, cwd="/", env=env).count("</domain>") == 4
    assert "</html>" in run(*plan, "--format", "html", cwd="/", env=env)


def shipped_files(source):
    """The path that each file of the checkout's packages must have once it is installed."""
    return {
        f"{inside}/{path.relative_to(source / folder)}"
        for folder, inside in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }


def test_the_changelog_begins_with_this_version():
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == __version__


def test_a_wheel_works_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
    wanted = shipped_files(source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert wanted - set(wheel.namelist()) == set()
        wheel.extractall(site)

    # -S leaves out the .pth file that leads to the checkout.
    env = {**os.environ, "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    check_installation(sys.executable, "-S", "-m", "vmplace", env=env)


@pytest.mark.needs("git", "dpkg-deb")
def test_pip_installs_a_git_url_beside_the_distributions_libvirt_module(source, tmp_path):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *step, cwd=source)
    run("/usr/bin/python3", "-m", "venv", "--system-site-packages", tmp_path / "venv")
    run(
        tmp_path / "venv/bin/pip",
        "install",
        f"git+file://{source}",
        env=os.environ | {"CC": "false"},
    )
    shutil.rmtree(source)
    vmplace = tmp_path / "venv/bin/vmplace"
    check_installation(vmplace)
    assert "2 nodes" in run(vmplace, "probe", "--connect", "test:///default", cwd="/")


@pytest.mark.needs("dpkg-deb", "lintian", "man")
def test_the_deb_passes_lintian_and_has_its_manual_page_and_completion(source, tmp_path):
    package = run(ROOT / "scripts/build-deb", "--out-dir", tmp_path).strip()
    run("lintian", "--fail-on", "error", package)
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    page = run("man", "--local-file", usr / "share/man/man1/vmplace.1.gz")
    assert [name for name in COMMANDS if f"vmplace {name}" not in page] == []

    env = {"PATH": f"{usr}/bin:/usr/bin", "PYTHONPATH": f"{usr}/lib/python3/dist-packages"}
    modules = Path(env["PYTHONPATH"])
    assert [file for file in shipped_files(source) if not (modules / file).exists()] == []
    check_installation(usr / "bin/vmplace", env=env)
    script = f"""
        source {usr}/share/bash-completion/completions/vmplace
        COMP_WORDS=(vmplace aud) COMP_CWORD=1; _vmplace_completion vmplace
        echo $COMPREPLY"""
    assert run("bash", "-c", script, env=env) == "audit\n"
