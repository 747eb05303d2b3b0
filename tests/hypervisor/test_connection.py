"""Connecting, and what is read through a connection."""

import gc
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.hypervisor.guests import PASSWORD, database
from tests.support.embed import small_domain
from vmplace.host.load import local_host
from vmplace.hypervisor.bindings import install_hint
from vmplace.hypervisor.connection import connect, libvirt
from vmplace.hypervisor.inventory import list_guests, read_host
from vmplace.hypervisor.ssh import shielded


@pytest.mark.parametrize("command", [["apply", "--vms", "1"], ["rollback"]])
def test_without_the_libvirt_module(command, tmp_path):
    program = "import sys; sys.modules['libvirt'] = None; from vmplace.cli.main import main; main()"
    uri = f"qemu:///embed?root={tmp_path}"
    done = subprocess.run(
        [sys.executable, "-c", program, *command, "-c", uri], capture_output=True, text=True
    )
    assert done.returncode == 4
    assert done.stderr.endswith(f"hint: {install_hint()}\n") and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_ssh_outlasts_a_signal_even_if_it_installs_a_handler(name):
    program = f"from signal import *; signal({name}, lambda *_: exit(9)); raise_signal({name})"
    with shielded(f"qemu+ssh://host/system?command={sys.executable}") as uri:
        (script,) = parse_qs(urlsplit(uri).query)["command"]
        assert subprocess.run([script, "-c", program]).returncode == 0


@pytest.mark.libvirt
@pytest.mark.parametrize("allocations", range(8))
def test_an_error_keeps_its_cause_if_a_domain_is_collected_meanwhile(allocations, request):
    thresholds = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*thresholds))
    with connect("test:///default") as connection, pytest.raises(libvirt().libvirtError) as raised:
        gc.collect(0)
        garbage = [connection.raw.lookupByName("test")]
        garbage.append(garbage)
        del garbage
        gc.set_threshold(gc.get_count()[0] + allocations)
        connection.raw.lookupByName("missing")
    assert raised.value.get_error_code() == libvirt().VIR_ERR_NO_DOMAIN
    assert str(raised.value) == raised.value.get_error_message()


@pytest.mark.libvirt
def test_without_a_daemon(vmplace, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"qemu+unix:///system?socket={tmp_path}/none")
    assert "systemctl start libvirtd" in vmplace("apply", "--vms", "1", status=4).stderr


@pytest.mark.libvirt
def test_an_embedded_driver_that_another_process_holds(embed):
    command = [sys.executable, "-m", "vmplace", "rollback", "-c", embed.uri]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 4 and "another process has this embedded driver" in done.stderr


@pytest.mark.libvirt
def test_text_that_is_no_uri(vmplace):
    assert "not a URI" in vmplace("rollback", "-c", "qemu://[", status=2).stderr


@pytest.mark.libvirt
def test_a_connection_is_shared_only_if_it_is_passed_on_and_allows_enough():
    with connect("test:///default") as outer:
        assert not outer.local
        with connect(outer, readonly=False) as writer, connect(writer) as inner:
            assert inner is writer and writer is not outer and not writer.readonly
        with connect(outer) as inner, connect(outer.uri) as other:
            assert inner is outer and other is not outer
        assert outer.raw.isAlive()


@pytest.mark.libvirt
def test_guests_are_listed_with_their_state(embed):
    embed.raw.defineXML(database()).setAutostart(1)
    embed.raw.createXML(small_domain("brief"))
    brief, db = list_guests(embed)
    assert (brief.running, brief.persistent, brief.autostart) == (True, False, False)
    assert (db.running, db.persistent, db.autostart, db.live_xml) == (False, True, True, None)
    assert "qemu-system" in Path(f"/proc/{brief.pid}/exe").resolve().name
    assert PASSWORD.encode() in db.xml and PASSWORD not in repr(db)
    with connect(embed.uri) as reader:
        assert PASSWORD.encode() not in list_guests(reader)[1].xml


@pytest.mark.libvirt
def test_a_local_host_is_this_machine_with_its_hypervisor(embed):
    host = read_host(embed)
    assert (host.cores, host.cmdline) == (local_host().cores, local_host().cmdline)
    assert host.hypervisor in ("kvm", "qemu") and host.libvirt_version == embed.raw.getLibVersion()
