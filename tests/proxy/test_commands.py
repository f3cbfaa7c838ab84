import json

import pytest

from interceptors.conversation import commands
from interceptors.dialects.base import Message, Role
from tests.support.apis import APIS, Messages
from tests.support.chat import (
    BIG,
    ERROR_LINE,
    assert_each_extends_the_last,
    assistant,
    chat,
    id_of,
    results_in,
    tool_turn,
    user,
)
from tests.support.model import responding
from tests.support.policy import SESSION, bearer, key_of
from tests.support.proxy import events_in


async def evals_at(proxy):
    return json.loads((await proxy.fetch("/admin/evals")).data)["items"]


@pytest.mark.parametrize("stream", [False, True])
async def test_an_eval_is_saved_once_and_no_model_ever_sees_it(proxy, model, stream):
    history = [*tool_turn(BIG)]
    history.append(await proxy.reply(chat(*history)))
    history.append(user(";;eval It missed the link error.\nTwice."))
    answer = await proxy.reply(chat(*history), stream)
    assert await proxy.reply(chat(*history), stream) == answer
    assert len(model.seen) == 1

    [record] = await evals_at(proxy)
    [_, _, call] = json.loads((await proxy.fetch("/admin/calls")).data)["items"]
    assert record["id"] in answer["content"]
    assert record["note"] == "It missed the link error.\nTwice."
    assert (record["conversation"], record["calls"][0]["trace_id"]) == (
        call["conversation"],
        call["trace_id"],
    )
    assert record["artifacts"] == [id_of(BIG)]
    assert [turn["role"] for turn in record["turns"]] == ["user", "assistant", "tool", "assistant"]
    assert ERROR_LINE in record["turns"][2]["results"][0]["text"]

    # Hermes's background review repeats the history, and its title call quotes it.
    await proxy.send(chat(*history, answer, user("Review the conversation above.")))
    assert_each_extends_the_last(model.chats)
    assert b";;eval" not in model.seen[-1].raw
    assert record["id"].encode() not in model.seen[-1].raw
    await proxy.send({"model": "m", "messages": [user(f"User: {history[-1]['content']}")]})
    assert len(await evals_at(proxy)) == 1

    await proxy.send(chat(*history, answer, history[-1]))
    assert len(await evals_at(proxy)) == 2


@pytest.mark.parametrize(
    "text", [";; a Lisp comment", ";;evaluate this", ";;long story short", "see ;;eval x", ";;"]
)
async def test_other_text_goes_to_the_model_untouched(proxy, model, text):
    body = json.dumps(
        {"model": "m", "messages": [user(text), assistant("[toolweir] no"), user(text)]}
    ).encode()
    await proxy.send(body)
    assert model.seen[0].raw == body


async def test_a_command_that_a_model_once_answered_stays_in_its_history(proxy, model):
    messages = [user(";;help"), assistant("With what?"), user(";;tier"), user("Go on.")]
    await proxy.send({"model": "m", "messages": messages})
    assert model.chats[0]["messages"] == [*messages[:2], messages[3]]


async def test_help_and_tier_are_answered_without_a_policy(proxy, model):
    assert ";;eval NOTE" in (await proxy.reply(chat(task=" ;;help\n")))["content"]
    events = events_in((await proxy.send(chat(task=";;long", stream=True))).data)
    assert "no tiers" in events[0]["choices"][0]["delta"]["content"]
    assert events[-1] == "[DONE]"
    assert not model.seen


async def test_the_reply_says_when_an_eval_was_not_saved(start, model, tmp_path):
    (tmp_path / "broken").write_text("")
    proxy = await start(data=tmp_path / "broken")
    assert "NOT saved" in (await proxy.reply(chat(task=";;eval lost")))["content"]
    assert not model.seen


async def test_an_eval_on_the_way_to_an_agent(network):
    await network.start()
    session = (await network.call("emily", "/to/tutor/api/sessions", {})).value["session"]["id"]

    async def say(text, name="emily", to="tutor"):
        body = {"model": "hermes-agent", "messages": [user(text)]}
        return await network.call(name, f"/to/{to}/v1/chat/completions", body, **{SESSION: session})

    for text in (
        "Explain it.",
        f";;eval too long {key_of('emily')}",
        f";;eval too long {key_of('emily')}",
    ) * 2:
        assert (await say(text)).status == 200
    assert [body["messages"][0]["content"] for body in network.agent.chats] == ["Explain it."] * 2
    assert (await say(";;eval not mine", "otto")).status == 403
    assert (await say(";;eval no route", to="frontier")).status == 403
    listed = await network.call("operator", "/admin/evals")
    assert [(each["session"], each["upstream"], len(each["calls"])) for each in listed.value["items"]] == [
        (session, "tutor", 3),
        (session, "tutor", 2),
    ]
    assert key_of("emily").encode() not in listed.data
    assert (await network.proxy.fetch("/admin/evals", headers=bearer("emily"))).status == 403


