---
# Alerts on the metrics that monitoring.yml sets up. Name this file under rule_files.
groups:
  - name: vmplace
    rules:
      - alert: VmplaceDrift
        expr: vmplace_drift == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} differs from its spec; see site.yml --check --diff"

      - alert: VmplaceCheckFails
        expr: vmplace_drift_up == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot check its spec; see journalctl -u vmplace-metrics"

      # An audit that fails leaves its last file in place.
      - alert: VmplaceMetricsAreStale
        expr: time() - node_textfile_mtime_seconds{file=~".*vmplace-.*"} > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not written {{ $labels.file }} for 30 minutes"

      # With `audit --fleet`, one instance reports on many hosts.
      - alert: VmplaceHostIsNotAudited
        expr: vmplace_audit_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ or $labels.host $labels.uri }}"

      - alert: VmplaceAuditError
        expr: vmplace_audit_findings{severity="error"} > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has the error {{ $labels.rule }}; see vmplace audit"

      - alert: VmplaceFenceIsDown
        expr: vmplace_fence_missing_cpus > 0 and on (instance, host) vmplace_enforce_installed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.domain }} on {{ $labels.host }} has {{ $value }} CPUs without a fence;
            run vmplace enforce

      - alert: VmplaceRestartIsPending
        expr: vmplace_drift_pending{kind="restart"} > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} needs a restart to be as planned"

      # A VM is best kept on one node, so the cores and the memory must be on the same one.
      - alert: VmplaceNoNodeHasRoom
        expr: >-
          count by (instance, host) (vmplace_node_free_cores)
          unless count by (instance, host) (
            vmplace_node_free_cores + vmplace_node_shared_cores >= 2
            and vmplace_node_free_memory_bytes >= 8 * 2^30
          )
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "No node of {{ $labels.host }} has 2 cores and 8 GiB for another VM"

      - alert: VmplaceHugePagesAreIdle
        expr: vmplace_node_free_hugepages{size="1G"} >= 8
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Node {{ $labels.node }} of {{ $labels.host }} has {{ $value }} GiB in unused pages"
