"""A model server on a real socket, whose choices a test scripts."""

import contextlib
import json
import uuid
from dataclasses import dataclass

from aiohttp import web

DONE = b"data: [DONE]\n\n"


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def event(fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def chunk(delta=None, finish=None, reply_id="chatcmpl-1", **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = {"id": reply_id, "object": "chat.completion.chunk", "created": 1, "model": "local-27b"}
    return event({**head, "choices": choices, **fields})


def fragment(index, call_id=None, **function):
    opening = {"id": call_id, "type": "function"} if call_id else {}
    return chunk({"tool_calls": [{"index": index, **opening, "function": function}]})


def events_for(message, usage=None):
    """A message as the events of a stream."""
    reply_id = f"chatcmpl-{uuid.uuid4().hex[:8]}"
    deltas = [{"role": "assistant"}]
    deltas += [{name: value} for name, value in message.items() if name not in ("role", "tool_calls")]
    for index, made in enumerate(message.get("tool_calls", [])):
        name, arguments = made["function"]["name"], made["function"]["arguments"]
        deltas.append({"tool_calls": [{**made, "index": index, "function": {"name": name, "arguments": ""}}]})
        for piece in (arguments[:7], arguments[7:]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    events = [chunk(delta, reply_id=reply_id) for delta in deltas]
    events.append(chunk({}, "tool_calls" if message.get("tool_calls") else "stop", reply_id))
    return [*events, *([chunk(reply_id=reply_id, usage=usage)] if usage else []), DONE]


async def open_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def streaming(*steps):
    """A reply of these bytes. A step may also be a coroutine function, which is given the request."""

    async def reply(request):
        response = await open_stream(request)
        for step in steps:
            await (response.write(step) if isinstance(step, bytes) else step(request))
        return response

    return reply


def responding(status, body, **headers):
    async def reply(_request):
        return web.json_response(body, status=status, headers=headers)

    return reply


class Model:
    """Each chat request takes the next step of `script`, and after those `otherwise(body)`.

    A step is a text, an assistant message, or a handler. `routes` has handlers for other paths.
    """

    def __init__(self):
        self.seen = []
        self.script = []
        self.otherwise = lambda _body: "ok"
        self.routes = {}

    def will(self, *steps):
        self.script += steps

    @property
    def chats(self):
        return [seen.body for seen in self.seen if seen.target.endswith("/chat/completions")]

    @contextlib.asynccontextmanager
    async def running(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, handler_cancellation=True, auto_decompress=False, shutdown_timeout=0.05, max_field_size=2**17
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        self.root = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self.url = f"{self.root}/v1"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _handle(self, request):
        seen = Seen(request.method, request.raw_path, request.headers.copy(), await request.read())
        self.seen.append(seen)
        if request.path in self.routes:
            return await self.routes[request.path](request)
        if not request.path.endswith("/chat/completions"):
            return web.json_response({"error": {"message": "no such route"}}, status=404)
        return await self.answer(request, seen)

    async def answer(self, request, seen):
        step = self.script.pop(0) if self.script else self.otherwise(seen.body)
        if callable(step):
            return await step(request)

        body, message = seen.body, {"content": step} if isinstance(step, str) else step
        tokens = len(seen.raw) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 5, "total_tokens": tokens + 5}
        if body.get("stream"):
            wanted = body.get("stream_options", {}).get("include_usage")
            return await streaming(*events_for(message, usage if wanted else None))(request)
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": None, **message},
            "finish_reason": finish,
        }
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "local-27b"}
        return web.json_response({**head, "choices": [choice], "usage": usage})
