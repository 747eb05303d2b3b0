---
# promtool test rules alerts-test.yml
# In each test, host a has the fault and host b does not. The instance m audits both.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: Drift that lasts is reported, until it is mended
    interval: 5m
    input_series:
      - {series: 'vmplace_drift{instance="a"}', values: 1x9 0x3}
      - {series: 'vmplace_drift{instance="b"}', values: 1x2 0x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: VmplaceDrift}
      - eval_time: 40m
        alertname: VmplaceDrift
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a differs from its spec; see site.yml --check --diff
      - {eval_time: 55m, alertname: VmplaceDrift}

  - name: Metrics that cannot be made are reported
    interval: 5m
    input_series:
      - {series: 'vmplace_drift_up{instance="a"}', values: 0x9}
      - {series: 'vmplace_drift_up{instance="b"}', values: 1x9}
      - {series: 'node_textfile_mtime_seconds{instance="a",file="vmplace-audit.prom"}', values: 0x9}
      - {series: 'node_textfile_mtime_seconds{instance="b",file="vmplace-audit.prom"}', values: 0+300x9}
      - {series: 'node_textfile_mtime_seconds{instance="b",file="apt.prom"}', values: 0x9}
    alert_rule_test:
      - eval_time: 40m
        alertname: VmplaceCheckFails
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a cannot check its spec; see journalctl -u vmplace-metrics
      - eval_time: 40m
        alertname: VmplaceMetricsAreStale
        exp_alerts:
          - exp_labels: {instance: a, file: vmplace-audit.prom, severity: warning}
            exp_annotations:
              summary: a has not written vmplace-audit.prom for 30 minutes

  - name: A host of a fleet that is down is named
    interval: 5m
    input_series:
      - {series: 'vmplace_audit_up{instance="m",host="a"}', values: 0x5}
      - {series: 'vmplace_audit_up{instance="m",host="b"}', values: 1x5}
    alert_rule_test:
      - eval_time: 20m
        alertname: VmplaceHostIsNotAudited
        exp_alerts:
          - exp_labels: {instance: m, host: a, severity: warning}
            exp_annotations:
              summary: m cannot reach a

  - name: Only errors of the audit are critical
    interval: 5m
    input_series:
      - {series: 'vmplace_audit_findings{instance="m",host="a",rule="disk-shared",severity="error"}', values: 1x5}
      - {series: 'vmplace_audit_findings{instance="m",host="b",rule="disk-shared",severity="error"}', values: 0x5}
      - {series: 'vmplace_audit_findings{instance="m",host="b",rule="memory-remote",severity="warning"}', values: 1x5}
    alert_rule_test:
      - eval_time: 20m
        alertname: VmplaceAuditError
        exp_alerts:
          - exp_labels: {instance: m, host: a, rule: disk-shared, severity: critical}
            exp_annotations:
              summary: a has the error disk-shared; see vmplace audit

  - name: Cores on one node and memory on another are no room
    interval: 5m
    input_series:
      - {series: 'vmplace_node_free_cores{instance="m",host="a",node="0"}', values: 4x15}
      - {series: 'vmplace_node_shared_cores{instance="m",host="a",node="0"}', values: 0x15}
      - {series: 'vmplace_node_free_memory_bytes{instance="m",host="a",node="0"}', values: 1e9x15}
      - {series: 'vmplace_node_free_cores{instance="m",host="a",node="1"}', values: 1x15}
      - {series: 'vmplace_node_shared_cores{instance="m",host="a",node="1"}', values: 0x15}
      - {series: 'vmplace_node_free_memory_bytes{instance="m",host="a",node="1"}', values: 3e10x15}
      - {series: 'vmplace_node_free_cores{instance="m",host="b",node="0"}', values: 0x15}
      - {series: 'vmplace_node_shared_cores{instance="m",host="b",node="0"}', values: 6x15}
      - {series: 'vmplace_node_free_memory_bytes{instance="m",host="b",node="0"}', values: 3e10x15}
    alert_rule_test:
      - eval_time: 70m
        alertname: VmplaceNoNodeHasRoom
        exp_alerts:
          - exp_labels: {instance: m, host: a, severity: info}
            exp_annotations:
              summary: No node of a has 2 cores and 8 GiB for another VM

  - name: A restart and idle pages get a day
    interval: 5m
    input_series:
      - {series: 'vmplace_drift_pending{instance="a",kind="restart",name="db"}', values: 1x300}
      - {series: 'vmplace_drift_pending{instance="b",kind="kernel",name="kernel"}', values: 1x300}
      - {series: 'vmplace_node_free_hugepages{instance="m",host="a",node="0",size="1G"}', values: 24x300}
      - {series: 'vmplace_node_free_hugepages{instance="m",host="b",node="0",size="2M"}', values: 24x300}
    alert_rule_test:
      - {eval_time: 23h, alertname: VmplaceRestartIsPending}
      - eval_time: 25h
        alertname: VmplaceRestartIsPending
        exp_alerts:
          - exp_labels: {instance: a, kind: restart, name: db, severity: info}
            exp_annotations:
              summary: db on a needs a restart to be as planned
      - eval_time: 25h
        alertname: VmplaceHugePagesAreIdle
        exp_alerts:
          - exp_labels: {instance: m, host: a, node: "0", size: 1G, severity: info}
            exp_annotations:
              summary: Node 0 of a has 24 GiB in unused pages

  - name: A fence may take a moment to form
    interval: 5m
    input_series:
      - {series: 'vmplace_fence_missing_cpus{instance="m",host="a",domain="db"}', values: 2x5}
      - {series: 'vmplace_fence_missing_cpus{instance="m",host="b",domain="db"}', values: 2 0x4}
      - {series: 'vmplace_enforce_installed{instance="m",host="a"}', values: 1x5}
      - {series: 'vmplace_enforce_installed{instance="m",host="b"}', values: 1x5}
    alert_rule_test:
      - eval_time: 20m
        alertname: VmplaceFenceIsDown
        exp_alerts:
          - exp_labels: {instance: m, host: a, domain: db, severity: warning}
            exp_annotations:
              summary: db on a has 2 CPUs without a fence; run vmplace enforce
