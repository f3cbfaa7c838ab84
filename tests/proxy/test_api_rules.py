"""No call that a server takes directly fails because of our tools, or of a hidden round."""

import asyncio
import json

import jsonschema
import pytest
from aiohttp import web

from tests.support.apis import APIS, Chat, Messages, Responses, Step, declared_as_codex_does, named, new_id
from tests.support.chat import (
    BIG,
    TERMINAL,
    assert_each_extends_the_last,
    assistant,
    call,
    calls,
    chat,
    id_of,
    read_call,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.model import DONE, chunk, responding, streaming
from tests.support.policy import bearer
from tests.support.proxy import both_ways

READ = ("artifact_read", {"id": id_of(BIG), "start_line": 7, "end_line": 7})
RUN = ("terminal", {"command": "make"})
LINE_SEVEN = f"7|{BIG.splitlines()[6]}"
CLOSED = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}


def functions(count, **fields):
    return [{"type": "function", "function": {"name": f"tool_{n}", **fields}} for n in range(count)]


def noisy(api):
    return [api.user("Fix the build."), *api.tool_turn(1, BIG)]


async def post(proxy, api, body):
    response = await proxy.fetch(api.path, "POST", json=body)
    assert response.status == 200, response.data
    return json.loads(response.data)


@pytest.mark.parametrize(("count", "sent"), [(126, 128), (127, 127), (128, 128), (129, 131)])
async def test_our_tools_never_take_a_list_past_the_limit(proxy, model, count, sent):
    await proxy.send(chat(*tool_turn(BIG), tools=functions(count)))
    assert len(model.chats[0]["tools"]) == sent
    assert (results_in(model.chats[0]) == [BIG]) == (count == sent)


async def test_our_tools_give_way_to_a_list_that_grows_to_the_limit(proxy, model):
    reply = await proxy.reply(chat(tools=functions(100)))
    await proxy.send(chat(reply, user("Go on."), *tool_turn(BIG), tools=functions(128)))
    assert (len(model.chats[1]["tools"]), results_in(model.chats[1])) == (128, [BIG])
    await proxy.wait_for_metric("toolweir_prefix_breaks_total", 1, reason="tools_withdrawn")


async def test_beside_strict_tools_ours_are_strict_and_still_read(proxy, model):
    read = {"id": id_of(BIG), "start_line": 7, "end_line": 7, "offset": 0, "fields": []}
    search = {"id": id_of(BIG), "pattern": "ERROR", "context": 0, "start_line": 0, "offset": 0}
    model.will(calls(call("artifact_read", **read), call("artifact_search", **search)), "Found.")
    await proxy.send(chat(*tool_turn(BIG), tools=functions(1, strict=True, parameters=CLOSED)))
    for tool, arguments in zip(model.chats[0]["tools"][1:], (read, search), strict=True):
        schema = tool["function"]["parameters"]
        assert (tool["function"]["strict"], schema["additionalProperties"]) == (True, False)
        assert set(schema["required"]) == set(schema["properties"])
        jsonschema.validate(arguments, schema)
    _, lines, found = results_in(model.chats[1])
    assert LINE_SEVEN in lines
    assert "gauge_read" in found


async def test_in_a_mixed_list_ours_stay_plain(proxy, model):
    await proxy.send(chat(tools=[TERMINAL, *functions(1, strict=True, parameters=CLOSED)]))
    assert [each["function"].get("strict") for each in model.chats[0]["tools"]] == [None, True, None, None]


async def test_a_list_of_allowed_tools_gets_ours_too(proxy, model):
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "terminal"}}]}
    await proxy.send(chat(tool_choice={"type": "allowed_tools", "allowed_tools": allowed}))
    assert tool_names(model.chats[0]["tool_choice"]["allowed_tools"]) == tool_names(model.chats[0])
    api = Responses(model)
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "terminal"}]}
    await post(proxy, api, api.body(noisy(api)) | {"tool_choice": choice})
    assert api.tool_names(api.sent[0]["tool_choice"]) == ["terminal", "artifact_read", "artifact_search"]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Messages, {"thread": {"type": "create"}}),
        (Responses, {"tools": [], "prompt": {"id": "pmpt_1"}}),
        (Chat, {"tools": [], "functions": [TERMINAL["function"]]}),
    ],
)
async def test_where_our_tools_have_no_place_the_request_goes_as_it_came(proxy, model, kind, fields):
    api = kind(model)
    await post(proxy, api, body := api.body(noisy(api)) | fields)
    assert api.sent == [body]


