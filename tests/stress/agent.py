"""A conversation, and a model that reads back every digest in a hidden round before it answers."""

import json
import re
import uuid

from aiohttp import ClientPayloadError, web

from tests.support.chat import TERMINAL, assistant, call, calls, tool_turn, user
from tests.support.model import DONE, events_for, streaming
from tests.support.proxy import events_in

ID = re.compile(r"art_[0-9a-f]{16,}")


async def read_then_answer(request, fields):
    last = fields["messages"][-1]
    if not last.get("tool_call_id", "read").startswith("read") and (named := ID.search(last["content"])):
        read = call("artifact_read", f"read_{uuid.uuid4().hex}", id=named[0], start_line=5, end_line=9)
        message = calls(read, reasoning_content=f"I need more, {uuid.uuid4()}.")
    else:
        message = {"content": f"Done, {uuid.uuid4()}."}
    usage = {"prompt_tokens": request.content_length // 4, "completion_tokens": 5}
    if fields["stream"]:
        return await streaming(*events_for(message, usage))(request)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return web.json_response({"id": "chatcmpl-1", "choices": [choice], "usage": usage})


class Conversation:
    def __init__(self, *, stream, model="local-27b"):
        self.name = uuid.uuid4().hex
        self.turns = 0
        self.waiting = False
        self._fields = {"model": model, "user": self.name, "stream": stream, "tools": [TERMINAL]}
        self._messages = [user(f"Look at survey {self.name}.")]

    def add_result(self, result, tool="terminal"):
        self._messages += tool_turn(result, tool)
        self.waiting = True

    @property
    def body(self):
        """The messages come last, so each request upstream must begin with the bytes of the one before."""
        return json.dumps({**self._fields, "messages": self._messages}).encode()

    async def ask(self, proxy, **options):
        """Raises ClientError if no reply arrives. Like an SDK, it stops reading at the last event."""
        async with proxy.post(self.body, **options) as response:
            assert response.status == 200, await response.text()
            if self._fields["stream"]:
                data = b""
                while not data.endswith(DONE):
                    data += (more := await response.content.readany())
                    if not more:
                        raise ClientPayloadError(f"the stream has no end: {data[-300:]}")
                deltas = [choice["delta"] for event in events_in(data)[:-1] for choice in event["choices"]]
            else:
                deltas = [(await response.json())["choices"][0]["message"]]
        assert not any(delta.get("tool_calls") for delta in deltas), "a hidden call reached the client"
        self._messages += [assistant("".join(delta.get("content") or "" for delta in deltas)), user("Go on.")]
        self.turns += 1
        self.waiting = False
