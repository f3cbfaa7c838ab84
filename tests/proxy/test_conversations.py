"""Whose hidden rounds a request gets, in what form, and what a conversation costs the ledger."""

import json
import threading

import pytest

from interceptors.conversation.offer import OUR_TOOLS_BYTES
from interceptors.outputs.tally import PrefixBreak
from storage.backends import sqlite
from storage.transfer import TABLES
from tests.support.apis import APIS, Chat, Messages, Ollama, Responses, Step
from tests.support.chat import (
    BIG,
    assert_each_extends_the_last,
    assistant,
    call,
    calls,
    chat,
    id_of,
    read_call,
    result_of,
    results_in,
    tool_turn,
    user,
)
from tests.support.policy import SESSION, bearer, key_of
from tests.support.stored import locked_ledger

HISTORY = tool_turn(BIG)
READ = ("artifact_read", {"id": id_of(BIG), "start_line": 7, "end_line": 7})
LINE_SEVEN = f"7|{BIG.splitlines()[6]}"
SESSION_HEADERS = [
    SESSION,
    "X-Claude-Code-Session-Id",
    "session_id",
    "x-session-affinity",
]


async def breaks(proxy, requests):
    """By their reasons, once that many requests have been counted."""
    await proxy.wait_for_metric("toolweir_requests_total", requests, upstream="default")
    counts = {
        reason: await proxy.metric("toolweir_prefix_breaks_total", reason=reason) for reason in PrefixBreak
    }
    return {reason: count for reason, count in counts.items() if count}


def with_system(text, body):
    return body | {"messages": [{"role": "system", "content": text}, *body["messages"][1:]]}


async def read_and_reply(proxy, model, line, reply="ok", body=None, **options):
    """Returns the messages that the model had read when it wrote `reply`."""
    model.will(calls(read_call(first=line, last=line, call_id="call_0")), reply)
    assert (await proxy.send(body or chat(*HISTORY), **options)).status == 200
    return model.chats[-1]["messages"]


async def test_twins_whose_calls_share_an_id_are_told_apart_by_their_arguments(proxy, model):
    made = [call("terminal", "call_0", command=f"deploy {target}") for target in ("staging", "live")]
    seen = [await read_and_reply(proxy, model, line, calls(each)) for line, each in enumerate(made, 1)]
    for messages, each in zip(seen, made, strict=True):
        following = [{"role": "assistant", "content": None, **calls(each)}, result_of(each, "deployed")]
        await proxy.send(chat(*HISTORY, *following))
        assert model.chats[-1]["messages"] == [*messages, *following]
    assert await breaks(proxy, 4) == {}


async def test_twins_with_the_same_reply_are_told_apart_by_their_system_text(proxy, model):
    systems, following = ["It is Monday.", "It is Tuesday."], [assistant("ok"), user("Go on.")]
    seen = [
        await read_and_reply(proxy, model, line, body=with_system(text, chat(*HISTORY)))
        for line, text in enumerate(systems, 1)
    ]
    for messages, text in zip(seen, systems, strict=True):
        await proxy.send(with_system(text, chat(*HISTORY, *following)))
        assert model.chats[-1]["messages"] == [*messages, *following]
    assert await breaks(proxy, 4) == {}


@pytest.mark.parametrize("header", SESSION_HEADERS)
async def test_a_session_header_tells_twins_apart(proxy, model, header):
    sessions, following = ["first", "second"], [assistant("ok"), user("Go on.")]
    seen = [
        await read_and_reply(proxy, model, line, headers={header: name})
        for line, name in enumerate(sessions, 1)
    ]
    for messages, name in zip(seen, sessions, strict=True):
        await proxy.send(chat(*HISTORY, *following), headers={header: name})
        assert model.chats[-1]["messages"] == [*messages, *following]
    assert await breaks(proxy, 4) == {}


async def test_a_session_counts_for_more_than_the_system_text(proxy, model):
    seen = await read_and_reply(proxy, model, 1, headers={SESSION: "first"})
    await read_and_reply(
        proxy, model, 2, body=with_system("Later.", chat(*HISTORY)), headers={SESSION: "second"}
    )
    await proxy.send(
        with_system("Later.", chat(*HISTORY, assistant("ok"), user("Go on."))), headers={SESSION: "first"}
    )
    assert model.chats[-1]["messages"][1:-2] == seen[1:]


