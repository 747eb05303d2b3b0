"""The host's TSC, and which fixed frequencies it can give a guest."""

from dataclasses import replace

import pytest

from tests.support.hosts import make_host
from vmplace.errors import InputError
from vmplace.host.capabilities import read_capabilities
from vmplace.host.model import Tsc
from vmplace.host.snapshot import dump_snapshot, read_snapshot
from vmplace.host.tsc import tsc_obstacle

HZ = 2_400_000_000
CAPABILITIES = """<capabilities><host><cpu><arch>x86_64</arch>{}</cpu>
  <topology><cells><cell id='0'><cpus><cpu id='0'/></cpus></cell></cells></topology>
</host></capabilities>"""


def read(counter):
    return read_capabilities(CAPABILITIES.format(counter).encode(), "caps.xml")


@pytest.mark.parametrize(
    ("counter", "tsc"),
    [
        ("", None),
        ("<counter name='tsc' frequency='0'/>", None),
        (f"<counter name='tsc' frequency='{HZ}'/>", Tsc(HZ, None)),
        (f"<counter name='tsc' frequency='{HZ}' scaling='no'/>", Tsc(HZ, False)),
        (f"<counter name='tsc' frequency='{HZ}' scaling='yes'/>", Tsc(HZ, True)),
    ],
)
def test_the_counter_is_read_and_kept_in_a_snapshot(counter, tsc):
    host = read(counter)
    assert host.tsc == read_snapshot(dump_snapshot(host).encode(), "host.json").tsc == tsc


def test_an_impossible_frequency_is_refused():
    with pytest.raises(InputError, match="frequency"):
        read("<counter name='tsc' frequency='fast'/>")
    with pytest.raises(InputError, match="frequency"):
        read_snapshot(dump_snapshot(replace(read(""), tsc=Tsc(-1))).encode(), "host.json")


@pytest.mark.parametrize(
    ("tsc", "guest_hz", "may_run", "is_proven"),
    [
        (None, None, True, True),
        (None, HZ, True, False),
        (Tsc(HZ, False), HZ + 600_000, True, True),
        (Tsc(HZ, False), HZ - 600_000, True, True),
        (Tsc(HZ, False), HZ + 600_001, False, False),
        (Tsc(HZ, False), HZ - 600_001, False, False),
        (Tsc(HZ, None), HZ // 2, True, False),
        (Tsc(HZ, True), HZ // 2, True, True),
    ],
)
def test_a_frequency_needs_a_host_within_250_ppm_or_one_that_scales(
    tsc, guest_hz, may_run, is_proven
):
    host = replace(make_host(), tsc=tsc)
    assert (tsc_obstacle(host, guest_hz) is None) == may_run
    assert (tsc_obstacle(host, guest_hz, need_proof=True) is None) == is_proven
