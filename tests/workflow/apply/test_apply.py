"""apply against libvirt's real QEMU driver."""

import json
import os
import re
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from lxml import etree

from tests.hypervisor.guests import NEW, PASSWORD, SPEC, database, edit, stored
from tests.support.embed import small_domain
from tests.support.faults import CHANGES, around_libvirt, snapshot
from tests.support.said import Code
from vmplace.host.load import local_host
from vmplace.hypervisor.connection import connect, embed_root
from vmplace.hypervisor.inventory import list_guests
from vmplace.hypervisor.journal import journals_of, locked
from vmplace.idset import parse_ids
from vmplace.tuning.pools import Arguments
from vmplace.workflow.apply.checks import ApplyOptions
from vmplace.workflow.apply.proposal import carry_out, plan_and_propose
from vmplace.workflow.plan.inputs import PlanInputs
from vmplace.workflow.plan.planning import plan_request

pytestmark = pytest.mark.libvirt


def pins(connection, name):
    found = etree.fromstring(stored(connection, name)).xpath("cputune/vcpupin/@cpuset")
    return parse_ids(",".join(found))


@pytest.fixture
def saved_plan(embed, vmplace, tmp_path):
    def save(*arguments):
        options = ("--hypervisor", "qemu", "--reserve-cores", "0", "-c", embed.uri)
        path = tmp_path / "plan.json"
        path.write_text(vmplace("plan", *arguments, *options, "--format", "json").stdout)
        return path

    return save


def test_a_new_guest_is_defined_and_started_where_planned(embed, apply):
    assert "<domain" not in apply(*NEW, "--dry-run").stdout
    result = apply(*NEW, "--start", "--show-xml")
    (guest,) = list_guests(embed)
    assert guest.running and guest.persistent
    assert "+  <cputune>" in result.stdout
    assert re.search(
        r"\nlive +vm1 +define it: 1 dedicated vCPU.*\nlive +vm1 +start it\n", result.stdout
    )
    assert f"`vmplace rollback 1 --connect '{embed.uri}'`" in result.stderr
    real = embed.raw.lookupByName(guest.name).vcpus()[1][0]
    assert {cpu for cpu, allowed in enumerate(real) if allowed} == pins(embed, guest.name)


def test_a_second_run_makes_no_call_that_changes_anything(embed, apply, tmp_path, state_dir):
    embed.raw.defineXML(database()).create()
    (tmp_path / "spec.yaml").write_text(SPEC)
    apply(tmp_path / "spec.yaml", "--start", "--live")
    calls = set()
    with around_libvirt(lambda name, call: calls.add(name) or call()):
        assert "nothing to change" in apply(tmp_path / "spec.yaml", "--start", "--live").stderr
    assert "XMLDesc" in calls and not calls & CHANGES
    assert len(list(state_dir.glob("*/*"))) == 1


def test_a_password_survives_and_is_never_shown(embed, apply, rollback, state_dir):
    embed.raw.defineXML(database())
    before = stored(embed, "db")
    output = apply("--domain", "db").output
    assert (
        pins(embed, "db") and PASSWORD in stored(embed, "db") and "o:owner" in stored(embed, "db")
    )
    (journal,) = state_dir.glob("*/*.json")
    assert PASSWORD in journal.read_text()
    assert [stat.S_IMODE(p.stat().st_mode) for p in (journal, journal.parent)] == [0o600, 0o700]
    output += rollback("--list").output + rollback("--dry-run").output + rollback().output
    assert stored(embed, "db") == before
    assert PASSWORD not in output


def test_the_password_of_a_new_domain_is_hidden_in_its_diff(embed, apply, tmp_path):
    (tmp_path / "db.xml").write_text(database())
    result = apply("--domain", tmp_path / "db.xml", "--show-xml")
    assert "<graphics" in result.stdout and PASSWORD not in result.output
    assert PASSWORD in stored(embed, "db")
    assert "nothing to change" in apply("--domain", tmp_path / "db.xml").stderr


def test_a_dump_without_its_password_does_not_erase_it(embed, apply, tmp_path):
    (tmp_path / "db.xml").write_text(embed.raw.defineXML(database()).XMLDesc())
    apply("--domain", tmp_path / "db.xml")
    assert pins(embed, "db") and PASSWORD in stored(embed, "db")


