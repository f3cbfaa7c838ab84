import asyncio

import pytest
from aiohttp import web

from proxy.relays import warm_ups
from tests.support.apis import Chat, Messages, Ollama, Responses, Step
from tests.support.chat import BIG, id_of, user
from tests.support.model import responding
from tests.support.proxy import until
from tests.support.samples import notes, remarks
from tests.support.sessions import SERVERS, act_as, in_every_dialect

NEAR = 0.74
"""No batch is due yet, but the next turn is likely to need one."""
CHAT = "/v1/chat/completions"
TITLE = {"model": "m", "messages": [user("Give it a title.")]}
ONE_TOKEN = {
    Chat: {"max_tokens": 1},
    Messages: {"max_tokens": 1},
    Responses: {"max_output_tokens": 1},
    Ollama: {"options": {"num_predict": 1}},
}


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(warm_ups, "_POLL_SECONDS", 0.005)


@pytest.fixture
def session(session):
    session.upstream["warm"] = True
    return session


async def warm_ups_ended():
    """One is begun before the reply ends, so this also shows that there was none."""
    await until(lambda: not any("WarmUps." in repr(task.get_coro()) for task in asyncio.all_tasks()))


async def end_a_turn(session, *steps):
    session.fill(NEAR)
    await session.ask(Step("Done."), *steps)


class Prefill:
    """A step that goes on until the proxy hangs up."""

    has_begun = was_cut = False

    async def __call__(self, _request):
        self.has_begun = True
        try:
            await asyncio.Future()
        finally:
            self.was_cut = True


async def begin_a_slow_warm_up(session):
    await end_a_turn(session, prefill := Prefill())
    await until(lambda: prefill.has_begun)
    return prefill


def assert_begins_with_the_warm_up(session):
    *_, warmed, real = session.api.sent
    *known, reply, last = warmed[session.api.history]
    assert (real["model"], real["tools"]) == (warmed["model"], warmed["tools"])
    assert real[session.api.history][: len(known)] == known
    assert ("Done." in str(reply), last["role"]) == (True, "user")


@in_every_dialect
async def test_a_batch_is_made_when_a_turn_ends_and_the_next_prompt_begins_with_the_warmed_one(
    session, dialect
):
    await session.start()
    session.stream = True
    await end_a_turn(session)
    await warm_ups_ended()
    real, warmed = session.api.sent
    assert session.api.results_in(real) == session.outputs
    assert (bool(session.stubs), session.fullness < 0.52) == (True, True)
    assert warmed | ONE_TOKEN[dialect] | {"stream": False} == warmed
    assert "stream_options" not in warmed
    await session.say()
    assert_begins_with_the_warm_up(session)


async def test_a_batch_that_was_put_off_is_made_when_a_turn_ends_near_a_full_window(session):
    await session.start()
    session.history[0] = session.api.user("Fix the build. " * 900)
    session.ran("done", "patch", path="io.py")
    for number in range(6):
        session.read(f"part{number}.py", remarks(number))
    session.ran_the_newest()
    await session.ask(Step("Done."))
    await warm_ups_ended()
    real, _ = session.api.sent
    assert session.api.results_in(real) == session.outputs
    assert (bool(session.stubs), session.fullness < 0.8) == (True, True)
    await session.say()
    assert_begins_with_the_warm_up(session)


async def test_the_warmed_prompt_has_the_replys_hidden_rounds(session):
    await session.start()
    session.fill(0.66)
    session.ran(BIG)
    read = ("artifact_read", {"id": id_of(BIG), "start_line": 1, "end_line": 30})
    await session.ask(Step(calls=[read]), Step("Done."))
    await warm_ups_ended()
    await session.say()
    assert len(session.api.sent) == 4
    assert "30|" in session.shown[-1]
    assert_begins_with_the_warm_up(session)


async def test_nothing_is_warmed_in_the_middle_of_a_turn_or_far_from_a_batch(session):
    await session.start()
    session.fill(0.6)
    await session.ask()
    session.history.append(user(notes("a long question", 70)))
    await session.run("fine")
    await warm_ups_ended()
    assert (len(session.api.sent), session.fullness > 0.7) == (2, True)


@pytest.mark.parametrize(
    ("server", "name", "warm", "is_warmed"),
    [
        *((server, "m", None, True) for server in SERVERS),
        ("llama.cpp", "m", False, False),
        ("Ollama", "big:120b-cloud", None, False),
        ("Ollama", "renamed", None, False),
        (None, "m", None, False),
    ],
)
async def test_only_local_inference_is_warmed_unless_the_policy_says(
    session, model, server, name, warm, is_warmed
):
    del session.upstream["warm"]
    session.upstream |= {} if warm is None else {"warm": warm}
    model.routes["/v1/models"] = responding(200, {"data": [{"id": "m", "owned_by": "openai"}]})
    if server:
        act_as(server, model)
    session.model = name
    await end_a_turn(await session.start())
    await warm_ups_ended()
    assert len(session.api.sent) == 1 + is_warmed
    if not is_warmed:  # Then the batch is not made early either.
        session.history.append(user("Go on."))
        await session.post()
        assert session.stubs == []