@both_ways
@pytest.mark.parametrize("namespace", [None, "functions"])
async def test_tools_that_are_declared_in_the_history_get_ours_there(proxy, model, stream, namespace):
    class Namespaced(Responses):
        def reply(self, body, step, tokens):
            whole, pieces = super().reply(body, step, tokens)
            marked = f'"namespace": {json.dumps(namespace)}, "name": '
            whole = json.loads(json.dumps(whole).replace('"name": ', marked))
            return whole, [each.replace(b'"name": ', marked.encode()) for each in pieces]

    api = Namespaced(model)
    history = [api.user("Fix the build.")]
    api.will(Step(calls=[RUN]), Step(calls=[READ]), Step("The linker."), Step("Welcome."))
    for output in (BIG, "", ""):
        said = await api.ask(proxy.url, "key", declared_as_codex_does(api.body(history)), stream)
        assert [name for _, name in said.calls] == ["terminal"] * bool(output)
        history += said.entries + (api.results(said, output) or [api.user("Thanks.")])
    assert api.tool_names(api.sent[0]["input"][0]["tools"][1]) == [
        "terminal",
        "artifact_read",
        "artifact_search",
    ]
    assert LINE_SEVEN in api.results_in(api.sent[-1])[1]
    for earlier, later in zip(api.sent, api.sent[1:], strict=False):
        assert "tools" not in later
        assert later["input"][: len(earlier["input"])] == earlier["input"]


@both_ways
@pytest.mark.parametrize("last", [Step("The linker."), Step("Both.", [READ, RUN])], ids=["answer", "mixed"])
async def test_a_reply_with_hidden_rounds_can_be_continued_by_its_id(start, model, stream, last):
    class Holding(Responses):
        def fault_in(self, body):
            held[None] = [*held[body.get("previous_response_id") or ""], *body["input"]]
            made, answered = (
                sorted(each["call_id"] for each in held[None] if each.get("type") == kind)
                for kind in ("function_call", "function_call_output")
            )
            return None if made == answered else "a call has no output"

        def reply(self, body, step, tokens):
            whole, pieces = super().reply(body, step, tokens)
            held[whole["id"]] = held[None] + whole["output"]
            return whole, pieces

    held, api, proxy = {"": []}, Holding(model), await start()
    api.will(Step(calls=[READ]), last)
    body = api.body(noisy(api)) | {"store": True}
    async with proxy.sdk() as sdk:
        if stream:
            async with sdk.responses.stream(**body) as events:
                got = await events.get_final_response()
        else:
            got = await sdk.responses.create(**body)
    await proxy.stop()
    new = [
        {"type": "function_call_output", "call_id": each.call_id, "output": "built"}
        for each in got.output
        if each.type == "function_call"
    ]
    await post(await start(), api, api.body([*new, api.user("Thanks.")]) | {"previous_response_id": got.id})
    assert last.text in json.dumps(held[None])


