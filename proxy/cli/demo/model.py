"""A model server whose choices are scripted. All that it knows comes from the requests that reach it."""

import contextlib
import json
import re
import uuid
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from proxy.cli.demo import tour
from proxy.cli.demo.agent import TASK
from proxy.cli.demo.project import COMMAND
from storage.artifacts.originals import ID_PATTERN


class ScriptedModel:
    def __init__(self) -> None:
        self.url = ""
        self.artifact_id = ""
        self.results: list[str] = []
        self._read = ""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["ScriptedModel"]:
        async with RawTestServer(self._complete, access_log=None) as server:
            self.url = str(server.make_url("/v1"))
            yield self

    async def _complete(self, request: web.BaseRequest) -> web.Response:
        if not request.path.endswith("/chat/completions"):
            raise web.HTTPNotFound  # The proxy also asks for the size of the window.
        body = await request.json()
        messages = body["messages"]
        self.results = [message["content"] for message in messages if message["role"] == "tool"]
        delta = {"role": "assistant"} | self._choose(messages)
        prompt = json.dumps([body.get("tools"), *messages])
        usage = {
            "prompt_tokens": _tokens(prompt),
            "prompt_tokens_details": {"cached_tokens": _tokens(self._read) * prompt.startswith(self._read)},
            "completion_tokens": _tokens(json.dumps(delta)),
        }
        self._read = prompt.removesuffix("]")
        choice = {"index": 0, "delta": delta, "finish_reason": "stop" if "content" in delta else "tool_calls"}
        head = {"id": "demo", "object": "chat.completion.chunk", "model": "demo"}
        chunk = json.dumps(head | {"choices": [choice], "usage": usage})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    def _choose(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        task = [message["content"] for message in messages if message["role"] == "user"][-1]
        if task == tour.TASK:
            steps = tour.STEPS[len(self.results) - 2 :]
            return _call(steps[0][0], **steps[0][1]) if steps else {"content": "Mended: a foot is 0.3048 m."}
        return self._find_the_failure() if task == TASK else {"content": "Exactly 0.3048."}

    def _find_the_failure(self) -> dict[str, Any]:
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


def _tokens(text: str) -> int:
    """Words and signs stand in for a tokeniser."""
    return len(re.findall(r"\w+|[^\w\s]+", text))


def _call(name: str, **arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": function}
    return {"tool_calls": [call]}
