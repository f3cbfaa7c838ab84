# Hermes profiles that hand work to each other with Herald. Each profile's url in Herald is
# http://127.0.0.1:8790/to/NAME, and its api_key is the calling profile's own Toolweir key.
version: 1
default_upstream: local

upstreams:
  local: {kind: model, url: "http://127.0.0.1:8080/v1"}
  frontier: {kind: model, url: "https://api.deepseek.com/v1", api_key: "${DEEPSEEK_API_KEY}", lane: improvement}
  tutor: {kind: agent, url: "http://127.0.0.1:8652", api_key: "${TUTOR_API_KEY}"}
  reviewer: {kind: agent, url: "http://127.0.0.1:8653", api_key: "${REVIEWER_API_KEY}"}

models:
  qwen: {upstream: local, model: qwen3.6-27b, context: 65536}
  deepseek: {upstream: frontier, model: deepseek-chat, context: 131072}

callers:
  coordinator:
    key: "${COORDINATOR_TOOLWEIR_KEY}"
    max_hops: 4
    routes:
      local: &local {capabilities: [infer], models: ["qwen*"]}
      tutor: {capabilities: [chat, dispatch], models: [tutor-fast]}
      reviewer: {capabilities: [dispatch], limits: {calls_per_minute: 10}}
  tutor:  # it may ask the reviewer, which has no route back
    key: "${TUTOR_TOOLWEIR_KEY}"
    max_hops: 2
    routes:
      local: *local
      reviewer: {capabilities: [dispatch], limits: {calls_per_minute: 4}}
  reviewer:
    key: "${REVIEWER_TOOLWEIR_KEY}"
    routes:
      local: *local
  weekly-review:  # the only caller that reaches the frontier model
    key: "${REVIEW_TOOLWEIR_KEY}"
    lanes: [improvement]
    routes:
      frontier: {capabilities: [infer], limits: {tokens_per_day: 2000000}}
  operator:
    key: "${OPERATOR_TOOLWEIR_KEY}"
    admin: true
