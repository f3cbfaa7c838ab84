# One trusted user on this machine, with two model servers. With no callers, nobody needs a key, every
# route is open, and Toolweir listens on loopback alone.
version: 1
default_upstream: local

upstreams:
  local: {kind: model, url: "http://127.0.0.1:8080/v1"}
  long: {kind: model, url: "http://127.0.0.1:8081/v1"}

models:
  qwen: {upstream: local, model: qwen3.6-27b, context: 65536}
  qwen-long: {upstream: long, model: qwen3.6-27b, context: 262144}

outputs:
  tools:
    web_extract: {threshold: 20000}

storage:
  retention: 30d
