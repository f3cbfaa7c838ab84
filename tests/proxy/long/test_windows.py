"""Where the window comes from, and what follows when a server says that a prompt is over it."""

import json

import pytest
from aiohttp import web

from proxy.cli.serve import serve
from proxy.server.server import Server
from tests.support.apis import Chat, Messages, Ollama, Responses, Step, named
from tests.support.chat import BIG, chat, id_of, results_in, tool_turn
from tests.support.model import chunk, event, responding
from tests.support.samples import notes
from tests.support.sessions import SERVERS, WINDOW, act_as, in_every_dialect, is_stub, tokens_in

TOO_LONG = "Input does not fit in context length."
OVERFLOW = {"error": {"message": TOO_LONG}}
READ = ("artifact_read", {"id": id_of(BIG), "start_line": 1, "end_line": 1000})


def failing_stream(api, message=TOO_LONG, *, has_opened=False):
    """A step: a 200 whose stream has an error before any output. Its `data` is that stream."""
    error = {"type": "invalid_request_error", "message": message}
    head = {"id": "resp_0", "object": "response", "model": "m", "status": "in_progress", "output": []}
    if isinstance(api, Responses):
        failed = head | {"status": "failed", "error": error}
        opening = named([{"type": "response.created", "sequence_number": 0, "response": head}])
        ending = {"type": "response.failed", "response": failed} if has_opened else error | {"type": "error"}
        pieces = [*opening * has_opened, *named([ending | {"sequence_number": int(has_opened)}])]
    elif isinstance(api, Messages):
        opening = api.reply({"messages": []}, Step(), 100)[1][:2]
        pieces = [*opening * has_opened, *named([{"type": "error", "error": error}])]
    elif isinstance(api, Ollama):
        pieces = [json.dumps({"error": message}).encode() + b"\n"]
    else:
        opening = [b": keepalive\n\n", chunk({"role": "assistant"})]
        pieces = [*opening * has_opened, b"event: error\n" + event({"error": error})]

    async def step(request):
        return await api.stream(request, pieces)

    step.data = b"".join(pieces)
    return step


@pytest.mark.parametrize("server", SERVERS)
async def test_the_window_comes_from_the_server_which_is_asked_once(session, model, server):
    del session.upstream["context"]
    act_as(server, model)
    await session.start()
    session.fill(0.85)
    await session.ask()
    assert 0.43 < session.fullness < 0.52
    await session.say()
    questions = [seen.target for seen in model.seen if seen.method == "GET"]
    assert len(questions) == len(set(questions))


async def test_the_policys_window_overrules_the_servers(session, model):
    session.upstream["context"] = 4 * WINDOW
    act_as("llama.cpp", model)
    await session.start()
    session.fill(0.9)
    await session.ask()
    assert (session.stubs, len(model.seen)) == ([], 1)


@pytest.mark.parametrize("dialect", [Ollama])
async def test_an_ollama_request_can_give_its_own_window(session):
    del session.upstream["context"]
    await session.start()
    session.fields = {"options": {"num_ctx": WINDOW}}
    session.fill(0.85)
    await session.ask()
    assert session.stubs


async def test_the_command_line_gives_the_window(spawn, model):
    proxy = await spawn("--context", WINDOW)
    await proxy.send(chat(*(entry for number in range(16) for entry in tool_turn(notes(number)))))
    assert is_stub(results_in(model.chats[0])[0])


async def test_the_command_line_turns_ageing_off_whatever_the_policy_says(session, monkeypatch):
    session.network.document["ageing"] = {"enabled": True}
    await session.start()
    given = []
    monkeypatch.setattr("proxy.server.process.serve", given.append)
    monkeypatch.setattr("proxy.telemetry.logs.configure", lambda *_, **__: None)
    flags = ["--policy", session.network.file, "--data", session.network.proxy.data, "--port", 0]
    serve.main([*map(str, flags), "--ageing", "off"], standalone_mode=False)
    async with Server(*given).running() as server:
        session.network.proxy.url = server.url
        session.fill(1)
        await session.ask()
    assert session.shown == session.outputs


@in_every_dialect
async def test_with_an_unknown_window_an_overflow_starts_a_batch_and_the_call_is_sent_again(session):
    del session.upstream["context"]
    await session.start()
    session.fill(1.05)
    assert (await session.ask(responding(400, OVERFLOW), Step("It fits."))).text == "It fits."
    assert session.api.results_in(session.api.sent[0]) == session.outputs
    assert 0.4 < session.fullness < 0.6
    await session.say()
    assert session.rewrites() == [1]


async def test_a_window_that_an_overflow_states_is_kept_for_the_next_batch(session):
    del session.upstream["context"]
    await session.start()
    session.fill(1.05)
    await session.ask(responding(400, {"error": f"This model's maximum context length is {WINDOW} tokens."}))
    session.history.append(session.api.user("Go on."))
    for number in range(6):
        session.ran(notes(f"more {number}"))
    await session.ask()
    assert (session.rewrites(), session.fullness < 0.55) == ([1, 2], True)


