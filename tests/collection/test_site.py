"""examples/site on paper. tests/wholehost/test_ansible.py runs its playbooks."""

import re
import subprocess

from tests.support.playbooks import SITE, check_metrics, tool
from vmplace.report.applyresult import ApplyResult
from vmplace.report.driftmetrics import drift_metrics


def test_the_large_hosts_spec_fits_and_passes_the_audit(vmplace, tmp_path):
    options = "--host", "epyc-7601", "--policy", SITE / "policy.yaml"
    vmplace("plan", SITE / "specs/kvm1.yaml", *options, "--out-dir", tmp_path / "out")
    metrics = vmplace("audit", tmp_path / "out", *options, "--format", "prometheus").stdout
    metrics += drift_metrics("", ApplyResult())
    check_metrics(metrics)
    alerted = set(re.findall(r"vmplace_\w+", (SITE / "prometheus/alerts.yml").read_text()))
    assert alerted and alerted <= set(re.findall(r"# TYPE (\w+)", metrics))


def test_the_alerts_fire_when_they_should():
    for words in ("check rules --lint-fatal alerts.yml", "test rules alerts-test.yml"):
        subprocess.run([tool("promtool"), *words.split()], cwd=SITE / "prometheus", check=True)