def test_an_old_dump_does_not_overwrite_the_domain(embed, apply, tmp_path):
    (tmp_path / "db.xml").write_text(embed.raw.defineXML(database()).XMLDesc())
    edited = edit(embed, "db")
    assert "--domain db" in apply("--domain", tmp_path / "db.xml", status=2).stderr
    assert stored(embed, "db") == edited


def test_a_file_with_another_domains_uuid_is_refused(embed, apply, tmp_path):
    dump = embed.raw.defineXML(database()).XMLDesc()
    (tmp_path / "copy.xml").write_text(dump.replace("<name>db", "<name>copy"))
    assert 'has the UUID of "db"' in apply("--domain", tmp_path / "copy.xml", status=2).stderr


def test_a_domain_made_earlier_is_updated_in_place(embed, apply):
    apply(*NEW)
    (guest,) = list_guests(embed)
    edit(embed, guest.name, "</devices>", "<interface type='user'/></devices>")
    (mac,) = etree.fromstring(stored(embed, guest.name)).xpath("devices/interface/mac/@address")
    apply(*NEW, "--memory", "64MiB")
    root = etree.fromstring(stored(embed, guest.name))
    assert (root.findtext("uuid"), root.findtext("memory")) == (guest.uuid, "65536")
    assert root.xpath("devices/interface/mac/@address") == [mac]


def test_a_lower_count_names_the_vms_that_it_leaves_behind(embed, apply):
    embed.raw.defineXML(small_domain("vm7"))
    assert Code("left-behind") not in apply(*NEW, "--cpus", "shared", "--vms", "3").stderr
    assert Code("left-behind", "vm2", "vm3") in apply(*NEW, "--cpus", "shared").stderr
    assert len(list_guests(embed)) == 4


def test_a_running_guest_that_an_open_row_passes_over_makes_no_plan_stale(embed, apply, tmp_path):
    """vm2 could be one of this row's VMs, but there is only one host."""
    apply(*NEW, "--cpus", "shared", "--vms", "2")
    embed.raw.lookupByName("vm2").create()
    embed.raw.lookupByName("vm2").pinVcpu(0, (True,))
    (tmp_path / "spec.yaml").write_text(
        "vms: [{name: vm, per: host, vcpus: 1, memory: 48MiB, cpus: shared}]"
    )
    assert "applied 1 changed domain" in apply(tmp_path / "spec.yaml").stderr


def test_a_pipe_that_closes_halfway_does_not_stop_the_changes(embed, apply, monkeypatch):
    def echo(text, err=False, nl=True):
        if list_guests(embed):
            raise BrokenPipeError

    monkeypatch.setattr("click.echo", echo)
    apply(*NEW)
    assert [entry.state for entry in journals_of(embed.uri).entries()] == ["applied"]


def test_the_kernel_arguments_follow_legacy_cmdline(apply, monkeypatch):
    def arguments(needs, legacy):
        return Arguments((f"legacy={legacy}",))

    monkeypatch.setattr("vmplace.tuning.cmdline.kernel_arguments", arguments)
    assert "legacy=True" in apply(*NEW, "--dry-run", "--legacy-cmdline").stdout


def test_libvirts_test_driver_takes_a_live_apply(vmplace, tmp_path):
    (tmp_path / "spec.yaml").write_text("vms: [{domain: test, memory: 1GiB}]")
    with connect("test:///default", readonly=False) as connection:
        options = ("-c", connection.uri, "--yes")
        assert (
            "repinned test" in vmplace("apply", tmp_path / "spec.yaml", "--live", *options).stderr
        )
        vmplace("rollback", *options)


def test_start_says_that_it_leaves_an_adopted_guest_off(embed, apply):
    domain = embed.raw.defineXML(database())
    assert Code("not-started", "--start", "db") in apply("--domain", "db", "--start").stderr
    assert not domain.isActive()


def test_an_old_dump_given_as_existing_is_named_as_the_cause(embed, apply, tmp_path):
    (tmp_path / "db.xml").write_text(small_domain("db"))
    embed.raw.defineXML(small_domain("db", mib=64)).setAutostart(1)
    assert "--existing" in apply(*NEW, "--existing", tmp_path / "db.xml", status=2).stderr


def test_a_dry_run_changes_nothing(embed, apply, state_dir):
    embed.raw.defineXML(database()).create()
    before = snapshot(embed)
    result = apply("--domain", "db", "--live", "--dry-run")
    rows = result.stdout.partition("WHEN")[2]
    assert "\nlive " in rows and "\nnext VM start " in rows and "\nnext host boot " in rows
    assert snapshot(embed) == before and not state_dir.exists()


