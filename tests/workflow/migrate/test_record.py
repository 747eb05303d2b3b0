"""The record of a migration, and what is concluded from it and the two hosts."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.said import Code, raising
from vmplace.hypervisor.connection import connect, libvirt
from vmplace.hypervisor.migration.copies import Copy, Verdict, judge, observe
from vmplace.hypervisor.migration.record import read_migration, unfinished_migrations

SAMPLE = Path(__file__).parents[2] / "formats/migration-v1.json"
LIVE = read_migration(SAMPLE)


def test_version_1_opens_whole():
    LIVE.write()
    written = json.loads(LIVE.path.read_text())
    assert (written["source"].pop("id"), written["destination"].pop("id")) == ("", "")
    assert written == json.loads(SAMPLE.read_text()) | {"version": 2}
    assert unfinished_migrations() == [LIVE]


def test_a_damaged_record_is_not_passed_over():
    LIVE.write()
    LIVE.path.write_text(SAMPLE.read_text()[:200])
    with raising(Code("damaged-record")):
        unfinished_migrations()


@pytest.mark.parametrize(
    ("record", "source", "destination", "verdict"),
    [
        ({}, Copy.HELD, Copy.RUNNING, Verdict.ARRIVED),
        ({}, Copy.HELD, Copy.ABSENT, Verdict.STAYED),
        ({}, Copy.HELD, Copy.STOPPED, Verdict.UNCLEAR),  # it may have run, and been shut down
        ({"fingerprint": None}, Copy.HELD, Copy.ABSENT, Verdict.UNCLEAR),
        ({}, Copy.PAUSED, Copy.RUNNING, Verdict.UNCLEAR),  # it ran on, and someone paused it
        ({"paused": True}, Copy.PAUSED, Copy.PAUSED, Verdict.ARRIVED),
        ({}, Copy.STOPPED, Copy.STOPPED, Verdict.UNCLEAR),
        ({}, Copy.SENT, Copy.STOPPED, Verdict.ARRIVED),
        ({}, Copy.SENT, Copy.ABSENT, Verdict.GONE),
        ({"run_id": None}, Copy.SENT, Copy.STOPPED, Verdict.STAYED),
        ({}, Copy.STOPPING, Copy.RUNNING, Verdict.UNDER_WAY),
        ({}, Copy.SPLIT, Copy.SPLIT, Verdict.SPLIT),
    ],
)
def test_states_that_real_runs_seldom_reach(record, source, destination, verdict):
    assert judge(replace(LIVE, **record), source, destination) is verdict


@pytest.mark.libvirt
def test_a_copy_that_is_shutting_down_does_not_count_as_running(tmp_path):
    """libvirt ends an abandoned copy in milliseconds. Its test driver can keep one that way."""
    node = tmp_path / "node.xml"
    node.write_text(f"""<node>
      <domain type='test' xmlns:test='http://libvirt.org/schemas/domain/test/1.0'>
        <name>vm</name><uuid>{LIVE.uuid}</uuid><memory>8192</memory><os><type>hvm</type></os>
        <test:runstate>{libvirt().VIR_DOMAIN_SHUTDOWN}</test:runstate>
      </domain></node>""")
    with connect(f"test://{node}") as connection:
        there = observe(connection, LIVE, source=False)
    assert judge(LIVE, Copy.HELD, there) is Verdict.UNDER_WAY
    assert judge(LIVE, Copy.RUNNING, there) is Verdict.UNDER_WAY


def test_no_verdict_gives_up_the_only_copy_or_one_that_runs():
    records = itertools.product(("7:0", None), (False, True), ("digest", None), (False, True))
    for run_id, paused, fingerprint, arrived in records:
        record = replace(
            LIVE, run_id=run_id, paused=paused, fingerprint=fingerprint, arrived=arrived
        )
        for source, destination in itertools.product(Copy, Copy):
            verdict = judge(record, source, destination)
            if verdict is Verdict.ARRIVED:
                assert destination in (Copy.RUNNING, Copy.PAUSED, Copy.STOPPED, Copy.SENT)
                assert source not in (Copy.RUNNING, Copy.RESTARTED, Copy.SENDING, Copy.SPLIT)
            elif verdict is Verdict.STAYED:
                assert source is not Copy.ABSENT
                assert destination in (Copy.ABSENT, Copy.STOPPED, Copy.SENT)
