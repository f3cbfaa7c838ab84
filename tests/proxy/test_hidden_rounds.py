import asyncio
import json
import re

import openai
import pytest
from aiohttp import web

from interceptors.conversation.rounds import MAX_CHARACTERS
from storage.artifacts.retention import Retention
from tests.support.chat import (
    BIG,
    ERROR_LINE,
    TERMINAL,
    assert_each_extends_the_last,
    assert_every_call_has_its_result,
    assistant,
    call,
    calls,
    chat,
    id_of,
    read_call,
    result_of,
    results_in,
    tool_names,
    tool_turn,
    user,
)
from tests.support.model import DONE, chunk, events_for, fragment, responding, streaming
from tests.support.proxy import both_ways, events_in
from tests.support.stored import damage

HISTORY = tool_turn(BIG)


def has_rounds(body):
    return any(f"{id_of(BIG)}, lines" in result for result in results_in(body))


def choices_in(stream):
    return [choice for event in events_in(stream) if event != "[DONE]" for choice in event.get("choices", [])]


async def test_the_injected_tool_never_leaks(proxy, model):
    arguments = read_call()["function"]["arguments"]
    split_name = [fragment(0, "call_r", name="artifact_"), fragment(0, name="read", arguments=arguments)]
    model.will(streaming(*split_name, chunk({}, "tool_calls"), DONE), "ok")
    stream = (await proxy.send(chat(*tool_turn(BIG), stream=True))).data
    assert b"artifact_" not in stream
    assert b"tool_calls" not in stream
    assert "".join(choice["delta"].get("content", "") for choice in choices_in(stream)) == "ok"
    assert [choice["finish_reason"] for choice in choices_in(stream) if choice["finish_reason"]] == ["stop"]
    assert events_in(stream).count("[DONE]") == 1
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[-1]


@both_ways
@pytest.mark.parametrize("ours_first", [True, False])
async def test_a_retrieval_beside_a_clients_call(proxy, model, stream, ours_first):
    ours, theirs = read_call(), call("terminal", command="ls")
    model.will(calls(*([ours, theirs] if ours_first else [theirs, ours])))
    history = tool_turn(BIG)
    reply = await proxy.reply(chat(*history), stream)
    assert reply["tool_calls"] == [theirs]

    await proxy.reply(chat(*history, reply, result_of(theirs, "a.c")), stream)
    assert len(model.chats) == 2
    assert_every_call_has_its_result(model.chats[-1])
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[1 if ours_first else 2]


@both_ways
async def test_a_model_that_retrieves_forever_is_stopped(proxy, model, stream):
    model.otherwise = lambda _body: calls(read_call())
    response = await proxy.send(chat(*tool_turn(BIG), stream=stream))
    assert len(model.chats) == 10
    assert "no more reads" in results_in(model.chats[-1])[-1]
    assert_each_extends_the_last(model.chats)
    assert b"retrieval_limit" in response.data
    assert not re.search(rb'artifact_read|tool_calls|"stop"|\[DONE\]', response.data)


async def test_three_misses_give_three_errors_that_say_what_to_do(proxy, model):
    deleted = json.loads((await proxy.fetch("/artifacts", "POST", data=b"old")).data)["id"]
    proxy.server.store.pruner.prune(Retention(seconds=0))
    misses = [(deleted, 1), ("art_xyz", 1), (id_of(BIG), 1001)]
    model.will(
        calls(*(call("artifact_read", id=id_, start_line=line, end_line=line) for id_, line in misses))
    )
    await proxy.send(chat(*tool_turn(BIG)))

    advice = ["pruned.*Run the tool again", "not an artifact id.*copy it", "past the end.*between 1 and 1000"]
    for answer, (id_, line), status, expected in zip(
        results_in(model.chats[-1])[1:], misses, (410, 400, 416), advice, strict=True
    ):
        response = await proxy.fetch(f"/artifacts/{id_}?lines={line}-{line}")
        assert response.status == status
        assert re.search(expected, answer)
        assert re.search(expected, json.loads(response.data)["error"]["message"])


