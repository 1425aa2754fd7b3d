# promtool test rules docker/alerts_test.yml

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: TidegateRefusalSpike
    interval: 1m
    input_series:
      - series: 'tidegate_decisions_total{limit="api",result="refused"}'
        values: 0+60x90 6000+6000x20
      - series: 'tidegate_decisions_total{limit="steady",result="refused"}'
        values: 0+6000x111
    alert_rule_test:
      - { alertname: TidegateRefusalSpike, eval_time: 85m, exp_alerts: [] }
      - alertname: TidegateRefusalSpike
        eval_time: 100m
        exp_alerts:
          - exp_labels: { limit: api, severity: warning }
            exp_annotations:
              summary: Limit api is refusing far more than it did

  - name: TidegateFallback
    interval: 1m
    input_series:
      - series: 'tidegate_fallback_decisions_total{instance="a",mode="local"}'
        values: 0+0x9 1+0x9
      - series: 'tidegate_store_up{instance="a"}'
        values: 1+0x19
    alert_rule_test:
      - { alertname: TidegateFallback, eval_time: 8m, exp_alerts: [] }
      - alertname: TidegateFallback
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: a is deciding without Redis

  - name: TidegateSlowChecks
    interval: 1m
    input_series:
      - series: 'tidegate_check_duration_seconds_bucket{instance="a",le="0.001"}'
        values: 0+100x20 2090+90x30
      - series: 'tidegate_check_duration_seconds_bucket{instance="a",le="0.01"}'
        values: 0+100x51
      - series: 'tidegate_check_duration_seconds_bucket{instance="a",le="+Inf"}'
        values: 0+100x51
    alert_rule_test:
      - { alertname: TidegateSlowChecks, eval_time: 19m, exp_alerts: [] }
      - alertname: TidegateSlowChecks
        eval_time: 40m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a takes over 1 ms to check limits, at the 99th percentile

  - name: TidegateBucketsNearEmpty
    interval: 1m
    input_series:
      - series: 'tidegate_remaining_ratio_bucket{limit="api",le="0.1"}'
        values: 0+90x60
      - series: 'tidegate_remaining_ratio_count{limit="api"}'
        values: 0+100x60
    alert_rule_test:
      - { alertname: TidegateBucketsNearEmpty, eval_time: 20m, exp_alerts: [] }
      - alertname: TidegateBucketsNearEmpty
        eval_time: 45m
        exp_alerts:
          - exp_labels: { limit: api, severity: info }
            exp_annotations:
              summary: Most requests under api find a tenth or less left

  - name: TidegateKeyTableFull
    interval: 1m
    input_series:
      - series: 'tidegate_active_keys{instance="a",limit="api"}'
        values: 100+0x9 600+0x10
      - series: 'tidegate_active_keys{instance="a",limit="login"}'
        values: 350+0x20
      - series: 'tidegate_max_keys{instance="a"}'
        values: 1000+0x20
    alert_rule_test:
      - { alertname: TidegateKeyTableFull, eval_time: 9m, exp_alerts: [] }
      - alertname: TidegateKeyTableFull
        eval_time: 18m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a is at memory.max_keys

  - name: TidegateReloadFailed
    interval: 1m
    input_series:
      - series: 'tidegate_config_valid{instance="a"}'
        values: 1+0x4 0+0x120
    alert_rule_test:
      - { alertname: TidegateReloadFailed, eval_time: 3m, exp_alerts: [] }
      - alertname: TidegateReloadFailed
        eval_time: 110m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a rejected its new config, and is running the old one

  - name: TidegateUpstreamFailing
    interval: 1m
    input_series:
      - series: 'tidegate_upstream_up{instance="a",upstream="http://app"}'
        values: 1+0x4 0+0x10
    alert_rule_test:
      - { alertname: TidegateUpstreamFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: TidegateUpstreamFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical, upstream: "http://app" }
            exp_annotations:
              summary: a gets no answers from http://app

  - name: TidegateIdentitySourceFailing
    interval: 1m
    input_series:
      - series: 'tidegate_identity_source_up{instance="a",source="jwks"}'
        values: 1+0x4 0+0x10
    alert_rule_test:
      - { alertname: TidegateIdentitySourceFailing, eval_time: 5m, exp_alerts: [] }
      - alertname: TidegateIdentitySourceFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical, source: jwks }
            exp_annotations:
              summary: a cannot use its jwks endpoint

  - name: TidegateStateNotSaved
    interval: 1m
    input_series:
      - series: 'tidegate_state_ok{instance="a"}'
        values: 1+0x4 0+0x10
    alert_rule_test:
      - { alertname: TidegateStateNotSaved, eval_time: 5m, exp_alerts: [] }
      - alertname: TidegateStateNotSaved
        eval_time: 8m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: a cannot save its state, or found it damaged

  - name: TidegateUpstreamAddressFailing
    interval: 1m
    input_series:
      - series: 'tidegate_upstream_address_up{instance="a",upstream="http://app",address="10.0.0.1:80"}'
        values: 1+0x4 0+0x20
    alert_rule_test:
      - { alertname: TidegateUpstreamAddressFailing, eval_time: 14m, exp_alerts: [] }
      - alertname: TidegateUpstreamAddressFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning, upstream: "http://app", address: "10.0.0.1:80" }
            exp_annotations:
              summary: a passes over 10.0.0.1:80

  - name: TidegateCertificateExpiring
    interval: 1m
    input_series:
      # 14 days and 5 minutes after the start.
      - series: 'tidegate_certificate_expiry_timestamp_seconds{instance="a",cert="api.pem"}'
        values: 1209900+0x10
    alert_rule_test:
      - { alertname: TidegateCertificateExpiring, eval_time: 4m, exp_alerts: [] }
      - alertname: TidegateCertificateExpiring
        eval_time: 7m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning, cert: api.pem }
            exp_annotations:
              summary: api.pem on a expires within 14 days
