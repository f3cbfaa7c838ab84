groups:
  - name: toolweir
    rules:
      - alert: ToolweirDown
        expr: up{job="toolweir"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Toolweir does not answer, so its agents have no model.

      - alert: ToolweirUpstreamFailing
        # A stream that is cut has already sent its 200.
        expr: |
          sum by (upstream) (increase(toolweir_requests_total{status=~"5..|200", outcome!~"ok|cancelled|route_revoked"}[15m]))
            > 2 + 0.2 * sum by (upstream) (increase(toolweir_requests_total{dialect!="none"}[15m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over a fifth of the calls to {{ $labels.upstream }} fail. See its log."

      - alert: ToolweirStorageFailing
        expr: toolweir_storage_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.part }} is failing. Calls go on; /readyz has the cause."

      - alert: ToolweirArtifactsDamaged
        # The next turn of a live conversation mends its own.
        expr: toolweir_damaged_artifacts > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Stored tool output is damaged. Run toolweir artifacts verify, and check the disk.

      - alert: ToolweirLedgerRebuilt
        expr: toolweir_damaged_ledgers > 0
        labels: {severity: warning}
        annotations:
          summary: A damaged ledger was set aside. Check the disk, then move it out of the data folder.

      - alert: ToolweirPolicyRefused
        expr: toolweir_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file is invalid, and a restart would fail. Run toolweir policy check.

      - alert: ToolweirPrefixBroken
        # A batch of stubs breaks the prefix on purpose.
        expr: increase(toolweir_prefix_breaks_total{reason!="aged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Toolweir may have changed what a model had seen ({{ $labels.reason }})."

      - alert: ToolweirPrefixCacheMissing
        expr: |
          sum by (upstream) (increase(toolweir_prefix_cache_hit_ratio_sum[30m]))
            / (sum by (upstream) (increase(toolweir_prefix_cache_hit_ratio_count[30m])) >= 5) < 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} reads most prompts again. It may have too few cache slots."

      - alert: ToolweirDigestsFallShort
        expr: |
          sum by (handler) (increase(toolweir_retrievals_total[6h]))
            / (sum by (handler) (increase(toolweir_digests_total[6h])) >= 10) > 1
        labels: {severity: info}
        annotations:
          summary: "Models read back more than once for each {{ $labels.handler }} digest. Raise the budget."

      - alert: ToolweirManyDenials
        expr: sum by (caller, reason) (increase(toolweir_policy_denials_total[10m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.caller }} keeps being refused ({{ $labels.reason }}). It may be in a loop."

      - alert: ToolweirSpansLost
        expr: increase(toolweir_exported_spans_total{result="failed"}[15m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The trace collector takes no spans.
