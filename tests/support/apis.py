"""Each model API, twice over: as a scripted server speaks it, and as its official SDK is used.

A script gives a `Step` for each round. Servers put reasoning before every step, and check what they get back.
"""

import hashlib
import json
import uuid
from dataclasses import dataclass, field

import anthropic
import ollama
import openai
from aiohttp import web

from tests.support import chat as chats
from tests.support.model import events_for, streaming

SYSTEM = "Be careful."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = {"terminal": "Run a command."}


@dataclass
class Step:
    text: str = ""
    calls: list = field(default_factory=list)
    """Names and arguments."""
    cut: bool = False


@dataclass
class Said:
    text: str
    calls: list
    """Ids and names."""
    input_tokens: int
    output_tokens: int
    entries: list
    """What the client adds to its history."""


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def named(events):
    return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def without_markers(value):
    """A client that puts a marker on a text must write the text as a block, which is the same to the API."""
    if isinstance(value, dict):
        if isinstance(text := value.get("content"), str):
            value = value | {"content": [{"type": "text", "text": text}]}
        return {name: without_markers(each) for name, each in value.items() if name != "cache_control"}
    return [*map(without_markers, value)] if isinstance(value, list) else value


def declared_as_codex_does(body):
    namespace = {"type": "namespace", "name": "functions", "description": "", "tools": body.pop("tools")}
    clock = {"type": "namespace", "name": "clock", "description": "", "tools": []}
    declaration = {"type": "additional_tools", "role": "developer", "tools": [clock, namespace]}
    return body | {"input": [declaration, *body["input"]]}


class Api:
    history = "messages"

    def __init__(self, server):
        self.script, self.sent, self.replied = [], [], []
        self.server = server
        server.routes[self.path] = self.handle

    def will(self, *steps):
        self.script += steps

    async def handle(self, request):
        self.sent.append(body := await request.json())
        if fault := self.fault_in(body):
            return web.json_response({"type": "error", "error": {"message": fault}}, status=400)
        step = self.script.pop(0) if self.script else Step("ok")
        if callable(step):
            return await step(request)
        whole, pieces = self.reply(body, step, self.tokens_in(body))
        if not body.get("stream"):
            self.replied.append(json.dumps(whole).encode())
            return web.Response(body=self.replied[-1], content_type="application/json")
        self.replied.append(b"".join(pieces))
        return await self.stream(request, pieces[:-3] if step.cut else pieces)

    def stream(self, request, pieces):
        return streaming(*pieces)(request)

    def tokens_in(self, _body):
        return 100 * len(self.sent)

    def fault_in(self, _body):
        return None

    def user(self, text):
        return chats.user(text)

    def tool_turn(self, number, output, tool="terminal", arguments=None):
        """A call and its output, as they stand in a history."""
        made = self.call_entry(f"call_{number}", arguments or {"command": f"./import {number}"}, tool)
        return [made, *self.results(Said("", [(f"call_{number}", tool)], 0, 0, []), output)]

    def tool_names(self, body):
        return [tool.get("function", tool)["name"] for tool in body["tools"]]

    def assert_each_extends_the_last(self):
        for earlier, later in zip(self.sent, self.sent[1:], strict=False):
            known = without_markers(earlier[self.history])
            assert later["tools"] == earlier["tools"]
            assert without_markers(later[self.history][: len(known)]) == known


class Chat(Api):
    path, name, error = "/v1/chat/completions", "chat_completions", openai.APIError

    def reply(self, _body, step, tokens):
        calls = [chats.call(name, **arguments) for name, arguments in step.calls]
        message = {"role": "assistant", "reasoning_content": "Hm.", "content": step.text, "tool_calls": calls}
        usage = {"prompt_tokens": tokens, "completion_tokens": 5, "total_tokens": tokens + 5}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return {"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage}, events_for(
            message, usage
        )

    def body(self, history, model="m", tools=TOOLS):
        functions = [
            {"name": name, "description": text, "parameters": SCHEMA} for name, text in tools.items()
        ]
        return {
            "model": model,
            "messages": [{"role": "system", "content": SYSTEM}, *history],
            "tools": [{"type": "function", "function": each} for each in functions],
        }

    async def ask(self, url, key, body, stream):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as sdk:
            if stream:
                async with sdk.chat.completions.stream(
                    **body, stream_options={"include_usage": True}
                ) as events:
                    got = await events.get_final_completion()
            else:
                got = await sdk.chat.completions.create(**body)
        message = got.choices[0].message
        calls = [
            chats.call(each.function.name, each.id, **json.loads(each.function.arguments))
            for each in message.tool_calls or []
        ]
        entry = {"role": "assistant", "content": message.content} | ({"tool_calls": calls} if calls else {})
        made = [(each["id"], each["function"]["name"]) for each in calls]
        return Said(
            message.content or "", made, got.usage.prompt_tokens, got.usage.completion_tokens, [entry]
        )

    def call_entry(self, call_id, arguments, tool="terminal"):
        return {"role": "assistant", "tool_calls": [chats.call(tool, call_id, **arguments)]}

    def results(self, said, text):
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, _ in said.calls]

    def results_in(self, body):
        return chats.results_in(body)


