"""No command cuts the power of a guest that has run, unless it is told to."""

import time

import pytest

from tests.hypervisor.guests import database
from tests.support.faults import around_libvirt, failure, snapshot
from vmplace.hypervisor.connection import embed_root, libvirt
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.journal import journals_of

pytestmark = pytest.mark.libvirt

# A boot sector that enables the ACPI power button, waits for it, and switches the machine off.
POLITE = bytes.fromhex(
    "ba0206 b80001 ef"  # out 0x602, PWRBTN_EN
    "fb f4 ba0006 ed f6c401 74f5"  # sti; hlt; until (in 0x600) & PWRBTN_STS
    "ba0406 b80020 ef ebfe"  # out 0x604, SLP_EN
)
DEAF = bytes.fromhex("f4 ebfd")  # hlt, for ever


@pytest.fixture
def start(apply, tmp_path, monkeypatch):
    """Apply and start a guest for each keyword, whose value is its boot sector."""
    monkeypatch.setattr("vmplace.hypervisor.running._ASK_SECONDS", 0.5)

    def run(status=0, **guests):
        for name, code in guests.items():
            (tmp_path / f"{name}.img").write_bytes((code.ljust(510) + b"\x55\xaa").ljust(2**20))
        (tmp_path / "spec.yaml").write_text(
            "defaults: {vcpus: 1, memory: 32MiB, cpus: shared, disk: $name.img}\n"
            f"vms: [{', '.join(f'{{name: {name}}}' for name in guests)}]"
        )
        return apply(tmp_path / "spec.yaml", "--start", status=status)

    return run


def calls_of(command):
    """The names of the libvirt calls that a command makes."""
    calls = []
    with around_libvirt(lambda name, call: calls.append(name) or call()):
        command()
    return calls


def test_rollback_lets_a_guest_shut_itself_down(embed, vmplace, start):
    start(web=POLITE)
    calls = calls_of(lambda: vmplace("rollback", "-c", embed.uri, "--yes"))
    assert "shutdown" in calls and "destroy" not in calls
    assert not list_guests(embed)


@pytest.mark.parametrize("options", [(), ("--force",), ("--keep-edits",)])
def test_a_guest_that_stays_on_stops_the_whole_rollback(embed, vmplace, start, options):
    start(web=DEAF)
    during = snapshot(embed), journals_of(embed.uri).entries()
    result = vmplace("rollback", *options, "--timeout", 0, "-c", embed.uri, "--yes", status=4)
    assert "--power-off" in result.stderr
    assert (snapshot(embed), journals_of(embed.uri).entries()) == during


def test_the_guests_that_did_shut_down_run_again_and_can_be_rolled_back_later(
    embed, vmplace, rollback, start, monkeypatch
):
    start(db=DEAF, web=POLITE)
    during, web, real = snapshot(embed), embed.raw.lookupByName("web"), time.monotonic
    # The time is up as soon as web is off, however slow this machine is.
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: real() + (0 if web.isActive() else 1000))
        vmplace("rollback", "--timeout", 600, "-c", embed.uri, "--yes", status=4)
    after = snapshot(embed)
    assert after["db"] == during["db"] and after["web"]["pid"] != during["web"]["pid"]
    assert web.state()[0] == libvirt().VIR_DOMAIN_RUNNING
    rollback()
    assert not list_guests(embed)


def test_an_apply_that_fails_ends_only_guests_that_never_ran(embed, start):
    states = []

    def second_start_fails(name, call):
        if name == "createWithFlags" and states:
            raise failure()
        result = call()
        if name == "createWithFlags":
            states.append(embed.raw.lookupByName("db").state()[0])
        assert name != "resume"
        return result

    with around_libvirt(second_start_fails):
        start(db=DEAF, web=DEAF, status=4)
    assert states == [libvirt().VIR_DOMAIN_PAUSED] and not list_guests(embed)


def test_an_apply_that_fails_leaves_a_guest_that_someone_resumed(embed, start):
    def resumed_then_failing(name, call):
        if name == "createWithFlags" and (db := embed.raw.lookupByName("db")).isActive():
            db.resume()
            raise failure()
        return call()

    with around_libvirt(resumed_then_failing):
        start(db=DEAF, web=DEAF, status=4)
    db = embed.raw.lookupByName("db")
    assert db.isActive() and db.isPersistent()


@pytest.mark.needs("swtpm")
@pytest.mark.parametrize("version", [8_000_000, None])
def test_undefining_keeps_the_state_of_a_tpm(
    embed, apply, rollback, tmp_path, monkeypatch, version
):
    """libvirt before 8.9 has no flag for that. This one acts the same if it is not given it."""
    uuid = "5f1c0d6e-3a52-4d0b-9d55-0c2a1f7e8b41"
    tpm = "<tpm model='tpm-tis'><backend type='emulator' version='2.0'/></tpm>"
    (tmp_path / "db.xml").write_text(database(extra=f"<uuid>{uuid}</uuid>", devices=tpm))
    apply("--domain", tmp_path / "db.xml")
    state = embed_root(embed.uri) / f"lib/swtpm/{uuid}/tpm2/tpm2-00.permall"
    state.parent.mkdir(parents=True, exist_ok=True)
    state.write_text("keys")
    if version:
        monkeypatch.setattr(type(embed.raw), "getLibVersion", lambda _: version)
    rollback()
    assert not list_guests(embed) and state.read_text() == "keys"
    embed.raw.defineXML((tmp_path / "db.xml").read_text()).undefine()
    assert not state.exists()  # so this is the file that libvirt deletes
