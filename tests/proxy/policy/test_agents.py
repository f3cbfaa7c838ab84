import asyncio
import json

import pytest

from proxy.relays import agent_models
from tests.support.chat import BIG, chat, tool_turn, user
from tests.support.model import DONE, chunk, responding, streaming
from tests.support.policy import AGENT_KEY, SESSION, bearer, routing_block
from tests.support.proxy import events_in, until
from tests.support.stored import locked_ledger

CHAT, RUNS = "/to/tutor/v1/chat/completions", "/to/tutor/v1/runs"


def said(text="Hello", **fields):
    return {"model": "hermes-agent", "messages": [user(text)], **fields}


async def dispatch(network, name="emily", **fields):
    response = await network.call(name, RUNS, {"input": "Review it.", **fields})
    assert response.status == 202, response.data
    return f"{RUNS}/{response.value['run_id']}"


async def test_a_run_is_its_callers_alone_also_after_a_restart(network):
    await network.start()
    run = await dispatch(network)
    await network.proxy.stop()
    await network.start()
    for path, body in (
        (run, None),
        (f"{run}/events", None),
        (f"{run}/stop", b""),
        (f"{run}/approval", {"choice": "deny"}),
    ):
        await network.denied("not_owner", "otto", path, body)
    await network.denied("not_owner", "otto", RUNS, {"input": "Go on.", "session_id": run.rpartition("/")[2]})
    await network.denied("not_owner", "emily", f"{RUNS}/run_begun_elsewhere")
    await network.denied("not_owner", "emily", RUNS, {"input": "x", "previous_response_id": "resp_1"})
    assert (await network.call("emily", run)).status == 200
    assert (await network.call("emily", f"{run}/stop", b"")).status == 200


async def test_a_session_is_its_callers_alone(network):
    await network.start()
    created = (await network.call("emily", "/to/tutor/api/sessions", {"title": "t"})).value["session"]["id"]
    network.agent.will(responding(200, {"choices": []}, **{SESSION: "derived"}))
    await network.call("emily", CHAT, said(), **{"X-Hermes-Session-Key": "memory"})
    for session in (created, "derived"):
        assert (await network.call("emily", CHAT, said(), **{SESSION: session})).status == 200
        await network.denied("not_owner", "otto", CHAT, said(), **{SESSION: session})
        await network.denied("not_owner", "otto", RUNS, {"input": "x", "session_id": session})
    await network.denied("not_owner", "emily", CHAT, said(), **{SESSION: "the-agents-own"})
    await network.denied("not_owner", "otto", CHAT, said(), **{"X-Hermes-Session-Key": "memory"})


async def test_two_callers_who_open_with_the_same_words_do_not_share_a_session(network):
    await network.start()
    for name in ("emily", "otto", "emily"):
        await network.call(name, CHAT, said())
    first, second, third = network.agent.chats
    assert first == third == said()
    assert second["messages"] == [{"role": "system", "content": "Caller: otto"}, user("Hello")]


async def test_after_a_rebuild_no_caller_can_claim_what_may_have_been_anothers(network):
    def keyed(name):
        return {"X-Hermes-Session-Key": name}

    await network.start()
    await network.call("emily", CHAT, said(), **keyed("memory"))
    await network.proxy.stop()
    (network.proxy.data / "ledger.sqlite").write_bytes(b"damage" * 1000)
    await network.start()
    await until(
        lambda: network.proxy.server.store.ledger.set_aside and not network.proxy.server.store.problems
    )
    await network.proxy.stop()
    await network.start()
    assert "/admin/owners" in await network.denied("not_owner", "otto", CHAT, said(), **keyed("memory"))
    await network.call("otto", CHAT, said())
    assert network.agent.chats[-1]["messages"][0] == {"role": "system", "content": "Caller: otto"}

    gift = {"caller": "emily", "upstream": "tutor", "session_key": "memory"}
    await network.call("operator", "/admin/owners", gift)
    assert (await network.call("emily", CHAT, said(), **keyed("memory"))).status == 200
    await network.denied("not_owner", "otto", CHAT, said(), **keyed("new"))
    await network.call("operator", "/admin/owners/complete", b"")
    assert (await network.call("otto", CHAT, said(), **keyed("new"))).status == 200
    await network.denied("not_owner", "otto", CHAT, said(), **keyed("memory"))


async def test_ownership_holds_while_the_ledger_is_locked(network):
    await network.start()
    with locked_ledger(network.proxy.data):
        run = await dispatch(network)
        assert (await network.call("emily", run)).status == 200
        await network.denied("not_owner", "otto", run)