class Ollama(Chat):
    path, name, error = "/api/chat", "ollama", ollama.ResponseError

    def reply(self, _body, step, tokens):
        calls = [
            {"id": new_id("call"), "function": {"index": n, "name": name, "arguments": arguments}}
            for n, (name, arguments) in enumerate(step.calls)
        ]
        ending = {
            "model": "m",
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": tokens,
            "eval_count": 5,
        }
        deltas = [
            {"thinking": "Hm."},
            *({"content": half} for half in halves(step.text)),
            *({"tool_calls": [each]} for each in calls),
        ]
        blank = {"role": "assistant", "content": ""}
        lines = [
            *({"model": "m", "message": blank | delta, "done": False} for delta in deltas),
            ending | {"message": blank},
        ]
        message = blank | {"content": step.text, "thinking": "Hm."} | ({"tool_calls": calls} if calls else {})
        return ending | {"message": message}, [json.dumps(line).encode() + b"\n" for line in lines]

    async def stream(self, request, pieces):
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
        return response

    async def ask(self, url, key, body, stream):
        async with ollama.AsyncClient(
            url, headers={"Authorization": f"Bearer {key}"}, trust_env=False
        ) as sdk:
            got = await sdk.chat(**body, stream=stream)
            parts = [part async for part in got] if stream else [got]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        text = "".join(part.message.content or "" for part in parts)
        calls = [each for part in parts for each in part.message.tool_calls or []]
        entry = {"role": "assistant", "content": text, "tool_calls": [each.model_dump() for each in calls]}
        made = [(None, each.function.name) for each in calls]
        return Said(text, made, parts[-1].prompt_eval_count or 0, parts[-1].eval_count or 0, [entry])

    def call_entry(self, _call_id, arguments, tool="terminal"):
        return {
            "role": "assistant",
            "tool_calls": [{"function": {"name": tool, "arguments": arguments}}],
        }

    def results(self, said, text):
        return [{"role": "tool", "tool_name": name, "content": text} for _, name in said.calls]


class Messages(Api):
    """As strict as Anthropic: a signature binds all before it, and results must follow their calls."""

    path, name, error = "/v1/messages", "anthropic_messages", anthropic.APIError
    thinks = True

    @staticmethod
    def signature(body, count):
        before = without_markers([body.get("system"), body.get("tools"), body["messages"][:count]])
        return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()

    def fault_in(self, body):
        lists = [each["content"] if isinstance(each["content"], list) else [] for each in body["messages"]]
        for number, (blocks, following) in enumerate(zip(lists, [*lists[1:], []], strict=True)):
            if any(
                each["signature"] != self.signature(body, number)
                for each in blocks
                if each["type"] == "thinking"
            ):
                return f"messages.{number}: something before this thinking block has changed"
            made = [each["id"] for each in blocks if each["type"] == "tool_use"]
            if made and made != [
                each["tool_use_id"] for each in following[: len(made)] if "tool_use_id" in each
            ]:
                return f"messages.{number}: a tool_use has no tool_result right after it"
        return None

    def reply(self, body, step, tokens):
        blocks = [
            {
                "type": "thinking",
                "thinking": "Hm, so.",
                "signature": self.signature(body, len(body["messages"])),
            }
        ]
        blocks = [*blocks, {"type": "redacted_thinking", "data": new_id("opaque")}] * self.thinks
        blocks += [{"type": "text", "text": step.text}] * bool(step.text)
        blocks += [
            {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": given}
            for name, given in step.calls
        ]
        usage = {"input_tokens": tokens - 60, "cache_read_input_tokens": 60, "output_tokens": 1}
        head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body.get("model", "m")}
        stop = {"stop_reason": "tool_use" if step.calls else "end_turn", "stop_sequence": None}
        events = [
            {"type": "message_start", "message": head | {"content": [], "usage": usage}},
            {"type": "ping"},
        ]
        for index, block in enumerate(blocks):
            empty, deltas = dict(block), []
            for name in ("thinking", "text", "input"):
                if name in block:
                    empty[name] = type(block[name])()
                    kind, member = ("input_json", "partial_json") if name == "input" else (name, name)
                    whole = json.dumps(block[name]) if name == "input" else block[name]
                    deltas += [{"type": f"{kind}_delta", member: half} for half in halves(whole)]
            if "signature" in block:
                empty["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}},
            {"type": "message_stop"},
        ]
        return head | stop | {"content": blocks, "usage": usage | {"output_tokens": 5}}, named(events)

    def body(self, history, model="m", tools=TOOLS):
        listed = [{"name": name, "description": text, "input_schema": SCHEMA} for name, text in tools.items()]
        return {"model": model, "max_tokens": 1000, "system": SYSTEM, "messages": history, "tools": listed}

    async def ask(self, url, key, body, stream):
        async with anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0) as sdk:
            if stream:
                async with sdk.messages.stream(**body) as events:
                    got = await events.get_final_message()
            else:
                got = await sdk.messages.create(**body)
        blocks = [each.model_dump(exclude_none=True) for each in got.content]
        made = [(each["id"], each["name"]) for each in blocks if each["type"] == "tool_use"]
        read = got.usage.input_tokens + (got.usage.cache_read_input_tokens or 0)
        text = "".join(each.get("text", "") for each in blocks)
        return Said(text, made, read, got.usage.output_tokens, [{"role": "assistant", "content": blocks}])

    def call_entry(self, call_id, arguments, tool="terminal"):
        made = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        return {"role": "assistant", "content": [made]}

    def results(self, said, text):
        content = [{"type": "text", "text": text}]
        blocks = [
            {"type": "tool_result", "tool_use_id": call_id, "content": content} for call_id, _ in said.calls
        ]
        return [{"role": "user", "content": blocks}]

    def results_in(self, body):
        blocks = (
            block
            for each in body["messages"]
            if isinstance(each["content"], list)
            for block in each["content"]
        )
        contents = (block["content"] for block in blocks if block["type"] == "tool_result")
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]


