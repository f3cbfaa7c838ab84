# The compose stack's policy. It reloads when you save it.
version: 1
hosts: [toolweir, "172.*:8790", "192.168.*:8790", "10.*:8790"]  # Prometheus calls replicas by address

upstreams:
  # It is on this machine, though outside the container. Set remote to true if MODEL_URL is elsewhere.
  local: {kind: model, url: "${MODEL_URL}", remote: false}

callers:
  agent:
    key: "${AGENT_KEY}"
    routes:
      local: {capabilities: [infer]}
  operator: {key: "${OPERATOR_KEY}", admin: true}
  prometheus: {key: "${PROMETHEUS_KEY}", metrics: true}
