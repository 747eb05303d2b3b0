import json
import subprocess
from pathlib import Path

import pytest

from tests.support.embed import small_domain
from tests.support.said import Code, raising
from vmplace.hypervisor.journal import journals_of
from vmplace.workflow.rebalancing import RebalanceOptions, carry_out, observe


@pytest.mark.libvirt
def test_without_apply_it_only_looks(embed, vmplace, state_dir):
    domain = embed.raw.createXML(small_domain("web"))
    before = domain.XMLDesc()
    options = ("rebalance", "--connect", embed.uri, "--seconds", 0.1, "--reserve-cores", 0)
    result = vmplace(*options, "--exclude", "web", "--target", "70%", "--format", "json")
    proposal = json.loads(result.stdout)
    assert (proposal["target"], proposal["moves"]) == (0.7, [])
    assert "web: left alone, as it is excluded" in proposal["notices"]
    assert "NODE" in vmplace(*options).stdout
    assert (domain.XMLDesc(), state_dir.exists()) == (before, False)
    assert 'did you mean "web"' in vmplace(*options, "--exclude", "wbe", status=2).stderr


@pytest.mark.libvirt
def test_nothing_moves_if_a_guest_has_started_since_the_measurement(embed):
    seen = observe(embed, RebalanceOptions(0.1))
    embed.raw.createXML(small_domain("late"))
    with raising(Code("overtaken", "late")):
        carry_out(embed, journals_of(embed.uri), seen, {})


@pytest.mark.parametrize("target", ["0.85", "0%", "many"])
def test_a_target_is_a_percentage(vmplace, target):
    assert "--target" in vmplace("rebalance", "--target", target, status=2).stderr


@pytest.mark.needs("systemd-analyze")
def test_systemd_accepts_the_example_timer():
    service, timer = sorted(Path(__file__).parents[2].glob("examples/vmplace-rebalance.*"))
    done = subprocess.run(["systemd-analyze", "verify", service, timer], capture_output=True)
    assert (done.returncode, b"vmplace" in done.stderr) == (0, False)
