"""No decision, exit status or stored id depends on how a notice, a reason or an error is worded."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.libvirt

# Their literals read like prose, but are formats: lists of keys and tags, the texts that earlier
# releases stored in place of codes, and the notation of a policy's id.
FORMATS = ("vmplace.formats.stored", "vmplace.domain.edit", "vmplace.formats.codes")
STORED = (*FORMATS, "vmplace.model.policyid")


def decisions(folder, seeds, *kept):
    command = [sys.executable, "-m", "tests.support.rewording", folder, str(seeds), *kept]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("seeds", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_rewording_changes_no_decision(tmp_path, seeds):
    before = decisions(tmp_path / "run", seeds, "vmplace")
    after = decisions(tmp_path / "run", seeds, *STORED)
    assert {status for status, _ in before.values()} >= {0, 1, 3}
    assert before.keys() == after.keys()
    for command in before:
        assert after[command] == before[command], command


def test_an_id_that_follows_the_wording_is_noticed(tmp_path):
    def ids(*kept):
        plans = (found for _, found in decisions(tmp_path / "run", 0, *kept).values() if found)
        return [plan["policy_record"]["id"] for plan in plans if plan.get("policy_record")]

    assert ids(*FORMATS) != ids("vmplace")
