"""The wheel, a git URL and the .deb each hold all that is needed."""

import os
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


def test_a_wheel_works_outside_the_checkout(source, tmp_path):
    site = tmp_path / "site"
    wanted = {
        f"{inside}/{path.relative_to(source / folder)}"
        for folder, inside in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert wanted - set(wheel.namelist()) == set()
        wheel.extractall(site)

    # -S leaves out the .pth file that leads to the checkout.
    env = {**os.environ, "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    for arguments in ("--vms 4", "--profile two-per-socket"):
        command = [sys.executable, "-S", "-m", "vmplace", "plan", "--host", "epyc-7601"]
        xml = subprocess.check_output([*command, *arguments.split()], cwd=site, env=env, text=True)
        assert xml.count("</domain>") == 4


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
    assert (
        run(vmplace, "plan", "--vms", "4", "--host", "epyc-7601", cwd="/").count("</domain>") == 4
    )
    assert "2 nodes" in run(vmplace, "probe", "--connect", "test:///default", cwd="/")


@pytest.mark.needs("dpkg-deb", "lintian", "man")
def test_the_deb_passes_lintian_and_has_its_manual_page_and_completion(tmp_path):
    package = run(ROOT / "scripts/build-deb", "--out-dir", tmp_path).strip()
    run("lintian", "--fail-on", "error", package)
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    page = run("man", "--local-file", usr / "share/man/man1/vmplace.1.gz")
    assert [name for name in COMMANDS if f"vmplace {name}" not in page] == []

    env = {"PATH": f"{usr}/bin:/usr/bin", "PYTHONPATH": f"{usr}/lib/python3/dist-packages"}
    script = f"""
        source {usr}/share/bash-completion/completions/vmplace
        COMP_WORDS=(vmplace aud) COMP_CWORD=1; _vmplace_completion vmplace
        echo $COMPREPLY; vmplace --version"""
    assert run("bash", "-c", script, env=env) == f"audit\nvmplace, version {__version__}\n"