async def test_an_eval_keeps_the_digest_that_its_own_conversation_got(proxy, model):
    history = tool_turn(BIG)
    history = [*history, await proxy.reply(chat(*history))]
    await proxy.send(chat(*tool_turn(BIG), task="Why is build/777.o stale?"))
    [own], [other] = map(results_in, model.chats)
    assert own != other

    await proxy.send(chat(*history, user(";;eval It missed the link error.")))
    [record] = await evals_at(proxy)
    whole = proxy.server.store.evals.whole_conversation(record["id"])
    assert [result["text"] for turn in whole for result in turn.get("results", ())] == [own]


async def test_an_eval_in_an_agents_session_keeps_that_sessions_turns(network):
    await network.start()
    session = (await network.call("emily", "/to/tutor/api/sessions", {})).value["session"]["id"]
    others = (await network.call("operator", "/artifacts", BIG.encode())).value["id"]
    path = f"/api/sessions/{session}/messages"

    async def note(name="emily"):
        body = {"model": "hermes-agent", "messages": [user(";;eval too long")]}
        return await network.call(name, "/to/tutor/v1/chat/completions", body, **{SESSION: session})

    for reply in (responding(500, {}), responding(200, {"data": "none"})):
        network.agent.routes[path] = reply
        assert b"It lacks the session's turns" in (await note()).data
    rows = [{"role": "session_meta"}, user("Explain it.") | {"tool_calls": None}, *tool_turn(BIG), 7]
    network.agent.routes[path] = responding(200, {"data": [*rows, assistant("At length.")]})
    assert b"lacks" not in (await note()).data
    asked = len(network.agent.seen)
    assert ((await note("otto")).status, len(network.agent.seen)) == (403, asked)

    store = network.proxy.server.store
    record, without = store.evals.newest()
    assert [turn["role"] for turn in record["turns"]] == ["user", "assistant", "tool", "assistant"]
    assert (without["turns"], record["artifacts"]) == ([], [])
    assert ERROR_LINE in str(store.evals.whole_conversation(record["id"]))
    store.forgetter.forget(store.artifacts.find(None, others))
    assert (store.evals.whole_conversation(record["id"]), store.evals.get(record["id"])["turns"]) == ([], [])


@pytest.mark.parametrize("kind", APIS)
async def test_an_eval_keeps_the_system_text_in_every_api(proxy, model, kind):
    api, text = kind(model), "Never push to main."
    body = api.body([api.user(";;eval It pushed.")])
    if field := "system" if kind is Messages else "instructions" if api.history == "input" else None:
        body[field] = text
    else:
        body["messages"].insert(0, {"role": "system", "content": text})
    await api.ask(proxy.url, "key", body, False)
    [record] = await evals_at(proxy)
    assert proxy.server.store.evals.whole_conversation(record["id"])[0] == {"role": "system", "text": text}


RULES = "<system-reminder>\nNever push to main.\n</system-reminder>"


@pytest.mark.parametrize("kind", APIS)
@pytest.mark.parametrize("typed", [f"{RULES}\n{RULES};;help", f";;help\n\n{RULES}"])
async def test_a_command_works_beside_a_clients_blocks_and_the_model_still_gets_those(
    proxy, model, kind, typed
):
    api = kind(model)
    history = [api.user(typed)]
    for words in ("Fix it.", "Go on."):
        said = await api.ask(proxy.url, "key", api.body(history), False)
        history += [*said.entries, api.user([{"type": "text", "text": words}] if kind is Messages else words)]
    await api.ask(proxy.url, "key", api.body(history), False)
    [first] = [json.dumps(each) for each in api.sent[0][api.history] if each["role"] != "system"]
    assert first.index("Never push to main.") < first.index("Fix it.")
    assert (len(api.sent), ";;" in first) == (2, False)
    api.assert_each_extends_the_last()


@pytest.mark.parametrize(
    ("texts", "command"),
    [
        (
            [f"{RULES};;eval The <my-tag>x</my-tag> and <odd-one> broke{RULES}"],
            "The <my-tag>x</my-tag> and <odd-one> broke",
        ),
        ([";;tier", RULES], ""),
        (["<system-reminder>;;help</system-reminder>"], None),
        (["<pre>(car x)</pre>;;help"], None),
        ([";;help <odd-one> me"], None),
    ],
)
def test_only_whole_blocks_around_a_command_are_set_aside(texts, command):
    found = commands.last_command([Message(Role.USER, text) for text in texts])
    assert (found and found.argument) == command


async def test_in_anthropics_api_a_system_message_after_a_command_still_follows_a_users(proxy, model):
    api, rules = Messages(model), {"role": "system", "content": "Never push to main."}
    history = [api.user(";;help"), rules]
    history += (await api.ask(proxy.url, "key", api.body(history), False)).entries
    await api.ask(proxy.url, "key", api.body([*history, api.user("Fix it.")]), False)
    assert api.sent[0]["messages"] == [api.user("Fix it."), rules]
