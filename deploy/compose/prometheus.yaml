global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [/etc/prometheus/alerts.yaml]

scrape_configs:
  - job_name: toolweir
    authorization: {credentials_file: /keys/prometheus/key}
    static_configs:
      - targets: ["toolweir:8790"]
    # Under the profile `replicas`. Each is scraped by its address, since each has counts of its own.
    dns_sd_configs:
      - {names: [replica], type: A, port: 8790}
