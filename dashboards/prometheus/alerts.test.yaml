# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
- name: ToolweirDown
  interval: 1m
  input_series:
  - {series: 'up{job="toolweir"}', values: 1 0 1 1 0 0 0 0}
  alert_rule_test:
  - eval_time: 3m
    alertname: ToolweirDown
    exp_alerts: []
  - eval_time: 7m
    alertname: ToolweirDown
    exp_alerts:
    - exp_labels: {job: toolweir, severity: critical}
      exp_annotations: {summary: 'Toolweir does not answer, so its agents have no model.'}
- name: ToolweirUpstreamFailing
  interval: 1m
  input_series:
  - {series: 'toolweir_requests_total{upstream="local",dialect="chat_completions",status="200",outcome="ok"}', values: 0+1x40}
  - {series: 'toolweir_requests_total{upstream="local",dialect="chat_completions",status="200",outcome="upstream_cut_stream"}',
    values: 0x15 1+1x25}
  - {series: 'toolweir_requests_total{upstream="fine",dialect="chat_completions",status="200",outcome="ok"}', values: 0+1x40}
  - {series: 'toolweir_requests_total{upstream="fine",dialect="chat_completions",status="403",outcome="no_route"}',
    values: 0+5x40}
  - {series: 'toolweir_requests_total{upstream="fine",dialect="chat_completions",status="200",outcome="cancelled"}',
    values: 0+5x40}
  alert_rule_test:
  - eval_time: 15m
    alertname: ToolweirUpstreamFailing
    exp_alerts: []
  - eval_time: 40m
    alertname: ToolweirUpstreamFailing
    exp_alerts:
    - exp_labels: {upstream: local, severity: critical}
      exp_annotations: {summary: Over a fifth of the calls to local fail. See its log.}
- name: ToolweirStorageFailing
  interval: 1m
  input_series:
  - {series: 'toolweir_storage_up{part="store"}', values: 1 0 1 0 0 0 0}
  - {series: 'toolweir_storage_up{part="ledger"}', values: 1x6}
  alert_rule_test:
  - eval_time: 2m
    alertname: ToolweirStorageFailing
    exp_alerts: []
  - eval_time: 6m
    alertname: ToolweirStorageFailing
    exp_alerts:
    - exp_labels: {part: store, severity: warning}
      exp_annotations: {summary: The store is failing. Calls go on; /readyz has the cause.}
- name: ToolweirArtifactsDamaged
  interval: 1m
  input_series:
  - {series: toolweir_damaged_artifacts, values: 0 1 0 2x20}
  alert_rule_test:
  - eval_time: 10m
    alertname: ToolweirArtifactsDamaged
    exp_alerts: []
  - eval_time: 20m
    alertname: ToolweirArtifactsDamaged
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: 'Stored tool output is damaged. Run toolweir artifacts verify, and check the disk.'}
- name: ToolweirLedgerRebuilt
  interval: 1m
  input_series:
  - {series: toolweir_damaged_ledgers, values: 0 0 1 1}
  alert_rule_test:
  - eval_time: 1m
    alertname: ToolweirLedgerRebuilt
    exp_alerts: []
  - eval_time: 3m
    alertname: ToolweirLedgerRebuilt
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: 'A damaged ledger was set aside. Check the disk, then move it out of the data folder.'}
- name: ToolweirPolicyRefused
  interval: 1m
  input_series:
  - {series: toolweir_policy_valid, values: 1 0x8}
  alert_rule_test:
  - eval_time: 4m
    alertname: ToolweirPolicyRefused
    exp_alerts: []
  - eval_time: 8m
    alertname: ToolweirPolicyRefused
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: 'The policy file is invalid, and a restart would fail. Run toolweir policy check.'}
- name: ToolweirPrefixBroken
  interval: 1m
  input_series:
  - {series: 'toolweir_prefix_breaks_total{reason="artifact_lost"}', values: 0x5 1x5}
  - {series: 'toolweir_prefix_breaks_total{reason="aged"}', values: 0+1x10}
  alert_rule_test:
  - eval_time: 4m
    alertname: ToolweirPrefixBroken
    exp_alerts: []
  - eval_time: 8m
    alertname: ToolweirPrefixBroken
    exp_alerts:
    - exp_labels: {reason: artifact_lost, severity: warning}
      exp_annotations: {summary: Toolweir may have changed what a model had seen (artifact_lost).}
- name: ToolweirPrefixCacheMissing
  interval: 1m
  input_series:
  - {series: 'toolweir_prefix_cache_hit_ratio_sum{upstream="local"}', values: 0+0.1x30}
  - {series: 'toolweir_prefix_cache_hit_ratio_count{upstream="local"}', values: 0+1x30}
  - {series: 'toolweir_prefix_cache_hit_ratio_sum{upstream="fine"}', values: 0+1x30}
  - {series: 'toolweir_prefix_cache_hit_ratio_count{upstream="fine"}', values: 0+1x30}
  alert_rule_test:
  - eval_time: 8m
    alertname: ToolweirPrefixCacheMissing
    exp_alerts: []
  - eval_time: 25m
    alertname: ToolweirPrefixCacheMissing
    exp_alerts:
    - exp_labels: {upstream: local, severity: warning}
      exp_annotations: {summary: local reads most prompts again. It may have too few cache slots.}
- name: ToolweirDigestsFallShort
  interval: 1m
  input_series:
  - {series: 'toolweir_digests_total{handler="json"}', values: 0+1x20}
  - {series: 'toolweir_retrievals_total{handler="json"}', values: 0+2x20}
  - {series: 'toolweir_digests_total{handler="pytest"}', values: 0+3x20}
  - {series: 'toolweir_retrievals_total{handler="pytest"}', values: 0+1x20}
  alert_rule_test:
  - eval_time: 5m
    alertname: ToolweirDigestsFallShort
    exp_alerts: []
  - eval_time: 20m
    alertname: ToolweirDigestsFallShort
    exp_alerts:
    - exp_labels: {handler: json, severity: info}
      exp_annotations: {summary: Models read back more than once for each json digest. Raise the budget.}
- name: ToolweirManyDenials
  interval: 1m
  input_series:
  - {series: 'toolweir_policy_denials_total{caller="emily",reason="hops"}', values: 0+1x10 15+5x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: ToolweirManyDenials
    exp_alerts: []
  - eval_time: 20m
    alertname: ToolweirManyDenials
    exp_alerts:
    - exp_labels: {caller: emily, reason: hops, severity: warning}
      exp_annotations: {summary: emily keeps being refused (hops). It may be in a loop.}
- name: ToolweirSpansLost
  interval: 1m
  input_series:
  - {series: 'toolweir_exported_spans_total{result="failed"}', values: 0+9x30}
  alert_rule_test:
  - eval_time: 10m
    alertname: ToolweirSpansLost
    exp_alerts: []
  - eval_time: 25m
    alertname: ToolweirSpansLost
    exp_alerts:
    - exp_labels: {result: failed, severity: info}
      exp_annotations: {summary: The trace collector takes no spans.}
