"""A drain's work grows with the number of its domains, and not with the square of that."""

import itertools
import json
from collections import Counter

import pytest

from tests.support.embed import small_domain
from tests.support.faults import around_libvirt
from vmplace.workflow.migrate import landing

pytestmark = [pytest.mark.libvirt, pytest.mark.xdist_group("migration")]


@pytest.fixture(autouse=True)
def no_reading_by_the_clock(monkeypatch):
    monkeypatch.setattr(landing, "LOOK_SECONDS", 3600)


def test_each_further_domain_costs_the_same_calls(site, vmplace):
    site.write_fleet(c="closed: true")
    totals = []
    for count in (2, 4, 6):
        for host in site.hosts:
            host.clear()
        for number in range(count):
            site.a.raw.defineXML(small_domain(f"vm{number}", mib=8))
        calls = Counter()
        with around_libvirt(lambda name, call, calls=calls: calls.update([name]) or call()):
            vmplace(*site.drain())
        assert len(site.b.raw.listAllDomains()) == count
        totals.append(calls)
    assert len({calls["listAllDomains"] for calls in totals}) == 1
    few, more, most = (calls["XMLDesc"] for calls in totals)
    assert most - more == more - few


def test_a_core_that_is_taken_between_two_readings_is_noticed_after_the_last_guest(
    site, vmplace, state_dir
):
    """`virsh` takes the first guest's core while the second moves, whose pool has the other."""
    site.write_fleet(c="closed: true")
    site.define(site.a, "vm", start=False)
    site.a.raw.defineXML(small_domain("later", mib=4))
    departures = itertools.count()

    def around(name, call):
        if name == "undefineFlags" and next(departures) == 1:
            site.define(site.b, "theirs", site.core_of(site.b), start=False)
        return call()

    with around_libvirt(around):
        document = json.loads(vmplace(*site.drain("--format", "json"), status=3).stdout)
    assert (site.copies(), site.copies("later")) == ({"a": "off"}, {"b": "off"})
    assert [[entry["vm"] for entry in document[k]] for k in ("moves", "staying")] == [
        ["later"],
        ["vm"],
    ]
    assert not list(state_dir.glob("migrations/*.json"))