async def test_a_call_is_sent_again_only_once_and_only_for_an_overflow(session):
    del session.upstream["context"]
    await session.start()
    session.fill(1.05)
    other = {"error": {"message": "A tool's name exceeds the maximum length of 64."}}
    session.api.will(responding(400, other), *[responding(400, OVERFLOW)] * 3)
    assert ((await session.post()).value, session.stubs, len(session.api.sent)) == (other, [], 1)
    assert ((await session.post()).value, len(session.api.sent)) == (OVERFLOW, 3)


@in_every_dialect
async def test_when_nothing_can_be_freed_the_error_passes_unchanged_and_the_newest_are_not_cut(session):
    await session.start()
    session.ran("fine")
    for number in range(3):
        session.ran(notes(number, 190))
    refusal = json.dumps(OVERFLOW, indent=3).encode()

    async def refuse(_request):
        return web.Response(status=400, body=refusal, content_type="application/json")

    session.api.will(refuse)
    response = await session.post()
    assert (response.status, response.data) == (400, refusal)
    session.stream = True
    for has_opened in (False, True):
        session.api.will(step := failing_stream(session.api, has_opened=has_opened))
        assert (await session.post()).data == step.data
    assert [session.api.results_in(body) for body in session.api.sent] == [session.outputs] * 3


@in_every_dialect
@pytest.mark.parametrize("has_opened", [False, True], ids=["first event", "after the opening"])
async def test_an_overflow_in_a_stream_moves_the_call_up_a_tier(session, has_opened):
    await session.with_tiers().start()
    session.stream = True
    said = await session.ask(failing_stream(session.api, has_opened=has_opened), Step("It fits."))
    await session.say()
    assert (said.text, session.models) == ("It fits.", ["small", "large", "large"])


async def test_another_error_in_a_stream_or_one_after_output_moves_nothing(session):
    await session.with_tiers().start()
    session.stream = True
    session.api.will(step := failing_stream(session.api, "The model has crashed."))
    assert (await session.post()).data == step.data
    pieces = [chunk({"role": "assistant", "content": "Half"}) + event(OVERFLOW)]
    session.api.will(lambda request: session.api.stream(request, pieces))
    assert (await session.post()).data == pieces[0]
    assert session.models == ["small", "small"]


@in_every_dialect
async def test_an_overflow_in_a_hidden_round_moves_the_call_up_a_tier(session):
    await session.with_tiers(small=4 * WINDOW, large=8 * WINDOW).start()
    session.stream = True
    session.ran(BIG)
    said = await session.ask(
        Step(calls=[READ]), failing_stream(session.api, has_opened=True), Step("It fits.")
    )
    await session.say()
    assert (said.text, session.models) == ("It fits.", ["small", "small", "large", "large"])
    assert session.rewrites() == []


@pytest.mark.parametrize("dialect", [Chat, Ollama])
async def test_retrieved_text_that_would_outgrow_a_tier_goes_to_the_next(session):
    """Ollama gives no error, but drops the oldest messages."""
    await session.with_tiers().start()
    session.history[0] = session.api.user("Fix the build. " * 1400)
    session.ran(BIG)
    await session.ask(Step(calls=[READ]))
    assert session.models == ["small", "large"]
    assert len(session.shown[-1]) > 15_000


async def test_retrieved_text_is_cut_to_what_the_top_window_has_room_for(session):
    await session.start()
    session.history[0] = session.api.user("Fix the build. " * 1400)
    session.ran(BIG)
    assert (await session.ask(Step(calls=[READ]), Step(calls=[READ]))).text == "ok"
    assert "1|[   1/1000] compiling" in session.shown[1]
    assert 0.85 * WINDOW < max(map(tokens_in, session.api.sent)) < WINDOW


@pytest.mark.parametrize(
    ("dialect", "capped", "lifted"),
    [
        (Chat, {"max_tokens": 20_000}, {"max_tokens": None}),
        (Messages, {"max_tokens": 20_000}, {"max_tokens": 4096}),
        (Responses, {"max_output_tokens": 20_000}, {"max_output_tokens": None}),
        (Ollama, {"options": {"num_predict": 20_000}}, {"options": {"num_predict": -1}}),
    ],
)
async def test_a_refused_output_cap_is_lifted_on_the_same_tier(session, capped, lifted):
    await session.with_tiers().start()
    session.fields = capped
    said = "max_tokens=20000 cannot be greater than max_model_len=max_total_tokens=8000."
    await session.ask(responding(400, {"error": {"message": said}}))
    assert session.models == ["small", "small"]
    assert {name: session.api.sent[1].get(name) for name in lifted} == lifted


async def test_a_cap_that_no_batch_could_make_room_for_ages_nothing(session):
    await session.start()
    session.fields = {"max_tokens": 65536}
    session.fill(0.7)
    refusal = {"error": "max_tokens=65536 cannot be greater than max_model_len=max_total_tokens=8000."}
    session.api.will(responding(400, refusal))
    assert ((await session.post()).value, session.stubs) == (refusal, [])


@pytest.mark.parametrize("dialect", [Responses])
async def test_an_overflow_is_found_in_an_event_that_repeats_long_instructions(session):
    await session.with_tiers().start()
    session.stream = True
    failed = {"id": "resp_0", "instructions": "Be careful. " * 30_000, "error": {"message": TOO_LONG}}
    [data] = named([{"type": "response.failed", "sequence_number": 0, "response": failed}])
    await session.ask(lambda request: session.api.stream(request, [data]))
    assert session.models == ["small", "large"]
