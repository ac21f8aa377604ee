# For `promtool test rules`. Two replicas report one journal.

rule_files: [../../config/alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - { series: 'mcp_durable_calls_unknown{job="j", instance="a"}', values: 0 1 0 2x20 }
      - { series: 'mcp_durable_calls_unknown{job="j", instance="b"}', values: 0 1 0 2x20 }
      - { series: 'mcp_durable_oldest_held_call_age_seconds{job="j", pause_reason="approval"}', values: 3400+60x20 }
      - { series: 'mcp_durable_oldest_held_call_age_seconds{job="j", pause_reason="timer"}', values: 9000+60x20 }
      - { series: 'mcp_durable_outbox_age_seconds{job="j", outbox="webhook", entry="1"}', values: 0+60x20 }
      - { series: 'mcp_durable_outbox_age_seconds{job="j", outbox="spans"}', values: 1x20 }
      - { series: 'mcp_durable_outbox_dropped_total{job="j", outbox="spans"}', values: 0x10 7x10 }
      - { series: 'mcp_durable_journal_up{job="j", instance="a"}', values: 1x10 0x10 }
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, pause_reason, outbox) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="McpDurableUncertainWrite"}', value: 1 }
          - { labels: '{alertname="McpDurableOldHold", pause_reason="approval"}', value: 1 }
          - { labels: '{alertname="McpDurableStuckOutbox", outbox="webhook"}', value: 1 }
          - { labels: '{alertname="McpDurableOutboxDropped", outbox="spans"}', value: 1 }
          - { labels: '{alertname="McpDurableDown"}', value: 1 }
