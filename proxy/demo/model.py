"""A model server whose choices are scripted. All that it knows comes from the requests that reach it."""

import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from proxy.demo.project import COMMAND
from storage.artifacts import ID_PATTERN


class ScriptedModel:
    def __init__(self) -> None:
        self.url = ""
        self.artifact_id = ""
        self.results: list[str] = []

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["ScriptedModel"]:
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            yield self
        finally:
            await runner.cleanup()

    async def _complete(self, request: web.Request) -> web.Response:
        messages = (await request.json())["messages"]
        self.results = [message["content"] for message in messages if message["role"] == "tool"]
        message = {"role": "assistant", "content": None} | self._choose()
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "stop" if message["content"] else "tool_calls",
        }
        return web.json_response(
            {"id": "demo", "object": "chat.completion", "model": "demo", "choices": [choice]}
        )

    def _choose(self) -> dict[str, Any]:
        if not self.results:
            return _call("terminal", command=COMMAND)
        digest = json.loads(self.results[0])["output"]
        if len(self.results) == 1:
            self.artifact_id = ID_PATTERN.findall(digest)[0]
            line = int(re.findall(r"^(\d+)\|FAIL$", digest, re.MULTILINE)[0])
            return _call("artifact_read", id=self.artifact_id, start_line=line - 5, end_line=line + 4)
        assertion = re.findall(r"AssertionError: (.*?) within", digest)[0]
        station, unit = re.findall(r"(station \d+): head \S+ (\w+).*\n\d+\|FAIL", self.results[1])[0]
        return {"content": f"Only {station} fails ({assertion}). Unlike its neighbours it reads in {unit}."}


def _call(name: str, **arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call_{name}", "type": "function", "function": function}]}