async def test_retrieving_everything_shows_as_a_net_loss(proxy, model):
    def read_on(body):
        last = results_in(body)[-1]
        if len(results_in(body)) == 1:
            return calls(read_call(first=1, last=1000))
        following = re.search(r"To continue: .*start_line=(\d+)", last)
        return calls(read_call(first=int(following[1]), last=1000)) if following else "done"

    model.otherwise = read_on
    await proxy.send(chat(*tool_turn(BIG)))
    pages = results_in(model.chats[-1])[1:]
    assert re.findall(r"^\d+\|(.*)", "\n".join(pages), re.MULTILINE) == BIG.splitlines()
    await proxy.wait_for_metric("toolweir_hidden_rounds_total", len(pages))
    assert await proxy.metric("toolweir_net_saved_bytes") < 0


@both_ways
async def test_reasoning_is_replayed(proxy, model, stream):
    steps = [calls(read_call(), reasoning_content="Let me see."), calls(read_call(first=1)), "ok", "ok"]

    def like_deepseek(body):
        if any(
            "tool_calls" in message and "reasoning_content" not in message for message in body["messages"]
        ):
            return responding(400, {"error": {"message": "reasoning_content must be passed back"}})
        return steps.pop(0)

    model.otherwise = like_deepseek
    history = tool_turn(BIG)
    history[0]["reasoning_content"] = " "
    reply = await proxy.reply(chat(*history), stream)
    assert (await proxy.reply(chat(*history, reply, user("Go on.")), stream))["content"] == "ok"
    assert model.chats[-1]["messages"][4]["reasoning_content"] == "Let me see."


