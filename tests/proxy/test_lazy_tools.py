import json

import pytest

from interceptors.retrieval.definitions import DEFINITIONS
from tests.support.apis import Chat, Messages, Responses, Step
from tests.support.chat import (
    TERMINAL,
    assert_each_extends_the_last,
    assert_every_call_has_its_result,
    call,
    calls,
    chat,
    result_of,
    results_in,
    tool_names,
    user,
)
from tests.support.model import DONE, chunk, fragment, streaming

STREAMS = pytest.mark.parametrize("stream", [False, True])


def tool(name):
    when = {"type": "array", "items": {"type": "string", "description": "A cron expression. " * 10}}
    parameters = {"type": "object", "properties": {"when": when}, "required": ["when"]}
    description = f"Manage {name}. " + "Mind the time zone. " * 50
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [TERMINAL, tool("read_file"), tool("cronjob"), tool("memory")]


@pytest.fixture
async def lazy(network):
    del network.document["callers"]
    network.document["lazy_tools"] = {"enabled": True, "keep": ["read_*"]}
    return await network.start()


def names_called(reply):
    return [made["function"]["name"] for made in reply.get("tool_calls", [])]


@STREAMS
async def test_a_tool_is_loaded_unseen_and_stays_loaded_across_a_restart_and_a_reload(lazy, model, stream):
    model.will(calls(call("load_tools", names=["cronjob"])), calls(call("cronjob", when=["@daily"])))
    reply = await lazy.proxy.reply(chat(tools=TOOLS), stream)
    assert names_called(reply) == ["cronjob"]
    sent = model.chats[0]["tools"]
    assert sent[:2] == TOOLS[:2]
    assert sent[2]["function"] == {
        "name": "cronjob",
        "description": "[load first] Manage cronjob.",
        "parameters": {
            "type": "object",
            "properties": {"when": {"type": "array", "items": {"type": "string"}}},
        },
    }
    loaded = json.loads(results_in(model.chats[1])[0].partition("\n")[2])
    assert loaded | {"name": "cronjob"} == TOOLS[2]["function"]

    await lazy.proxy.stop()
    del lazy.document["lazy_tools"]
    await lazy.start()
    model.will(calls(call("cronjob", when=["@hourly"])))
    history = [reply, result_of(reply["tool_calls"][0], "made")]
    assert names_called(await lazy.proxy.reply(chat(*history, tools=TOOLS), stream)) == ["cronjob"]
    assert_each_extends_the_last(model.chats)
    assert [body["tools"] for body in model.chats] == [sent] * 3
    await lazy.proxy.reply(chat(task="Something else.", tools=TOOLS))
    assert model.chats[-1]["tools"][:4] == TOOLS


@STREAMS
async def test_unloaded_and_unknown_tools_are_corrected_and_never_forwarded(lazy, model, stream):
    model.will(
        calls(call("cron_job")), calls(call("memory"), call("terminal", command="ls")), calls(call("memory"))
    )
    reply = await lazy.proxy.reply(chat(tools=TOOLS), stream)
    assert names_called(reply) == ["terminal"]
    history = [reply, result_of(reply["tool_calls"][0], "a.txt")]
    assert names_called(await lazy.proxy.reply(chat(*history, tools=TOOLS), stream)) == ["memory"]
    unknown, unloaded, listing = results_in(model.chats[-1])
    assert "no tool 'cron_job'. Use one of your tools: perhaps cronjob" in unknown
    assert "memory was not run" in unloaded
    assert "Mind the time zone." in unloaded
    assert listing == "a.txt"
    assert_every_call_has_its_result(model.chats[-1])


async def test_a_name_that_comes_in_pieces_is_judged_whole(lazy, model):
    pieces = [fragment(0, "c1", name="terminal"), fragment(0, name="_two"), fragment(0, arguments="{}")]
    model.will(streaming(chunk({"role": "assistant"}), *pieces, chunk({}, "tool_calls"), DONE), "Sorry.")
    assert await lazy.proxy.reply(chat(tools=TOOLS), stream=True) == {
        "role": "assistant",
        "content": "Sorry.",
    }


async def test_a_model_that_never_stops_loading_is_ended(lazy, model):
    model.otherwise = lambda _body: calls(call("load_tools", names="nothing"))
    response = await lazy.proxy.send(chat(tools=TOOLS))
    assert (response.status, json.loads(response.data)["error"]["code"]) == (502, "retrieval_limit")


async def test_it_works_beside_a_clients_own_retrieval_tools_and_adds_nothing_needless(lazy, model):
    own = [{"type": "function", "function": definition.fields} for definition in DEFINITIONS]
    await lazy.proxy.send(chat(tools=[*TOOLS, *own]))
    assert tool_names(model.chats[0])[-4:] == [
        tool_names({"tools": TOOLS})[-1],
        *tool_names({"tools": own}),
        "load_tools",
    ]
    assert model.chats[0]["tools"][-3:-1] == own
    await lazy.proxy.send(chat(user("Hm."), tools=TOOLS[:2]))
    assert "load_tools" not in tool_names(model.chats[1])


async def test_the_report_suggests_the_tools_that_are_used_most(proxy):
    made = [call("cronjob") for _ in range(12)] + [call("terminal") for _ in range(7)] + [call("memory")]
    await proxy.send(chat(calls(*made), *(result_of(each, "ok") for each in made), tools=TOOLS))
    assert json.loads((await proxy.fetch("/admin/report")).data)["suggested_keep"] == ["cronjob", "terminal"]


async def test_an_outline_gives_items_to_an_array_that_may_be_null(lazy, model):
    optional = tool("cronjob")
    optional["function"]["parameters"]["properties"]["when"]["type"] = ["array", "null"]
    await lazy.proxy.send(chat(tools=[optional]))
    assert model.chats[0]["tools"][0]["function"]["parameters"]["properties"] == {
        "when": {"type": ["array", "null"], "items": {"type": "string"}}
    }


@pytest.mark.parametrize(
    "special", [{"strict": True}, {"allowed_callers": ["programmatic"]}, {"name": "ToolSearch"}]
)
async def test_a_tool_whose_schema_the_server_or_the_client_relies_on_stays_whole(lazy, model, special):
    kept = {"type": "function", "function": tool("deploy")["function"] | special}
    await lazy.proxy.send(chat(tools=[kept, tool("cronjob")]))
    assert model.chats[0]["tools"][0] == kept
    assert "[load first]" in model.chats[0]["tools"][1]["function"]["description"]


@STREAMS
@pytest.mark.parametrize(
    ("kind", "opening"),
    [
        (Responses, {"type": "tool_search", "execution": "client"}),
        (Messages, {"type": "computer_toolset_20260801"}),
        (Chat, tool("tool_search")),
    ],
)
async def test_beside_a_tool_search_or_a_toolset_an_unlisted_tool_is_the_clients(
    lazy, model, kind, opening, stream
):
    api = kind(model)
    body = api.body([api.user("Go.")], tools={"cronjob": tool("cronjob")["function"]["description"]})
    api.will(Step(calls=[("cronjob", {})]), Step(calls=[("get_eta", {})]))
    body = body | {"tools": [*body["tools"], opening], "stream": stream}
    reply = await lazy.proxy.fetch(api.path, "POST", json=body)
    assert (b"get_eta" in reply.data, b"cronjob" in reply.data) == (True, False)
    assert "cronjob was not run" in api.results_in(api.sent[1])[0]
    assert opening in api.sent[1]["tools"]