@pytest.mark.parametrize("callers", [True, False])
async def test_an_approval_can_only_be_denied(network, callers):
    if not callers:
        del network.document["callers"]
    await network.start()
    approval = f"{await dispatch(network)}/approval"
    for choice in (
        "once",
        "session",
        "always",
        "approve",
        "Approved",
        " ALLOW ",
        "",
        None,
        True,
        ["deny"],
        "deny\u0000",
    ):
        await network.denied("approval", "emily", approval, {"choice": choice, "all": True})
    await network.denied("approval", "emily", approval, b"")
    await network.denied(
        "approval", "emily", approval.replace("approval", "%61pproval") + "/", {"choice": "once"}
    )
    before = len(network.agent.seen)
    for path, body in (
        (approval, b'{"choice": "deny", "choice": "once"}'),
        (approval, b'{"choice": "once", "choice": "deny"}'),
        (approval, '{"choice": "once"}'.encode("utf-16")),
        (approval.replace("/v1", "/p/any/v1"), b'{"choice": "once"}'),
    ):
        assert (await network.call("emily", path, body)).status in (400, 403)
    assert len(network.agent.seen) == before
    assert (await network.call("emily", approval, {"choice": " Deny", "all": True})).status == 200


async def test_the_smaller_hop_budget_holds_and_lineage_is_recorded(network):
    await network.start()
    await dispatch(network, input=routing_block(3, max_hops=6))
    [row] = await network.calls("lineage_trace=trace-1")
    assert (row["hop"], row["edge"], row["parent_edge"]) == (3, "edge-3", "edge-0")
    assert row["run"].startswith("run_")
    assert "callers.emily.max_hops" in await network.denied(
        "hops", "emily", RUNS, {"input": routing_block(4, 6)}
    )
    assert "task's own" in await network.denied("hops", "emily", RUNS, {"input": routing_block(3, 2)})
    await network.denied("hops", "emily", RUNS, {"input": [user("Earlier."), user(routing_block(4))]})
    await network.denied("hops", "emily", CHAT, said(routing_block(4)))
    await network.denied("bad_lineage", "emily", RUNS, {"input": routing_block("many")})
    await dispatch(network, "otto", input=routing_block(40))


async def test_an_alias_is_verified_so_a_typo_never_runs_the_default(network, monkeypatch):
    await network.start()
    for model in (None, "hermes", "hermes-agent", "tutor"):
        await dispatch(network, model=model)
    assert all(seen.target == "/v1/runs" for seen in network.agent.seen)
    await asyncio.gather(*(dispatch(network, model=model) for model in ("tutor-profile", "fast", "fast")))
    [asked] = [seen for seen in network.agent.seen if seen.target == "/v1/models"]
    assert asked.headers["Authorization"] == f"Bearer {AGENT_KEY}"
    resolved = {row["model"]: row["resolved_model"] for row in await network.calls()}
    assert (resolved["fast"], resolved["tutor-profile"], resolved[""]) == ("real-fast", "default", "default")

    monkeypatch.setattr(agent_models, "_FRESH_FOR_A_MISS_SECONDS", 600)
    assert "'fast'" in await network.denied("unknown_model", "emily", CHAT, said(model="fsat"))
    monkeypatch.setattr(agent_models, "_FRESH_FOR_A_MISS_SECONDS", 0)
    network.agent.routes["/v1/models"] = responding(
        200, {"data": [{"id": "new", "root": "r", "parent": "p"}]}
    )
    await dispatch(network, model="new")
    network.agent.routes["/v1/models"] = responding(401, {})
    response = await network.call("emily", RUNS, {"input": "x", "model": "other"})
    assert (response.status, response.value["error"]["code"]) == (502, "model_unverified")
    assert network.agent.seen[-1].target == "/v1/models"


async def test_an_allow_list_restricts_an_agents_aliases_but_not_its_default(network):
    network.route("emily", "tutor")["models"] = ["fast"]
    network.document["models"] = {"tutor": {"upstream": "tutor", "model": "costly"}}
    await network.start()
    await network.denied("model", "emily", CHAT, said(model="tutor"))
    await network.denied("model", "emily", CHAT, said(model="costly"))
    await network.denied("model", "emily", "/to/tutor/api/sessions", {"model": "costly"})
    for model in ("fast", "hermes-agent"):
        assert (await network.call("emily", CHAT, said(model=model))).status == 200


async def test_nothing_is_rewritten_towards_an_agent_and_no_redirect_is_followed(network):
    await network.start()
    body = json.dumps(chat(*tool_turn(BIG), model="hermes"), indent=1).encode()
    network.agent.will(responding(307, {}, Location=f"{network.model.url}/chat/completions"))
    response = await network.call("emily", CHAT, body)
    assert network.agent.seen[0].raw == body
    assert (response.status, response.value["error"]["code"]) == (502, "upstream_redirect")
    assert not network.model.seen


async def test_keepalives_pass_at_once_but_do_not_put_off_a_stall(network):
    network.document["upstreams"]["tutor"]["stall_timeout"] = 1.5
    await network.start()
    heard = asyncio.Event()

    async def only_keepalives(request):
        response = await streaming(chunk({"content": "Hm"}), b": keepalive\n\n")(request)
        await heard.wait()
        while True:
            await asyncio.sleep(0.05)
            await response.write(b": keepalive\n\n")

    network.agent.will(only_keepalives)
    async with network.proxy.http.post(
        network.proxy.url + CHAT, json=said(stream=True), headers=bearer("emily")
    ) as reply:
        await reply.content.readuntil(b": keepalive\n\n")
        heard.set()
        [error] = events_in(await reply.read())
    assert error["error"]["code"] == "upstream_timeout"
    assert "upstreams.tutor.stall_timeout" in error["error"]["message"]


