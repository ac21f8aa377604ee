# Example alerts for Prometheus. Name this file under `rule_files`, and scrape each replica's /metrics.
#
# Every replica reports the whole journal, so each alert takes the largest value. Give each journal a job of its own.

groups:
  - name: mcp-durable
    rules:
      - alert: McpDurableUncertainWrite
        expr: max by (job) (mcp_durable_calls_unknown) > 0
        for: 2m  # a rule may settle it by itself
        labels:
          severity: page
        annotations:
          summary: "Writes that may or may not have taken effect: {{ $value }}"
          action: Find out which, with `mcp-durable calls --state unknown`, and then run `mcp-durable resolve`.

      - alert: McpDurableOldHold
        # Timers and jobs are meant to take long.
        expr: max by (job, pause_reason) (mcp_durable_oldest_held_call_age_seconds{pause_reason!~"timer|job"}) > 3600
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "A call has been held for over an hour: {{ $labels.pause_reason }}"
          action: "`mcp-durable calls --state held` says what each waits for."

      - alert: McpDurableStuckOutbox
        expr: max by (job, outbox, entry) (mcp_durable_outbox_age_seconds) > 600
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "An outbox is more than ten minutes behind: {{ $labels.outbox }}"
          action: "`mcp-durable stats` shows its latest problem, and so does the replicas' log."

      - alert: McpDurableOutboxDropped
        expr: max by (job, outbox, entry) (increase(mcp_durable_outbox_dropped_total[15m])) > 0
        labels:
          severity: ticket
        annotations:
          summary: "An outbox has given up some of what it had to send: {{ $labels.outbox }}"
          action: "`mcp-durable stats` shows its latest problem, and so does the replicas' log."

      # A token cannot be checked without the journal, so an outage of that may show only as a failed scrape.
      - alert: McpDurableDown
        expr: mcp_durable_journal_up == 0 or up{job="mcp-durable"} == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: "A replica is down, or cannot use its journal: {{ $labels.instance }}"
          action: It sends no write meanwhile. Its log says why.
