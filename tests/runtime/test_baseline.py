"""`stat` beside an earlier run, and the intruders that it shows."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.embed import small_domain
from vmplace.errors import InputError
from vmplace.inventory.statfile import dump_stat, load_stats
from vmplace.report.stat import stat_tables
from vmplace.runtime.baseline import Earlier
from vmplace.runtime.counters import Rates
from vmplace.runtime.intruders import InterruptRate, Intruder, Intrusion
from vmplace.runtime.locality import Figures, GuestStat, Stat

CORE = frozenset({2, 3})
SAMPLE = Path(__file__).parents[1] / "formats/stat-v1.json"


def guest(name, waiting=0.0, irq=0.0, **loads):
    tasks = tuple(Intruder("process", task, 7, CORE, load) for task, load in loads.items())
    intrusion = Intrusion(CORE, tasks, (InterruptRate(30, "nvme0q3", CORE, irq),) if irq else ())
    return GuestStat(name, 1, 2, 1.0, waiting, CORE, {0: 1.0}, {0: 1024}, 1.0, intrusion)


def stat(*guests):
    return Stat("2030-01-01T00:00:00Z", 1.0, (0,), guests, Rates({}, {}))


def test_a_file_of_several_measurements_is_averaged(tmp_path):
    runs = [stat(guest("db", 0.2, 100, rsync=0.3, cron=0.1), guest("old")), stat(guest("db"))]
    (tmp_path / "before.json").write_text("".join(map(dump_stat, runs)))
    earlier = Earlier(load_stats(tmp_path / "before.json"))
    now = stat(guest("db", sshd=0.01), guest("new"))
    compared = earlier.beside(now)
    db, new, old = compared.baseline.guests
    assert db.before == Figures(1, 0.1, 1, 0.2, 50, {"rsync": 0.15, "cron": 0.05})
    assert db.after == Figures(1, 0, 1, 0.01, 0, {"sshd": 0.01})
    assert (new.name, new.before, old.name, old.after) == ("new", None, "old", None)
    assert [one.name for one in earlier.beside(now, ["db"]).baseline.guests] == ["db"]
    text = stat_tables(compared)
    assert "20.0% -> 1.0%" in text and "rsync, cron" in text


def test_saved_output_keeps_opening_also_from_before_intruders_were_measured():
    first, second = load_stats(SAMPLE)
    assert first.guests[0].intrusion is None
    assert second == stat(guest("db", 0.2, 100, rsync=0.3))
    [db] = Earlier([first]).beside(second).baseline.guests
    assert (db.before.intruder_load, db.after.intruder_load) == (None, 0.3)
    assert "- -> 30.0%" in stat_tables(Earlier([first]).beside(second))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "GUEST  VCPUS",
        '{"format": "vmplace-plan", "version": 1}',
        '{"format": "vmplace-stat", "version": 1}',
        dump_stat(stat(guest("db"))) + '{"format": "vmplace-stat", "ver',
        dump_stat(stat(guest("db", float("nan")))),
        dump_stat(stat(guest("db", job=10**400))),
        dump_stat(stat(guest("\x1b[2J"))),
        dump_stat(replace(stat(), time="\ud800")),
    ],
    ids=lambda text: str(len(text)),
)
def test_a_bad_file_is_refused(text, tmp_path):
    (tmp_path / "before.json").write_text(text)
    with pytest.raises(InputError):
        load_stats(tmp_path / "before.json")


@pytest.mark.libvirt
def test_stat_names_a_real_intruder_and_then_shows_that_it_has_gone(embed, vmplace, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    pin = f"<cputune><vcpupin vcpu='0' cpuset='{cpu}'/></cputune>"
    for name, extra in (("db", pin), ("floats", "")):
        embed.raw.defineXML(small_domain(name, extra)).create()
    options = ("--connect", embed.uri, "--interval", 0.3, "--count", 1, "--format", "json")
    script = "open('/proc/self/comm', 'w').write('our-intruder'); print(flush=True)\nwhile 1: pass"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as intruder:
        try:
            os.sched_setaffinity(intruder.pid, {cpu})
            intruder.stdout.readline()
            before = vmplace("stat", *options).stdout
        finally:
            intruder.kill()
    db, floats = json.loads(before)["guests"]
    assert floats["intrusion"] is None
    named = {task["pid"]: task["name"] for task in db["intrusion"]["tasks"]}
    assert named[intruder.pid] == "our-intruder"
    assert db["pid"] not in named

    (tmp_path / "before.json").write_text(before)
    after = vmplace("stat", "db", *options, "--baseline", tmp_path / "before.json").stdout
    [db] = json.loads(after)["baseline"]["guests"]
    assert "our-intruder" in db["before"]["intruders"].keys() - db["after"]["intruders"].keys()