def test_nothing_happens_without_a_yes(embed, vmplace):
    result = vmplace("apply", *NEW, "--hypervisor", "qemu", "-c", embed.uri, status=2)
    assert "--yes" in result.stderr and not list_guests(embed)


def test_a_running_guest_is_left_alone_without_live(embed, apply):
    embed.raw.defineXML(database()).create()
    before = snapshot(embed)["db"]
    assert "pins (--live sets them now)" in apply("--domain", "db").stdout
    assert snapshot(embed)["db"] | {"xml": ""} == before | {"xml": ""}


def test_live_repins_says_that_memory_waits_and_is_undone(embed, apply, rollback):
    domain = embed.raw.defineXML(database())
    domain.create()
    before = snapshot(embed)
    result = apply("--domain", "db", "--live")
    assert "runs on with its present memory binding" in result.stdout
    assert {cpu for cpu, on in enumerate(domain.vcpus()[1][0]) if on} == pins(embed, "db")
    assert snapshot(embed)["db"]["pid"] == before["db"]["pid"]
    rollback()
    assert snapshot(embed) == before


def test_live_mends_a_thread_moved_behind_libvirts_back(embed, apply):
    apply(*NEW, "--start")
    before, (guest,) = snapshot(embed), list_guests(embed)
    elsewhere = local_host().cpus - pins(embed, guest.name)
    for thread in Path(f"/proc/{guest.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), elsewhere)
    assert "moved behind libvirt's back" in apply(*NEW, "--live").stdout
    assert snapshot(embed) == before


def test_a_transient_guest_can_be_repinned_but_is_not_made_persistent(embed, apply, rollback):
    domain = embed.raw.createXML(database())
    before = snapshot(embed)["db"]["affinity"]
    assert "transient" in apply("--domain", "db", status=2).stderr
    apply("--domain", "db", "--live")
    assert snapshot(embed)["db"]["affinity"] != before and not domain.isPersistent()
    rollback()
    assert snapshot(embed)["db"]["affinity"] == before


def test_a_stranger_with_the_name_of_a_new_vm_is_refused(embed, apply, tmp_path):
    embed.raw.defineXML(database("web"))
    (tmp_path / "spec.yaml").write_text(SPEC.replace("- {domain: db}", ""))
    before = snapshot(embed)
    assert "--domain web" in apply(tmp_path / "spec.yaml", status=2).stderr
    assert snapshot(embed) == before


@pytest.mark.parametrize(
    ("manager", "element"),
    [
        ("Nova", "<n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'/>"),
        ("oVirt", "<o:vm xmlns:o='http://ovirt.org/vm/1.0'/>"),
        ("KubeVirt", "<kubevirt xmlns='http://kubevirt.io'><uid>1</uid></kubevirt>"),
    ],
)
def test_a_managed_domain_is_refused(embed, apply, manager, element):
    embed.raw.defineXML(database(extra=f"<metadata>{element}</metadata>"))
    assert manager in apply("--domain", "db", status=2).stderr
    assert not pins(embed, "db")


def test_a_managed_save_image_is_refused(embed, apply):
    domain = embed.raw.defineXML(database())
    domain.create()
    domain.managedSave()
    assert "virsh managedsave-remove db" in apply("--domain", "db", status=2).stderr


def test_a_plan_for_another_host_is_refused(embed, apply):
    assert Code("wrong-host", "--host") in apply(*NEW, "--host", "epyc-7601", status=2).stderr
    assert not list_guests(embed)


def test_a_saved_plan_applies_twice_and_again_after_a_rollback(
    embed, apply, rollback, saved_plan, tmp_path
):
    embed.raw.defineXML(database())
    (tmp_path / "spec.yaml").write_text(SPEC)
    plan = saved_plan(tmp_path / "spec.yaml")
    assert PASSWORD not in plan.read_text()
    assert "applied 1 new domain, 1 changed domain" in apply(plan, saved=True).stderr
    assert "nothing to change" in apply(plan, saved=True).stderr
    rollback()
    assert "applied" in apply(plan, saved=True).stderr


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (lambda c: edit(c, "db"), '"db" has changed'),
        (lambda c: c.raw.lookupByName("db").undefine(), 'no domain "db"'),
        (lambda c: c.raw.defineXML(small_domain("late")).setAutostart(1), 'count "late"'),
    ],
)
def test_a_saved_plan_is_stale_once_the_domains_change(embed, apply, saved_plan, event, reason):
    embed.raw.defineXML(database())
    plan = saved_plan("--domain", "db")
    event(embed)
    before = snapshot(embed)
    assert reason in apply(plan, saved=True, status=2).stderr
    assert snapshot(embed) == before


