"""The Hermes plugin as setup installs it, without Hermes."""

import asyncio
import importlib.util
import sys
import uuid

from proxy.cli.hermes.home import Home


class Host:
    """What Hermes is to a plugin."""

    def __init__(self, folder, url, key=""):
        home = Home(folder)
        home.install_plugin({"url": url, "key": key, "terminal_limit": 60_000})
        self.hooks, self.tools, self.schemas, self.engine = {}, {}, [], None
        self.register_hook = self.register_middleware = self.hooks.__setitem__
        name = f"plugin_{uuid.uuid4().hex}"
        spec = importlib.util.spec_from_file_location(name, home.plugin / "__init__.py")
        self.module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.module.register(self)

    def part(self, name):
        return importlib.import_module(f"{self.module.__name__}.{name}")

    def register_context_engine(self, engine):
        self.engine = engine

    def register_tool(self, name, toolset, schema, handler):
        self.tools[name] = handler
        self.schemas.append(schema)

    async def ran(self, result, tool="terminal", call_id="call_1", **arguments):
        facts = {"tool_name": tool, "args": arguments or {"command": "make"}, "result": result}
        facts |= {"session_id": "s1", "tool_call_id": call_id, "duration_ms": 4250, "new_in_hermes": 1}
        self.hooks["post_tool_call"](**facts)
        return await asyncio.to_thread(self.hooks["transform_tool_result"], **facts)

    async def read(self, artifact_id, line=500):
        arguments = {"id": artifact_id, "start_line": line, "end_line": line}
        return await asyncio.to_thread(self.tools["artifact_read"], arguments, session_id="s1")

    def headers(self, base_url, turn="t1", **request):
        changed = self.hooks["llm_request"](request=request, base_url=base_url, session_id="s1", turn_id=turn)
        return changed and changed["request"]["extra_headers"]
