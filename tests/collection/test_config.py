"""The module `config`, on a root of the test's own and a snapshot of a large host."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from tests.support.playbooks import BIN, PROGRAM
from vmplace.host.bootargs import parse_bootargs
from vmplace.host.snapshot import dump_snapshot

PAGES = "vms: [{name: db, vcpus: 4, memory: 4GiB, hugepages: 1G}]"
NO_PAGES = PAGES.replace("1G}", "none}")
GRUB, POOLS = "etc/default/grub.d/zz-vmplace.cfg", "etc/vmplace/pools.sh"
MOUNT = "etc/systemd/system/dev-hugepages1G.mount"


class Machine:
    """The host that the module sees. vmplace sees it through a wrapper that adds --host."""

    def __init__(self, root, module):
        self.root, self.folder, self.module = root, root.parent, module
        self.wrapper = self.folder / "vmplace"
        self.wrapper.write_text(
            f'#!/bin/sh\nexec "{BIN}/vmplace" "$@" --host "{self.folder}/host.json"'
        )
        self.wrapper.chmod(0o755)
        self.boot()

    def boot(self, arguments=()):
        host = replace(make_host(nodes=1), cmdline=" ".join(["quiet", *arguments]))
        (self.folder / "host.json").write_text(dump_snapshot(host))
        for file in (self.root / "run").iterdir():
            file.unlink()

    def config(self, spec=PAGES, **parameters):
        return self.module("config", spec_content=spec, executable=str(self.wrapper), **parameters)

    def calls(self):
        """The stand-ins' calls since the last look."""
        (log := self.folder / "calls").touch()
        lines = log.read_text().splitlines()
        log.unlink()
        return [line.strip() for line in lines]

    def files(self):
        return {path: path.read_text() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def machine(root, module):
    return Machine(root, module)


def outcome(result):
    return result["changed"], result["reboot_required"]


def test_from_a_fresh_host_through_a_reboot_and_back(machine):
    check = machine.config(check=True)
    assert outcome(check) == (True, True) and not machine.files() and not machine.calls()
    first = machine.config()
    assert first["installed"] == ["grub", "pools", "settings", "confine"]
    assert first["diff"] == check["diff"] and "update-grub" in machine.calls()
    shown = {entry.get("after_header"): entry.get("after") for entry in first["diff"]}
    assert shown[f"/{GRUB}"] == (machine.root / GRUB).read_text()

    installed = machine.files()
    assert outcome(machine.config()) == (False, True)  # the reboot is still due
    assert machine.files() == installed and not machine.calls()
    machine.boot()
    ignored = machine.config()  # the boot loader did not pass the arguments on
    assert outcome(ignored) == (False, False) and "has booted without" in str(ignored["warnings"])
    machine.boot(first["boot"]["arguments"])
    booted = machine.config()
    assert outcome(booted) == (False, False) and "warnings" not in booted

    (machine.root / "var/lib/vmplace/host-config/installed.json").unlink()  # as if done by hand
    assert outcome(machine.config()) == (True, False)

    assert outcome(machine.config(None, state="absent")) == (True, True)
    assert [path.name for path in machine.files()] == ["vmplace-reboot-required"]
    assert not list((machine.folder / "enabled").iterdir())
    assert not machine.config(None, state="absent")["changed"]


def test_the_hosts_own_pool_is_added_to_once_unless_it_is_given_up(machine):
    machine.boot(["hugepagesz=1G", "hugepages=6"])
    replaced = machine.config(check=True, replace_tuning=True)["boot"]["arguments"]
    added = machine.config()["boot"]["arguments"]
    counts = [parse_bootargs(" ".join(words), make_host(nodes=1)) for words in (replaced, added)]
    assert [sum(pool.count for pool in args.pages) for args in counts] == [4, 10]
    machine.boot(added)
    assert outcome(machine.config()) == (False, False)


def test_edits_are_mended_and_a_new_spec_replaces_the_old(machine):
    machine.config()
    script = (machine.root / POOLS).read_text()
    (machine.root / POOLS).write_text(script + "exit 0\n")
    (machine.folder / "enabled/vmplace-confine.service").unlink()
    assert machine.config()["installed"] == ["pools", "confine"]
    assert (machine.root / POOLS).read_text() == script and (machine.root / MOUNT).exists()

    machine.config(PAGES.replace("1G}", "2M}"))
    assert not (machine.root / MOUNT).exists()
    assert machine.config(NO_PAGES)["removed"] == ["pools"]
    assert not (machine.root / POOLS).exists()
    assert "hugepages=" not in (machine.root / GRUB).read_text()


def test_the_hosts_own_files_stay_and_a_failed_run_is_completed(machine):
    for path in (GRUB, MOUNT):
        (machine.root / path).parent.mkdir(parents=True)
        (machine.root / path).write_text("theirs")
    assert "is not from vmplace" in machine.config(failed=True)["msg"]
    assert (machine.root / GRUB).read_text() == "theirs"
    (machine.root / GRUB).unlink()

    (machine.folder / "update-grub.fails").touch()
    assert "`update-grub` failed: no space left" in machine.config(failed=True)["msg"]
    (machine.folder / "update-grub.fails").unlink()
    machine.calls()
    assert outcome(machine.config()) == (True, True) and "update-grub" in machine.calls()
    assert not machine.config()["changed"] and (machine.root / MOUNT).read_text() == "theirs"


def test_with_grubby_removal_restores_the_hosts_first_arguments(machine):
    (machine.folder / "bin/update-grub").unlink()
    assert "no update-grub or grubby" in machine.config(failed=True)["msg"]
    (machine.folder / "bin/grubby").write_text(PROGRAM)
    (machine.folder / "bin/grubby").chmod(0o755)
    machine.boot(["hugepages=8"])
    machine.boot(machine.config(parts=["boot"])["boot"]["arguments"])
    assert not machine.config(parts=["boot"])["changed"]
    assert machine.config(NO_PAGES, parts=["boot"])["installed"] == ["grubby"]
    machine.config(None, state="absent")
    assert machine.calls()[-1].endswith(" --args=hugepages=8")


def test_bad_input_changes_nothing(machine):
    assert "takes the place of boot" in machine.config(parts=["tuned", "boot"], failed=True)["msg"]
    typo = machine.config("vms:\n  - {name: db, vcpu: 4}", failed=True)
    assert typo["msg"].startswith("spec_content, line 2") and "vcpus" in typo["hint"]
    assert not machine.files()