@both_ways
async def test_the_sdk_gets_one_reply_from_three_rounds(proxy, model, stream):
    search = call("artifact_search", id=id_of(BIG), pattern="undefined")
    model.will(calls(search, content="Searching."), calls(read_call()), "The link fails.")
    completion = await proxy.complete(chat(*HISTORY), stream)
    [choice] = completion.choices
    assert (choice.message.role, choice.message.content) == ("assistant", "Searching.\n\nThe link fails.")
    assert (choice.finish_reason, choice.message.tool_calls) == ("stop", None)
    assert all(f"500|{ERROR_LINE}" in result for result in results_in(model.chats[-1]))
    assert_each_extends_the_last(model.chats)

    inputs = [len(seen.raw) // 4 for seen in model.seen]
    usage = completion.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (
        inputs[-1],
        15,
        inputs[-1] + 15,
    )
    await proxy.wait_for_metric("toolweir_tokens_total", sum(inputs), type="input")
    await proxy.stop()
    rows = proxy.server.store.ledger.query("SELECT rounds, input_tokens, output_tokens FROM calls")
    assert rows == [(3, sum(inputs), 15)]
    proxy.server.store.close()


async def test_a_stream_of_several_rounds_has_one_id(proxy, model):
    model.will(calls(read_call(), content="a"), "b")
    events = events_in((await proxy.send(chat(*HISTORY, stream=True))).data)
    assert len({event["id"] for event in events[:-1]}) == 1


async def test_comments_keep_the_stream_alive_during_a_hidden_round(start, model):
    proxy, heard = await start(keepalive_seconds=0.05), asyncio.Event()
    model.will(calls(read_call()), streaming(lambda _request: heard.wait(), *events_for({"content": "ok"})))
    async with proxy.post(chat(*HISTORY, stream=True)) as response:
        await response.content.readuntil(b": keepalive\n\n")
        heard.set()
        assert (await response.read()).endswith(DONE)


@both_ways
async def test_rounds_are_put_back_on_every_later_turn_and_after_a_restart(start, model, stream):
    proxy, history, theirs = await start(), list(HISTORY), call("terminal", command="ls")
    model.will(calls(read_call(), content="Let me look.", reasoning_content="hm"), calls(theirs))
    history += [await proxy.reply(chat(*history), stream), result_of(theirs, "a.c")]
    model.will(calls(read_call(first=1, last=2)), "Done.")
    history += [await proxy.reply(chat(*history), stream), user("Thanks.")]
    await proxy.stop()
    await (await start()).reply(chat(*history), stream)

    assert_each_extends_the_last(model.chats)
    assert_every_call_has_its_result(model.chats[-1])
    said = [message["content"] for message in model.chats[-1]["messages"] if message["role"] == "assistant"]
    assert said == [None, "Let me look.", None, None, "Done."]


async def test_rounds_are_committed_before_the_reply_ends(spawn, model):
    first = await spawn()
    model.will(
        calls(read_call()), streaming(*events_for({"content": "ok"}), lambda _request: asyncio.Event().wait())
    )
    async with first.post(chat(*HISTORY, stream=True)) as response:
        await response.content.readuntil(b'"stop"')
        await first.kill()
    await (await spawn()).send(chat(*HISTORY, assistant("ok"), user("Go on.")))
    assert_each_extends_the_last(model.chats)


async def test_a_reply_is_recognised_whatever_a_client_does_that_is_no_edit(proxy, model):
    model.will(calls(read_call(), content="<think>hm</think>Wait."), "<think>so</think>\nIt fails. ")
    await proxy.send(chat(*HISTORY, stream=True))
    marker = {"cache_control": {"type": "ephemeral"}}
    kept = {
        "role": "assistant",
        "content": [{"type": "text", "text": "Wait. It fails.", **marker}],
        "reasoning": "so",
    }
    body = chat(*HISTORY, kept, user("Go on."))
    body["messages"][0] = {"role": "developer", "content": "Another day."}
    body["messages"][1]["content"] = [{"type": "text", "text": "Fix the build.", **marker}]
    await proxy.send(body)
    assert has_rounds(model.chats[-1])
    assert model.chats[-1]["messages"][-2]["content"] == [
        {"type": "text", "text": "<think>so</think>\nIt fails. ", **marker}
    ]


@pytest.mark.parametrize(
    "later",
    [
        chat(*HISTORY, assistant("edited"), user("Go on.")),
        chat(*HISTORY, assistant("ok"), user("Go on."), task="Another task."),
        chat(*tool_turn(BIG), assistant("ok"), user("Go on.")),
    ],
    ids=["reply", "request", "another conversation"],
)
async def test_an_edited_conversation_gets_nothing(proxy, model, later):
    model.will(calls(read_call()), "ok")
    await proxy.send(chat(*HISTORY))
    await proxy.send(later)
    assert not has_rounds(model.chats[-1])


@both_ways
async def test_a_regenerated_reply_gets_nothing_even_with_the_same_words(proxy, model, stream):
    model.will(calls(read_call()), "ok", "ok")
    for _ in range(2):
        reply = await proxy.reply(chat(*HISTORY), stream)
    await proxy.send(chat(*HISTORY, reply, user("Go on.")))
    assert not has_rounds(model.chats[-1])


async def test_retrieved_text_is_capped_and_the_model_still_answers(proxy, model):
    def read_until_refused(body):
        return (
            "enough"
            if "no more reads" in results_in(body)[-1]
            else calls(*(read_call(first=1, last=999) for _ in range(3)))
        )

    model.otherwise = read_until_refused
    assert (await proxy.reply(chat(*HISTORY), stream=True))["content"] == "enough"
    assert MAX_CHARACTERS * 0.9 < sum(map(len, results_in(model.chats[-1])[1:])) < MAX_CHARACTERS * 1.01
    assert_each_extends_the_last(model.chats)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (
            responding(400, {"error": {"message": "exceeds the available context size"}}),
            "available context size",
        ),
        (responding(200, {"choices": []}), "changed in kind"),
        (streaming(chunk({"content": "a"})), "before the reply ended"),
        (streaming(b'event: error\ndata: {"message": "no slot"}\n\n', DONE), "no slot"),
        (streaming(b'data: {"object": "error", "message": "no slot"}\n\n', DONE), "no slot"),
        (streaming(DONE), "empty reply"),
    ],
)
async def test_a_failed_round_ends_in_an_error_event(proxy, model, failure, message):
    model.will(calls(read_call()), failure, calls(read_call()), failure)
    with pytest.raises(openai.APIError, match=message):
        await proxy.complete(chat(*HISTORY), stream=True)
    stream = (await proxy.send(chat(*HISTORY, stream=True))).data
    assert "error" in events_in(stream)[-1]
    assert b'"stop"' not in stream


