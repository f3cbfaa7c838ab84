"""One relay for each kind of call: model, agent, MCP, tunnel and plain. None knows another."""
