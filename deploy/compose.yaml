# Toolweir with Prometheus, Grafana and Jaeger. docs/deployment.md says how to start it and read the keys.
name: toolweir

x-toolweir: &toolweir
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-keys: &after-keys
  restart: unless-stopped
  depends_on:
    keys: {condition: service_completed_successfully}

services:
  keys:
    <<: *toolweir
    entrypoint: [sh, /scripts/make-keys.sh, /keys]
    network_mode: none
    volumes:
      - ./compose/scripts:/scripts:ro
      - caller-keys:/keys/callers
      - prometheus-key:/keys/prometheus
      - grafana-key:/keys/grafana
      - postgres-key:/keys/postgres
      - s3-key:/keys/s3

  toolweir:
    <<: [*toolweir, *after-keys]
    entrypoint: [sh, /scripts/with-keys.sh, /keys, toolweir, serve]
    environment:
      MODEL_URL: ${MODEL_URL:-http://host.docker.internal:8080/v1}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    extra_hosts: ["host.docker.internal:host-gateway"]
    ports: ["127.0.0.1:8790:8790"]
    stop_grace_period: 10m  # open calls are drained
    volumes:
      - ./compose/scripts:/scripts:ro
      - ./compose/policy:/etc/toolweir:ro  # the folder, so that a save by rename is seen
      - caller-keys:/keys/callers:ro
      - prometheus-key:/keys/prometheus:ro
      - data:/data

  prometheus:
    <<: *after-keys
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../dashboards/prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus-key:/keys/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *after-keys
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /keys/grafana/password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./compose/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/toolweir.yaml:ro
      - ./compose/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/toolweir.yaml:ro
      - ../dashboards/grafana:/dashboards:ro
      - grafana-key:/keys/grafana:ro
      - grafana:/var/lib/grafana

  jaeger:
    image: jaegertracing/jaeger:2.20.0  # later ones are reported to lack endpoints that Grafana uses
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

  # The profile `replicas`: two more Toolweirs behind port 8791, which keep nothing of their own.
  replica:
    <<: *toolweir
    profiles: [replicas]
    deploy: {replicas: 2}
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    entrypoint: [sh, /scripts/with-keys.sh, /keys, toolweir, serve]
    environment:
      MODEL_URL: ${MODEL_URL:-http://host.docker.internal:8080/v1}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      TOOLWEIR_LEDGER: postgresql://toolweir@postgres/toolweir
      TOOLWEIR_ARTIFACTS: s3://toolweir/artifacts
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_ACCESS_KEY_ID: toolweir
      AWS_EC2_METADATA_DISABLED: "true"
    extra_hosts: ["host.docker.internal:host-gateway"]
    stop_grace_period: 10m
    volumes:
      - ./compose/scripts:/scripts:ro
      - ./compose/policy:/etc/toolweir:ro
      - caller-keys:/keys/callers:ro
      - prometheus-key:/keys/prometheus:ro
      - postgres-key:/keys/postgres:ro
      - s3-key:/keys/s3:ro

  balancer:
    image: caddy:2
    profiles: [replicas]
    restart: unless-stopped
    depends_on: [replica]
    ports: ["127.0.0.1:8791:8791"]
    stop_grace_period: 10m
    volumes:
      - ./compose/Caddyfile:/etc/caddy/Caddyfile:ro

  postgres:
    <<: *after-keys
    image: postgres:15
    profiles: [replicas]
    environment:
      POSTGRES_USER: toolweir
      POSTGRES_PASSWORD_FILE: /keys/postgres/password
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]  # by TCP, which the first start's set-up does not open
      interval: 2s
      start_period: 60s
    volumes:
      - postgres-key:/keys/postgres:ro
      - postgres:/var/lib/postgresql/data

  s3:
    <<: *after-keys
    image: minio/minio:RELEASE.2025-01-20T14-49-07Z
    profiles: [replicas]
    entrypoint: [sh, -c, "mkdir -p /data/toolweir && exec minio server /data"]  # that folder is the bucket
    environment:
      MINIO_ROOT_USER: toolweir
      MINIO_ROOT_PASSWORD_FILE: /keys/s3/secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      start_period: 60s
    volumes:
      - s3-key:/keys/s3:ro
      - s3:/data

volumes:
  data:
  prometheus:
  grafana:
  caller-keys:
  prometheus-key:
  grafana-key:
  postgres:
  postgres-key:
  s3:
  s3-key:
