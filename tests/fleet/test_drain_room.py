"""`drain` finds room where an exact solver does. benchmarks/drain_room.py runs many more cases."""

import pytest

from tests.support.exact_drains import drained, has_room, write_case


@pytest.mark.parametrize("seed", range(20, 25))
def test_a_drain_that_barely_fits_finds_hosts_on_which_the_solver_agrees(tmp_path, seed):
    case = write_case(seed, tmp_path)
    chosen = drained(tmp_path)
    assert chosen is not None
    assert chosen.keys() == {vm.name for vm in case.vms if vm.host == "h0"}
    assert has_room(case, chosen)