def test_a_saved_plan_outlives_a_new_password_and_other_pools(embed, apply, saved_plan):
    embed.raw.defineXML(database())
    plan = saved_plan("--domain", "db")
    document = json.loads(plan.read_text())
    document["host"]["nodes"][0]["pools"] = [{"page_kib": 2048, "total": 9, "free": 7}]
    plan.write_text(json.dumps(document))
    edit(embed, "db", PASSWORD, "changed")
    embed.raw.defineXML(small_domain("idle"))
    apply(plan, saved=True)
    assert pins(embed, "db") and "passwd='changed'" in stored(embed, "db")


def test_an_element_that_libvirt_drops_is_reported(apply, tmp_path):
    (tmp_path / "db.xml").write_text(database(devices="<teleporter><range/></teleporter>"))
    result = apply("--domain", tmp_path / "db.xml")
    assert Code("elements-dropped", "<devices/teleporter>", "db") in result.stderr


def test_a_placement_that_libvirt_drops_fails_the_apply(embed, apply, monkeypatch):
    embed.raw.defineXML(database())
    before, real = snapshot(embed), type(embed.raw).defineXML
    monkeypatch.setattr(
        type(embed.raw), "defineXML", lambda raw, xml: real(raw, xml.replace("numatune", "unknown"))
    )
    assert "stored another placement" in apply("--domain", "db", status=4).stderr
    assert snapshot(embed) == before


def test_a_guest_that_cannot_start_undoes_the_apply(embed, apply, tmp_path, state_dir):
    embed.raw.defineXML(database())
    before = snapshot(embed)
    (tmp_path / "bad.qcow2").write_bytes(b"QFI\xfb, and then damage")
    (tmp_path / "spec.yaml").write_text(SPEC.replace("none}", "none, disk: bad.qcow2}"))
    result = apply(tmp_path / "spec.yaml", "--start", status=4)
    assert Code("libvirt-failed", "web") in result.stderr and "was undone" in result.stderr
    assert f"{embed_root(embed.uri)}/log/qemu/web.log" in result.stderr
    assert snapshot(embed) == before and not list(state_dir.glob("*/*"))


def test_an_edit_made_while_apply_asks_is_not_overwritten(embed, apply, monkeypatch):
    embed.raw.defineXML(database())
    edited = []
    monkeypatch.setattr(
        "vmplace.cli.output.confirm", lambda *_, **__: edited.append(edit(embed, "db"))
    )
    assert Code("preempted") in apply("--domain", "db", status=4).stderr
    assert [stored(embed, "db")] == edited


def test_cores_taken_past_the_lock_undo_the_apply(embed, apply, monkeypatch):
    (cpu,) = re.findall(r"vCPU on CPU (\d+)", apply(*NEW, "--dry-run").stdout)

    def take_its_core(*_, **__):
        pinned = f"<cputune><vcpupin vcpu='0' cpuset='{cpu}'/></cputune>"
        embed.raw.defineXML(small_domain("rival", pinned)).setAutostart(1)

    monkeypatch.setattr("vmplace.cli.output.confirm", take_its_core)
    assert '"rival" took cores' in apply(*NEW, status=2).stderr
    assert [guest.name for guest in list_guests(embed)] == ["rival"]


def test_two_applies_at_once_take_different_cores(embed, tmp_path):
    """Each waits, between planning and defining, for the other to have planned too."""
    both_planned, waited = threading.Barrier(2), []

    def run(name):
        spec = tmp_path / f"{name}.yaml"
        spec.write_text(
            f"vms: [{{name: {name}, vcpus: 1, memory: 32MiB, hugepages: none, cpus: dedicated}}]"
        )
        inputs = PlanInputs(spec, uri=embed.uri, hypervisor="qemu", reserve_cores=0)
        with connect(embed.uri, readonly=False) as c, locked(c, waited.append) as journals:
            proposal = plan_and_propose(c, plan_request(inputs), ApplyOptions())
            with suppress(threading.BrokenBarrierError):
                both_planned.wait(1)
            carry_out(c, journals, proposal, print)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, "ab"))
    cores = [local_host().cores_of(pins(embed, name)) for name in "ab"]
    assert all(cores) and not cores[0] & cores[1]
    assert len(waited) == 1