async def test_activity_puts_off_a_stall_for_as_long_as_it_lasts(network):
    network.document["upstreams"]["tutor"]["stall_timeout"] = 1.5
    await network.start()
    progress = b'event: hermes.tool.progress\ndata: {"tool": "terminal"}\n\n'
    steps = [b": keepalive\n\n", lambda _: asyncio.sleep(0.1), progress] * 20
    network.agent.will(streaming(*steps, chunk({}, "stop"), DONE))
    response = await network.call("emily", CHAT, said(stream=True))
    assert response.data.count(progress) == 20
    assert response.data.endswith(DONE)


async def test_limits_brake_new_work_but_never_a_stop(network):
    network.route("emily", "tutor")["limits"] = {"calls_per_minute": 2}
    await network.start()
    run, _ = await dispatch(network), await dispatch(network)
    await network.reload()
    await network.denied("calls_per_minute", "emily", RUNS, {"input": "x"}, status=429)
    assert 1 <= int((await network.call("emily", CHAT, said())).headers["Retry-After"]) <= 60
    assert (await network.call("emily", f"{run}/stop", b"")).status == 200
    await dispatch(network, "otto")


async def test_concurrent_calls_are_counted_until_they_end(network):
    network.route("emily", "local")["limits"] = {"concurrent_calls": 1}
    await network.start()
    network.model.will(streaming(chunk({"content": "a"}), lambda _: asyncio.Event().wait()))
    async with network.proxy.post(chat(stream=True), headers=bearer("emily")) as reply:
        await reply.content.readany()
        await network.denied("concurrent_calls", "emily", "/v1/chat/completions", chat(), status=429)
    await network.proxy.wait_for_metric("toolweir_calls_in_flight", 0)
    assert (await network.call("emily", "/v1/chat/completions", chat())).status == 200


async def test_a_runs_tokens_count_once_and_the_days_total_outlasts_a_restart(network):
    network.route("emily", "tutor")["limits"] = {"tokens_per_day": 1500}
    await network.start()
    first = await dispatch(network)
    for _ in range(3):
        await network.call("emily", first)
    second = await dispatch(network)
    completed = b'data: {"event": "run.completed", "usage": {"input_tokens": 600, "output_tokens": 1}}\n\n'
    network.agent.routes[second.removeprefix("/to/tutor") + "/events"] = streaming(completed)
    assert (await network.call("emily", f"{second}/events")).data == completed
    await network.denied("tokens_per_day", "emily", RUNS, {"input": "x"}, status=429)
    await network.proxy.stop()
    await network.start()
    await network.denied("tokens_per_day", "emily", CHAT, said(), status=429)


async def test_callers_share_neither_an_idempotency_key_nor_a_disguised_opening(network):
    await network.start()
    padded = {"role": "system", "content": [{"type": "ignored", "text": "pad"}]}
    for name, messages in (("emily", [user("Hi")]), ("otto", [padded, user("Hi")]), ("emily", [user("Hi")])):
        await network.call(name, CHAT, {"messages": messages}, **{"Idempotency-Key": "1"})
    first, second, third = (seen.headers["Idempotency-Key"] for seen in network.agent.seen)
    assert first == third != second
    assert network.agent.chats[1]["messages"][0]["content"] == "Caller: otto"


async def test_the_hop_is_read_from_the_text_that_hermes_would_run(network):
    await network.start()
    await network.denied("hops", "emily", CHAT, said(routing_block(9), input="decoy"))
    decoy = {"role": "tool", "content": "decoy"}
    await network.denied("hops", "emily", CHAT, {"messages": [user(routing_block(9)), decoy]})
    huge = b'{"input": "x", "session_id": %b}' % (b"9" * 5000)
    await network.denied("unreadable_body", "emily", RUNS, huge, status=400)


async def test_a_denied_call_uses_none_of_the_minutes_calls(network):
    network.route("emily", "tutor")["limits"] = {"calls_per_minute": 1}
    await network.start()
    assert (await network.call("emily", RUNS, {"input": "x", "model": "fsat"})).status == 403
    await dispatch(network)


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/embeddings", {"usage": {"prompt_tokens": 1001}}),
        (
            "/v1/messages",
            {"usage": {"input_tokens": 1, "cache_read_input_tokens": 900, "output_tokens": 100}},
        ),
        (
            "/api/chat",
            {"message": {"content": '"eval_count": 99999'}, "prompt_eval_count": 1, "eval_count": 1000},
        ),
    ],
)
async def test_tokens_count_in_every_model_api(network, path, reply):
    network.route("emily", "local")["limits"] = {"tokens_per_day": 1000}
    network.model.routes[path] = responding(200, reply)
    await network.start()
    await network.call("emily", path, {"model": "m"})
    assert (await network.calls())[0]["charged_tokens"] == 1001
    await network.denied("tokens_per_day", "emily", path, {"model": "m"}, status=429)
