# Alert rules for Tidegate. docs/troubleshooting.md says what to do about each.

groups:
  - name: tidegate
    rules:
      - alert: TidegateRefusalSpike
        # Against the hour before, so that a caller who is always refused is not news.
        expr: |
          sum by (limit) (rate(tidegate_decisions_total{result="refused"}[5m]))
            > 1 + 3 * sum by (limit) (rate(tidegate_decisions_total{result="refused"}[1h] offset 15m))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Limit {{ $labels.limit }} is refusing far more than it did"

      - alert: TidegateFallback
        expr: |
          sum by (instance) (increase(tidegate_fallback_decisions_total[5m])) > 0
            or min by (instance) (tidegate_store_up) == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is deciding without Redis"

      - alert: TidegateSlowChecks
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(tidegate_check_duration_seconds_bucket[5m]))) > 0.001
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes over 1 ms to check limits, at the 99th percentile"

      - alert: TidegateBucketsNearEmpty
        expr: |
          sum by (limit) (rate(tidegate_remaining_ratio_bucket{le="0.1"}[10m]))
            / sum by (limit) (rate(tidegate_remaining_ratio_count[10m])) > 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "Most requests under {{ $labels.limit }} find a tenth or less left"

      - alert: TidegateKeyTableFull
        # A full table gives up a sixteenth of itself at a time, so it never reads as 100%.
        expr: sum by (instance) (tidegate_active_keys) / max by (instance) (tidegate_max_keys) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is at memory.max_keys"

      - alert: TidegateReloadFailed
        expr: tidegate_config_valid == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected its new config, and is running the old one"

      - alert: TidegateUpstreamFailing
        expr: tidegate_upstream_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} gets no answers from {{ $labels.upstream }}"

      - alert: TidegateIdentitySourceFailing
        expr: tidegate_identity_source_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its {{ $labels.source }} endpoint"

      - alert: TidegateStateNotSaved
        expr: tidegate_state_ok == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save its state, or found it damaged"

      - alert: TidegateUpstreamAddressFailing
        expr: tidegate_upstream_address_up == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} passes over {{ $labels.address }}"

      - alert: TidegateCertificateExpiring
        expr: tidegate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cert }} on {{ $labels.instance }} expires within 14 days"