class Responses(Api):
    path, name, error, history = "/v1/responses", "responses", openai.APIError, "input"

    def fault_in(self, body):
        items = body["input"]
        if any(
            each["encrypted_content"] != f"sealed {each['id']}"
            for each in items
            if each.get("type") == "reasoning"
        ):
            return "reasoning can't be decrypted"
        made, answered = (
            [each["call_id"] for each in items if each.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        return None if made == answered or "previous_response_id" in body else "calls and outputs differ"

    def reply(self, _body, step, tokens):
        part, thought = {"type": "output_text", "text": step.text, "annotations": []}, new_id("rs")
        items = [
            {"type": "reasoning", "id": thought, "summary": [], "encrypted_content": f"sealed {thought}"}
        ]
        items += [{"type": "message", "id": new_id("msg"), "role": "assistant", "content": [part]}] * bool(
            step.text
        )
        items += [
            {
                "type": "function_call",
                "id": new_id("fc"),
                "call_id": new_id("call"),
                "name": name,
                "arguments": json.dumps(given),
            }
            for name, given in step.calls
        ]
        head = {
            "id": new_id("resp"),
            "object": "response",
            "model": "m",
            "status": "in_progress",
            "output": [],
        }
        usage = {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5}
        whole = head | {"status": "completed", "output": items, "usage": usage}
        events = [("created", {"response": head})]
        for index, item in enumerate(items):
            place = {"output_index": index, "item_id": item["id"]}
            empty = item | {
                name: type(item[name])()
                for name in ("content", "arguments", "encrypted_content")
                if name in item
            }
            events.append(("output_item.added", {"output_index": index, "item": empty}))
            if "content" in item:
                events.append(
                    ("content_part.added", place | {"content_index": 0, "part": part | {"text": ""}})
                )
                events += [
                    ("output_text.delta", place | {"content_index": 0, "delta": half, "logprobs": []})
                    for half in halves(step.text)
                ]
            events += [
                ("function_call_arguments.delta", place | {"delta": half})
                for half in halves(item.get("arguments", ""))
                if half
            ]
            events.append(("output_item.done", {"output_index": index, "item": item}))
        events.append(("completed", {"response": whole}))
        return whole, named(
            {"type": f"response.{name}", "sequence_number": n, **rest}
            for n, (name, rest) in enumerate(events)
        )

    def body(self, history, model="m", tools=TOOLS):
        listed = [
            {"type": "function", "name": name, "description": text, "parameters": SCHEMA}
            for name, text in tools.items()
        ]
        return {"model": model, "instructions": SYSTEM, "input": history, "tools": listed, "store": False}

    async def ask(self, url, key, body, stream):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as sdk:
            if stream:
                async with sdk.responses.stream(**body) as events:
                    numbers = [each.sequence_number async for each in events]
                    got = await events.get_final_response()
                assert numbers == list(range(len(numbers)))
            else:
                got = await sdk.responses.create(**body)
        items = [each.model_dump(exclude_none=True, warnings=False) for each in got.output]
        made = [(each["call_id"], each["name"]) for each in items if each["type"] == "function_call"]
        return Said(got.output_text, made, got.usage.input_tokens, got.usage.output_tokens, items)

    def results(self, said, text):
        return [
            {"type": "function_call_output", "call_id": call_id, "output": text} for call_id, _ in said.calls
        ]

    def call_entry(self, call_id, arguments, tool="terminal"):
        return {
            "type": "function_call",
            "call_id": call_id,
            "name": tool,
            "arguments": json.dumps(arguments),
        }

    def results_in(self, body):
        return [each["output"] for each in body["input"] if each.get("type") == "function_call_output"]


APIS = (Chat, Messages, Responses, Ollama)
