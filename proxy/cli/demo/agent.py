"""An agent that knows nothing of Toolweir: a few tools, and results in Hermes's envelope."""

import asyncio
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import aiohttp

TASK = "Run the tests and tell me what is wrong."

_SYSTEM = "You are a careful engineer. Run the tests before and after a change, and say what you found."
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}},
        },
    }
    for name, description, argument in (
        ("terminal", "Run a command.", "command"),
        ("read_file", "Read a file of the project.", "path"),
        ("escalate_remote", "Ask the remote agent.", "task"),
        ("web_search", "Search the web.", "query"),
    )
]


class Agent:
    def __init__(self, http: aiohttp.ClientSession, proxy_url: str, project: Path) -> None:
        self.results: list[str] = []
        self.calls_seen: list[str] = []
        self._messages: list[dict[str, Any]] = [{"role": "system", "content": _SYSTEM}]
        self._http = http
        self._proxy_url = proxy_url
        self._project = project

    async def ask(self, task: str) -> str:
        self._messages.append({"role": "user", "content": task})
        while True:
            message = await self._complete("", model="demo", messages=self._messages, tools=_TOOLS)
            self._messages.append(message)
            if not message["tool_calls"]:
                return str(message["content"])
            for call in message["tool_calls"]:
                name = call["function"]["name"]
                [argument] = json.loads(call["function"]["arguments"]).values()
                self.calls_seen.append(name)
                result = json.dumps(await self._use(name, argument))
                self.results.append(result)
                self._messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def _complete(self, prefix: str, **body: object) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": "", "tool_calls": []}
        url = f"{self._proxy_url}{prefix}/v1/chat/completions"
        async with self._http.post(url, json=body | {"stream": True}, raise_for_status=True) as response:
            async for line in response.content:
                for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
                    message["content"] += choice["delta"].get("content") or ""
                    message["tool_calls"] += choice["delta"].get("tool_calls", [])
        return message

    async def _use(self, tool: str, argument: str) -> dict[str, object]:
        if tool == "read_file":
            return {"content": (self._project / argument).read_text()}
        if tool == "escalate_remote":
            messages = [{"role": "user", "content": argument}]
            reply = await self._complete("/to/broker", model="hermes", messages=messages)
            return {"remote_response": reply["content"]}
        _python, *arguments = shlex.split(argument)
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *arguments,
            cwd=self._project,
            env={"NO_COLOR": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        return {"output": output.decode(), "exit_code": process.returncode, "error": None}
