"""Two whole hosts, joined over loopback."""

import pytest

from tests.support.placed import check_guest, planned
from tests.support.wholehost.machine import boot
from tests.support.wholehost.operator import domains

pytestmark = [pytest.mark.wholehost, pytest.mark.slow]


def test_one_host_places_a_guest_on_the_other():
    options = "--vms 1 --vcpus 2 --memory 64MiB --connect qemu+ssh://root@host2/system"
    with boot(pair=True) as [here, there]:
        [placement] = planned(here, options).values()
        here.run(f"vmplace apply {options} --allocate-hugepages --start --yes")
        check_guest(there, placement)
        assert domains(here) == []