@both_ways
@pytest.mark.parametrize("given", [None, {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}])
async def test_a_hidden_round_stays_in_the_container_of_the_round_before(proxy, model, stream, given):
    class Contained(Messages):
        def reply(self, body, step, tokens):
            whole, pieces = super().reply(body, step, tokens)
            container = {"container": {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}}
            delta = {"stop_reason": whole["stop_reason"], **container}
            pieces[-2:-1] = named([{"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}}])
            return whole | container, pieces

    api = Contained(model)
    api.will(Step(calls=[READ]))
    await api.ask(proxy.url, "key", api.body(noisy(api)) | ({"container": given} if given else {}), stream)
    assert api.sent[1]["container"] == (given | {"id": "container_1"} if given else "container_1")


@pytest.mark.parametrize("kind", [Messages, Responses])
async def test_a_result_that_a_program_asked_for_goes_whole(proxy, model, kind):
    api = kind(model)
    history = noisy(api)
    made = history[1]["content"][0] if kind is Messages else history[1]
    made["caller"] = {"type": "code_execution_20260120" if kind is Messages else "program"}
    await post(proxy, api, api.body(history))
    assert api.results_in(api.sent[0]) == [BIG]


@both_ways
async def test_when_a_client_has_dropped_its_stale_thinking_our_rounds_lose_theirs(proxy, model, stream):
    api = Messages(model)
    api.will(Step(calls=[READ]), Step("The linker."))
    said = await api.ask(proxy.url, "key", api.body(noisy(api)), stream)
    history = [*noisy(api), assistant(said.text), api.user("Thanks.")]
    for _ in range(2):
        said = await api.ask(proxy.url, "key", api.body(history) | {"system": "Be brief."}, stream)
        assert (said.text, LINE_SEVEN in api.results_in(api.sent[-1])[1]) == ("ok", True)
        history += [*said.entries, api.user("Again.")]


HOSTED = {
    "search": [
        {"type": "tool_search_call", "call_id": None, "execution": "server", "arguments": {}},
        {"type": "tool_search_output", "call_id": None, "execution": "server", "tools": []},
    ],
    "shell": [
        {"type": "shell_call", "call_id": "call_s", "environment": {"type": "container_reference"}},
        {"type": "shell_call_output", "call_id": "call_s", "output": [{"stdout": BIG, "stderr": ""}]},
    ],
}


def answering(*items):
    made = {"type": "function_call", "call_id": "call_r", "name": READ[0], "arguments": json.dumps(READ[1])}
    return responding(200, {"id": new_id("resp"), "status": "completed", "output": [*items, made]})


@pytest.mark.parametrize("tool", HOSTED)
async def test_a_hosted_call_beside_ours_ends_no_turn_and_its_rounds_come_back(proxy, model, tool):
    api = Responses(model)
    api.will(answering(*HOSTED[tool]), Step("The linker."))
    got = await post(proxy, api, api.body(noisy(api)))
    assert got["output"][:2] == HOSTED[tool]
    assert got["output"][-1]["type"] == "message"
    await post(proxy, api, api.body([*noisy(api), *got["output"], api.user("Thanks.")]))
    api.assert_each_extends_the_last()


async def test_a_request_for_approval_beside_our_call_goes_to_the_client_first(proxy, model):
    api, asking = Responses(model), {"type": "mcp_approval_request", "id": "mcpr_1", "name": "deploy"}
    api.will(answering(asking))
    assert (await post(proxy, api, api.body(noisy(api))))["output"] == [asking]
    approval = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
    await post(proxy, api, api.body([*noisy(api), asking, approval]))
    assert LINE_SEVEN in api.results_in(api.sent[1])[1]


@pytest.mark.parametrize("name", [{}, {"name": "terminal"}])
async def test_our_results_have_a_name_when_the_clients_do(proxy, model, name):
    made, result = tool_turn(BIG)
    model.will(calls(read_call()))
    await proxy.send(chat(made, result | name))
    assert model.chats[1]["messages"][-1].get("name") == ("artifact_read" if name else None)


async def test_content_that_streams_as_parts_and_as_strings_is_replayed_whole(proxy, model):
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    opening = [chunk({"role": "assistant", "content": ""}), chunk({"content": [thought("I ")]})]
    turning = chunk({"content": [thought("ponder."), {"type": "text", "text": "It"}]})
    asking = chunk({"content": "", "tool_calls": [read_call() | {"index": 0}]}, "tool_calls")
    model.will(
        streaming(*opening, turning, chunk({"content": " needs a look."}), asking, DONE),
        streaming(*opening, turning, chunk({"content": " failed."}), chunk({}, "stop"), DONE),
    )
    history = tool_turn(BIG)
    await proxy.send(chat(*history, stream=True))
    await proxy.send(chat(*history, assistant("It needs a look.It failed."), user("Sure?")))
    assert_each_extends_the_last(model.chats)
    said = [each["content"] for each in model.chats[2]["messages"] if each["role"] == "assistant"]
    texts = ("It needs a look.", "It failed.")
    assert said[1:] == [[thought("I ponder."), {"type": "text", "text": text}] for text in texts]


STRUCTURE = {
    "chat_completions": {"response_format": {"type": "json_object"}},
    "responses": {"text": {"format": {"type": "json_object"}}},
    "anthropic_messages": {"output_config": {"format": {"type": "json_schema", "schema": CLOSED}}},
    "ollama": {"format": "json"},
}


@both_ways
@pytest.mark.parametrize("kind", APIS)
async def test_a_structured_reply_is_the_last_rounds_text_alone(proxy, model, kind, stream):
    api = kind(model)
    api.will(Step('{"file": "?"}', [READ]), Step("Once more.", [READ]), Step('{"file": "gauge.c"}'))
    said = await api.ask(proxy.url, "key", api.body(noisy(api)) | STRUCTURE[api.name], stream)
    assert (json.loads(said.text), said.output_tokens) == ({"file": "gauge.c"}, 15)
    await api.ask(proxy.url, "key", api.body([*noisy(api), *said.entries, api.user("Thanks.")]), stream)
    api.assert_each_extends_the_last()


async def test_a_structured_reply_streams_as_it_comes_while_there_is_nothing_to_retrieve(proxy, model):
    async def reply(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(chunk({"content": '{"file"'}))
        await heard.wait()
        return response

    heard = asyncio.Event()
    model.will(reply)
    async with proxy.post(chat(stream=True, **STRUCTURE["chat_completions"])) as response:
        assert b"file" in await response.content.readline()
        heard.set()


@pytest.mark.parametrize("path", ["/v1/responses", "/responses", "/to/local/v1/responses", "/v1/realtime"])
async def test_a_websocket_that_would_carry_a_conversation_past_us_gets_426(network, path):
    await network.start()
    refused = await network.proxy.fetch(path, headers=HANDSHAKE | bearer("emily"))
    assert (refused.status, network.model.seen) == (426, [])
