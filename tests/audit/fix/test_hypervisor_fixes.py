"""`audit --fix` mends what the first release wrote, and moves nothing for it."""

from dataclasses import replace

import pytest

from tests.audit.cases import MEMFD, weighted
from tests.audit.domains import HUGE, with_pools, xml
from vmplace.host.snapshot import dump_snapshot


@pytest.mark.parametrize(
    ("rule", "text", "mended"),
    [
        ("memfd-under-apparmor", xml(backing=HUGE + MEMFD), lambda new: "memfd" not in new),
        ("cpu-weight-scale", weighted(2048), lambda new: "<shares>200</shares>" in new),
    ],
    ids=["memfd", "shares"],
)
def test_the_fix_rewrites_the_domain(rule, text, mended, vmplace, tmp_path):
    host, old, plan, out = (tmp_path / name for name in ("h.json", "a.xml", "fix.json", "out"))
    host.write_text(dump_snapshot(replace(with_pools([4]), security_driver="apparmor")))
    old.write_text(text)
    assert rule in vmplace("audit", old, "--host", host, status=1).output
    vmplace("audit", old, "--host", host, "--fix", "-o", plan)
    vmplace("plan", plan, "--out-dir", out)
    assert mended((out / "a.xml").read_text())
    vmplace("audit", out / "a.xml", "--host", host)
