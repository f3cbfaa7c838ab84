# Two agents share a browser relay, whose key stays here. Its daemon, on another machine, links to it through us.
version: 1

upstreams:
  local: {kind: model, url: "http://127.0.0.1:8080/v1"}
  ego: {kind: mcp, url: "http://127.0.0.1:8767/mcp", api_key: "${EGO_TOKEN}", stall_timeout: 5m}

callers:
  assistant:  # its MCP server is at http://127.0.0.1:8790/to/ego
    key: "${ASSISTANT_TOOLWEIR_KEY}"
    routes:
      local: {capabilities: [infer]}
      ego: {capabilities: [tools], websockets: []}
  nightly:  # runs unattended, so it only reads. This relay sets no readOnlyHint, so the tools are named
    key: "${NIGHTLY_TOOLWEIR_KEY}"
    routes:
      local: {capabilities: [infer]}
      ego:
        capabilities: [tools]
        tools: ["ego_get_*", ego_list_tabs, ego_status]
        limits: {concurrent_calls: 1, calls_per_minute: 30}
  daemon:  # its relay URL is ws://127.0.0.1:8790/to/ego/agent?key=KEY
    key: "${DAEMON_TOOLWEIR_KEY}"
    routes:
      ego: {capabilities: [], websockets: [/agent]}

outputs:
  tools:
    "*ego_get_page_text": {budget: 8000}
