# A browser front end calls a local agent, which thinks with a local model and escalates hard tasks to a
# remote broker. /admin/calls?left_machine=true lists every escalation.
version: 1

upstreams:
  local: {kind: model, url: "http://127.0.0.1:11434/v1"}
  emily: {kind: agent, url: "http://127.0.0.1:8642", api_key: "${EMILY_API_KEY}"}
  broker: {kind: agent, url: "https://broker.example.org", api_key: "${BROKER_API_KEY}", stall_timeout: 10m}

origins: ["http://localhost:4000"]

callers:
  frontend:  # its base URL is http://127.0.0.1:8790/to/emily
    key: "${FRONTEND_TOOLWEIR_KEY}"
    routes:
      emily: {capabilities: [chat]}
  emily:  # its model is at http://127.0.0.1:8790/v1, and its broker at http://127.0.0.1:8790/to/broker
    key: "${EMILY_TOOLWEIR_KEY}"
    routes:
      local: {capabilities: [infer]}
      broker:
        capabilities: [chat]
        limits: {concurrent_calls: 2, calls_per_minute: 6, tokens_per_day: 500000}
  operator:
    key: "${OPERATOR_TOOLWEIR_KEY}"
    admin: true