@pytest.mark.parametrize(
    ("second_line", "counted"), [(2, {"ambiguous": 1}), (1, {})], ids=["differ", "agree"]
)
async def test_twins_that_nothing_tells_apart_are_counted_if_their_rounds_differ(
    proxy, model, second_line, counted
):
    await read_and_reply(proxy, model, 1)
    latest = await read_and_reply(proxy, model, second_line)
    await proxy.send(chat(*HISTORY, assistant("ok"), user("Go on.")))
    assert model.chats[-1]["messages"][:-2] == latest
    assert await breaks(proxy, 3) == counted


async def test_a_session_is_one_conversation_of_one_caller_whatever_its_requests_hold(network):
    await network.start()
    title = {"model": "small", "messages": [user("Name this conversation.")]}
    for name, session, body in [
        ("emily", "a", title),
        ("emily", "a", chat()),
        ("emily", "b", chat()),
        ("otto", "a", chat()),
    ]:
        await network.call(name, "/v1/chat/completions", body, **{"X-Session-Id": session})
    await network.proxy.wait_for_metric("toolweir_requests_total", 4, upstream="local")
    first, *others = [row["conversation"] for row in reversed(await network.calls())]
    assert [each == first for each in others] == [True, False, False]


async def test_another_caller_with_the_same_history_and_session_gets_no_rounds(network):
    proxy, model = (await network.start()).proxy, network.model
    await read_and_reply(proxy, model, 7, headers=bearer("emily") | {SESSION: "a"})
    for name, results in (("otto", 1), ("emily", 2)):
        await proxy.send(
            chat(*HISTORY, assistant("ok"), user("Go on.")), headers=bearer(name) | {SESSION: "a"}
        )
        assert len(results_in(model.chats[-1])) == results


def running(call_id):
    made = call("terminal", command="ls") | {"id": call_id}
    return [{"role": "assistant", "content": None, **calls(made)}, result_of(made, "a.c")]


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        (assistant(""), [assistant("(no content)"), user("Go on.")]),
        (assistant("It fails, since the linker is old."), [assistant("It fails, since…"), user("Go on.")]),
        (running("")[0], running("made_up")),
        (running("call_0123456789")[0], running("012345678")),
    ],
    ids=["a stand-in for no text", "a clipped text", "an invented id", "a shortened id"],
)
async def test_rounds_that_are_lost_to_a_changed_reply_are_counted_once(proxy, model, written, kept):
    await read_and_reply(proxy, model, 7, written)
    await proxy.send(chat(*HISTORY, *kept))
    await proxy.send(chat(*HISTORY, *kept, assistant("ok"), user("And then?")))
    assert model.chats[-2]["messages"][4:] == kept
    assert_each_extends_the_last(model.chats[-2:])
    assert await breaks(proxy, 3) == {"reply_changed": 1}


async def test_a_changed_reply_that_had_no_rounds_costs_no_earlier_ones(proxy, model):
    seen = await read_and_reply(proxy, model, 7)
    history = [*HISTORY, assistant("ok"), user("Go on.")]
    await proxy.send(chat(*history))
    await proxy.send(chat(*history, assistant("Changed."), user("And then?")))
    assert model.chats[-1]["messages"][: len(seen)] == seen
    assert await breaks(proxy, 3) == {}