async def test_a_failed_round_of_a_whole_reply_passes_the_upstreams_error(proxy, model):
    overflow = {"error": {"type": "exceed_context_size_error"}}
    model.will(calls(read_call()), responding(400, overflow))
    response = await proxy.send(chat(*HISTORY))
    assert (response.status, json.loads(response.data)) == (400, overflow)


async def test_a_corrupt_artifact_is_mended_from_the_request_that_reads_it(proxy, model):
    await proxy.send(chat(*HISTORY))
    damage(proxy.data)
    model.will(calls(read_call()))
    await proxy.send(chat(*HISTORY))
    assert f"500|{ERROR_LINE}" in results_in(model.chats[-1])[-1]


async def test_without_its_original_a_corrupt_artifact_is_reported(proxy, model):
    await proxy.send(chat(*HISTORY))
    damage(proxy.data)
    model.will(calls(read_call()))
    await proxy.send(chat(task="A later conversation."))
    assert "is corrupt" in results_in(model.chats[-1])[-1]


@both_ways
@pytest.mark.parametrize("prefix", ["", "mcp__toolweir__"])
async def test_a_client_that_declares_the_tools_runs_them_itself(proxy, model, prefix, stream):
    declared = [
        {"type": "function", "function": {"name": f"{prefix}artifact_{verb}"}} for verb in ("read", "search")
    ]
    made = call(f"{prefix}artifact_read", id=id_of(BIG))
    model.will(calls(made))
    assert (await proxy.reply(chat(*HISTORY, tools=[TERMINAL, *declared]), stream))["tool_calls"] == [made]
    assert model.chats[0]["tools"] == [TERMINAL, *declared]
    assert f" {prefix}artifact_read(" in results_in(model.chats[0])[0]


async def test_a_request_without_tools_gets_none_but_is_still_digested(proxy, model):
    body = chat(*HISTORY)
    del body["tools"]
    await proxy.send(body)
    assert "tools" not in model.chats[0]
    assert id_of(BIG) in results_in(model.chats[0])[0]


async def test_with_several_choices_new_results_go_whole(proxy, model):
    await proxy.send(chat(*HISTORY, n=2))
    assert (tool_names(model.chats[0]), results_in(model.chats[0])) == (["terminal"], [BIG])


@pytest.mark.parametrize("in_one_piece", [True, False])
async def test_a_connection_is_not_reused_after_a_stream_from_llama_cpp(proxy, model, in_one_piece):
    peers = []

    def like_llama_cpp(message):
        async def reply(request):
            peers.append(request.transport.get_extra_info("peername"))
            headers = {"Content-Type": "text/event-stream", "Server": "llama.cpp"}

            async def slowly():
                await asyncio.sleep(0.05)
                yield b"".join(events_for(message))

            return web.Response(
                body=b"".join(events_for(message)) if in_one_piece else slowly(), headers=headers
            )

        return reply

    model.will(like_llama_cpp(calls(read_call())), like_llama_cpp({"content": "ok"}))
    assert (await proxy.reply(chat(*HISTORY), stream=True))["content"] == "ok"
    assert len(set(peers)) == 2


async def test_malformed_arguments_never_stay_in_the_history(proxy, model):
    ours, theirs = read_call(), call("terminal", command="ls")
    ours["function"]["arguments"] = '{"id": '
    model.will(calls(ours, {**theirs, "function": {"name": "terminal", "arguments": '{"command": "ls",}'}}))
    await proxy.send(chat(*HISTORY, stream=True))
    await proxy.send(chat(*HISTORY, {"role": "assistant", **calls(theirs)}, result_of(theirs, "a.c")))
    replayed = model.chats[-1]["messages"][4]["tool_calls"]
    assert [json.loads(made["function"]["arguments"]) for made in replayed] == [{}, {"command": "ls"}]
    assert '{"id": ' in results_in(model.chats[-1])[1]
