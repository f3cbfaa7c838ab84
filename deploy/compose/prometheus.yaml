global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [/etc/prometheus/alerts.yaml]

scrape_configs:
  - job_name: toolweir
    authorization: {credentials_file: /keys/prometheus/key}
    static_configs:
      - targets: ["toolweir:8790"]