async def test_rounds_that_one_turn_went_without_never_come_back(start, model, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_SECONDS", 0.01)
    first, second, history = await start(), await start(), list(HISTORY)

    async def go_on(proxy):
        await proxy.send(chat(*history))
        history.extend([assistant("ok"), user("Go on.")])

    await go_on(first)
    assert await breaks(first, 1) == {}
    with locked_ledger(first.data):
        model.will(calls(read_call()))
        await go_on(first)
        await go_on(second)
        assert await breaks(second, 1) == {"ledger_failed": 1}
    for proxy in (first, second):
        proxy.server.store.recover()
    for proxy, requests, counted in ((first, 3, {}), (second, 2, {"ledger_failed": 1})):
        await go_on(proxy)
        assert await breaks(proxy, requests) == counted
    assert [len(results_in(body)) for body in model.chats] == [1, 1, 2, 1, 1, 1]
    assert_each_extends_the_last(model.chats[-3:])


async def test_a_break_that_the_commit_finds_is_counted_though_the_client_has_hung_up(
    proxy, store, monkeypatch
):
    await proxy.send(chat(*HISTORY))
    assert await breaks(proxy, 1) == {}
    has_hung_up = threading.Event()

    def fail_slowly(_turn):
        has_hung_up.wait(5)
        raise RuntimeError

    monkeypatch.setattr(proxy.server.store.turns, "add", fail_slowly)
    await proxy.reply(chat(*HISTORY, assistant("ok"), user("Go on.")))  # The SDK closes its connection.
    has_hung_up.set()
    await proxy.stop()
    assert store.ledger.query("SELECT sum(prefix_breaks) FROM calls") == [(1,)]


@pytest.mark.parametrize("tools", [{}, {"tools": []}], ids=["absent", "empty"])
async def test_a_request_without_tools_gets_no_rounds_and_the_next_with_tools_does(proxy, model, tools):
    seen = await read_and_reply(proxy, model, 7)
    following = [assistant("ok"), user("Sum it up.")]
    body = chat(*HISTORY, *following)
    del body["tools"]
    await proxy.send(body | tools)
    assert model.chats[-1] == body | tools | {"messages": [*seen[:4], *following]}

    await proxy.send(chat(*HISTORY, *following, assistant("ok"), user("Go on.")))
    assert model.chats[-1]["messages"][: len(seen)] == seen
    assert model.chats[-1]["tools"] == model.chats[0]["tools"]
    assert await breaks(proxy, 3) == {"rounds_withheld": 2}


async def say(network, api, history, **options):
    return await api.ask(network.proxy.url, key_of("emily"), api.body(history, **options), stream=True)


@pytest.mark.parametrize(
    ("first", "second"), [(Chat, Messages), (Messages, Responses), (Responses, Ollama), (Ollama, Chat)]
)
async def test_rounds_are_put_back_only_in_their_own_dialect(network, first, second):
    """Only plain text reads the same in all, so the artifact is from another conversation."""
    await network.start()
    own, other = first(network.model), second(network.model)
    await say(network, own, [user("Build it."), *own.tool_turn(1, BIG)])
    own.will(Step(calls=[READ]), Step("It is the linker."))
    history = [user("What went wrong?")]
    history += [assistant((await say(network, own, history)).text), user("Go on.")]

    await say(network, other, history)
    assert other.sent[-1][other.history][-3:] == history
    assert other.results_in(other.sent[-1]) == []
    await say(network, own, [*history, assistant("ok"), user("And then?")])
    [page] = own.results_in(own.sent[-1])
    assert LINE_SEVEN in page


@pytest.mark.parametrize("kind", APIS)
async def test_another_upstream_gets_the_rounds_without_the_first_ones_reasoning(network, kind):
    network.document["upstreams"]["spare"] = {"kind": "model", "url": network.frontier.url}
    network.document["callers"]["emily"]["routes"]["spare"] = {"capabilities": ["infer"]}
    network.document["models"] = {"strict": {"upstream": "spare"}}
    await network.start()
    first, second = kind(network.model), kind(network.frontier)
    history = [user("Fix the build."), *first.tool_turn(1, BIG)]
    first.will(Step("Let me look.", [READ]), Step("It is the linker."))
    history += [assistant((await say(network, first, history)).text), user("Go on.")]

    await say(network, second, history, model="strict")
    assert second.results_in(second.sent[-1]) == first.results_in(first.sent[-1])
    moved = json.dumps(second.sent[-1][second.history])
    assert (moved.count("Let me look."), moved.count("It is the linker.")) == (1, 1)
    assert private_parts_of(second.sent[-1]) == set()

    await say(network, first, [*history, assistant("ok"), user("Back again.")])
    assert private_parts_of(first.sent[-1])
    first.assert_each_extends_the_last()


def private_parts_of(body):
    marks = ('"reasoning', 'thinking"', '"signature"', '"encrypted_content"', '"rs_', '"fc_', '"msg_')
    return {mark for mark in marks if mark in json.dumps(body)}


def stored_bytes(store):
    rows = (
        row for table in TABLES if table != "calls" for row in store.ledger.query(f"SELECT * FROM {table}")
    )
    return sum(len(value) if isinstance(value, str | bytes) else 8 for row in rows for value in row)


@pytest.mark.parametrize("goes_on", [True, False], ids=["one conversation", "new conversations"])
async def test_the_ledger_does_not_grow_by_a_copy_of_the_tools_with_each_turn(start, model, store, goes_on):
    proxy, history, turns = await start(), [], 20
    model.otherwise = lambda _body: calls(call("terminal", command="ls"))
    for number in range(turns):
        reply = await proxy.reply(chat(*history, task="Tidy up." if goes_on else f"Tidy room {number}."))
        history += [reply, result_of(reply["tool_calls"][0], f"{number} files")] if goes_on else []
    await proxy.stop()
    assert store.ledger.query("SELECT count(*) FROM turns WHERE length(reply) > 0") == [(turns,)]
    assert stored_bytes(store) / turns < OUR_TOOLS_BYTES * 0.75