async def test_a_warm_up_yields_to_a_real_call(session):
    prefill = await begin_a_slow_warm_up(await session.start())
    assert (await session.say()).text == "ok"
    await warm_ups_ended()
    await until(lambda: prefill.was_cut)
    assert [body.get("max_tokens") for body in session.api.sent] == [None, 1, None]


async def test_a_warm_up_yields_to_a_call_on_another_worker(session):
    first, session.network.proxy = await session.start_two_workers()
    prefill = await begin_a_slow_warm_up(session)
    session.network.proxy = first
    await session.say()
    await until(lambda: prefill.was_cut)
    assert_begins_with_the_warm_up(session)


async def test_a_warm_up_yields_to_a_side_call_and_resumes_after_it(session):
    prefill, sent = await begin_a_slow_warm_up(await session.start()), session.api.sent

    async def title(_request):
        await until(lambda: prefill.was_cut)
        assert len(sent) == 3
        return await responding(200, {"choices": [{"message": {"content": "A build"}}]})(_request)

    session.api.will(title)
    assert (await session.network.call("emily", CHAT, TITLE)).status == 200
    await warm_ups_ended()
    assert sent[2:] == [TITLE, sent[1]]


async def test_a_reload_ends_a_warm_up(session):
    prefill = await begin_a_slow_warm_up(await session.start())
    await session.network.reload()
    await warm_ups_ended()
    await until(lambda: prefill.was_cut)
    assert len(session.api.sent) == 2


async def test_a_warm_up_that_fails_is_not_tried_again_and_harms_no_call(session):
    await end_a_turn(await session.start(), responding(500, {"error": "out of memory"}))
    await warm_ups_ended()
    assert ((await session.say()).text, len(session.api.sent)) == ("ok", 3)
    assert_begins_with_the_warm_up(session)


def limit(session, **limits):
    session.network.route("emily", "local")["limits"] = limits


async def test_a_warm_up_takes_no_share_of_a_routes_calls(session):
    limit(session, calls_per_minute=2, concurrent_calls=1)
    await begin_a_slow_warm_up(await session.start())
    assert (await session.say()).text == "ok"


async def test_a_warm_up_leaves_the_days_last_tokens_to_real_calls(session):
    limit(session, tokens_per_day=8000)
    await end_a_turn(await session.start())
    await warm_ups_ended()
    assert ((await session.say()).text, len(session.api.sent)) == ("ok", 2)


async def test_the_next_tier_is_warmed_before_a_promotion(session):
    await session.with_tiers().start()
    session.fill(0.88)
    await session.ask(Step("Done."))
    await warm_ups_ended()
    await session.say()
    assert (session.models, session.stubs) == (["small", "large", "large"], [])
    assert session.api.sent[1]["max_tokens"] == 1
    assert_begins_with_the_warm_up(session)


@in_every_dialect
async def test_the_next_tier_is_warmed_after_the_command_to_move(session, dialect):
    await session.with_tiers().start()
    session.ran(BIG)
    await session.ask(Step("Done."))
    await session.say(";;long")
    await until(lambda: len(session.api.sent) == 2)
    assert session.api.sent[1] | ONE_TOKEN[dialect] == session.api.sent[1]
    await session.say()
    assert session.models == ["small", "large", "large"]
    assert_begins_with_the_warm_up(session)


@pytest.mark.parametrize("dialect", [Messages])
async def test_no_early_batch_follows_the_first_reply_with_signed_thinking(session):
    session.api.thinks = True
    await end_a_turn(await session.start())
    await warm_ups_ended()
    assert ((await session.say()).text, session.stubs) == ("ok", [])


async def test_a_warm_up_that_would_use_up_the_next_tiers_tokens_is_not_sent(session):
    document = session.with_tiers().network.document
    document["upstreams"]["roomy"] = dict(session.upstream)
    document["models"]["long"]["upstream"] = "roomy"
    route = {"capabilities": ["infer"], "limits": {"tokens_per_day": 5000}}
    document["callers"]["emily"]["routes"]["roomy"] = route
    await session.start()
    session.fill(0.88)
    await session.ask()
    await warm_ups_ended()
    await session.say(notes("a long question", 60))
    assert session.models == ["small", "large"]


async def test_a_reload_during_a_reply_leaves_it_without_a_warm_up(session):
    async def reload_meanwhile(request):
        session.upstream["warm"] = False
        await session.network.reload()
        return web.json_response(session.api.reply(await request.json(), Step("Done."), 6000)[0])

    await session.start()
    session.fill(NEAR)
    await session.ask(reload_meanwhile)
    await warm_ups_ended()
    assert len(session.api.sent) == 1


async def test_a_warm_up_yields_to_a_call_that_reaches_its_server_under_another_name(session):
    document = session.network.document
    document["upstreams"]["twin"] = session.upstream | {"warm": False}
    document["callers"]["emily"]["routes"]["twin"] = {"capabilities": ["infer"]}
    prefill = await begin_a_slow_warm_up(await session.start())
    await session.network.call("emily", f"/to/twin{CHAT}", session.body)
    await until(lambda: prefill.was_cut)
    assert len(session.api.sent) == 3
