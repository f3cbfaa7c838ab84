name: household
version: "1"
description: Stands in for Herald and for a broker's plugin.
kind: standalone
provides_tools: [dispatch_chat, dispatch_agent, escalate_remote]
