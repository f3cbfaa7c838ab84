"""An agent that knows nothing of Toolweir: one tool, and results in Hermes's envelope."""

import asyncio
import json
import shlex
import sys
from pathlib import Path
from typing import Any

import aiohttp

TASK = "Run the tests and tell me what is wrong."

_TERMINAL = {
    "name": "terminal",
    "description": "Run a command.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}},
}


class Agent:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, project: Path) -> None:
        self.results: list[str] = []
        self.calls_seen: list[str] = []
        self._http = http
        self._base_url = base_url
        self._project = project

    async def ask(self, task: str) -> str:
        messages: list[dict[str, Any]] = [{"role": "user", "content": task}]
        while True:
            body = {
                "model": "demo",
                "messages": messages,
                "tools": [{"type": "function", "function": _TERMINAL}],
            }
            async with self._http.post(f"{self._base_url}/chat/completions", json=body) as response:
                response.raise_for_status()
                message = (await response.json())["choices"][0]["message"]
            messages.append(message)
            if not message.get("tool_calls"):
                return str(message["content"])
            for call in message["tool_calls"]:
                self.calls_seen.append(call["function"]["name"])
                self.results.append(await self._run(json.loads(call["function"]["arguments"])["command"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": self.results[-1]})

    async def _run(self, command: str) -> str:
        _python, *arguments = shlex.split(command)
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            *arguments,
            cwd=self._project,
            env={"NO_COLOR": "1"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        return json.dumps({"output": output.decode(), "exit_code": process.returncode, "error": None})
