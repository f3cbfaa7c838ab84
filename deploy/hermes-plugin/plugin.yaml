name: toolweir
version: "1"
description: Stores oversized tool output in Toolweir before Hermes cuts it, and lets the model read it back.
kind: standalone
provides_tools: [artifact_read, artifact_search]
provides_hooks: [pre_llm_call, post_tool_call, transform_tool_result]
