import gzip

import openai
import pytest

from tests.support.chat import BIG, call, calls, chat, id_of, results_in, tool_turn
from tests.support.model import event, responding, streaming
from tests.support.policy import AGENT_KEY, FRONTIER_KEY, bearer, caller, key_of

CHAT = "/v1/chat/completions"


async def test_a_callers_key_goes_no_further_and_the_upstreams_is_sent(network):
    network.document["callers"] |= caller("review", {"frontier": ["infer"]}, lanes=["improvement"])
    network.document["callers"] |= caller(
        "own", {"local": {"capabilities": ["infer"], "api_key": "route-key"}}
    )
    await network.start()
    key = key_of("emily")
    await network.call(
        "emily", f"{CHAT}?key={key}&a=1", chat(), **{"x-api-key": key, "X-Copy": key, "X-Kept": "1"}
    )
    [seen] = network.model.seen
    assert key not in f"{seen.target} {list(seen.headers.items())}"
    assert (seen.target, seen.headers["X-Kept"], seen.headers.get("Authorization")) == (
        f"{CHAT}?a=1",
        "1",
        None,
    )

    await network.call("review", f"/to/frontier{CHAT}", chat())
    assert network.frontier.seen[0].headers["Authorization"] == f"Bearer {FRONTIER_KEY}"
    await network.call(None, CHAT, chat(), **{"x-api-key": key_of("own")})
    assert network.model.seen[1].headers["Authorization"] == "Bearer route-key"
    assert "x-api-key" not in network.model.seen[1].headers


async def test_with_no_callers_every_route_is_open_and_the_users_own_key_goes_on(network):
    del network.document["callers"]
    await network.start()
    for path in (CHAT, f"/to/frontier{CHAT}"):
        assert (await network.call(None, path, chat(), Authorization="Bearer mine")).status == 200
    assert network.model.seen[0].headers["Authorization"] == "Bearer mine"
    assert network.frontier.seen[0].headers["Authorization"] == f"Bearer {FRONTIER_KEY}"
    assert (await network.call(None, "/to/nowhere/v1/models")).status == 404


async def test_an_upstream_that_quotes_its_key_does_not_reveal_it(network):
    await network.start()
    network.agent.will(responding(401, {"error": {"message": f"bad key {AGENT_KEY}"}}, Hint=AGENT_KEY))
    response = await network.call("emily", f"/to/tutor{CHAT}", chat(model="hermes"))
    assert response.status == 401
    assert response.value["error"]["message"].startswith("bad key ***")
    assert AGENT_KEY not in f"{response.data} {response.headers}"
    network.agent.will(streaming(event({"error": {"message": f"bad key {AGENT_KEY}"}})))
    assert b"bad key ***" in (await network.call("emily", f"/to/tutor{CHAT}", chat(model="hermes"))).data


async def test_unknown_keys_get_401_and_keyless_probes_are_no_denials(network):
    await network.start()
    for path in ("/api/v1/models", "/api/tags", "/v1/props", "/props", "/version", "/to/local/props"):
        await network.denied("keyless_probe", None, path, status=401)
    assert await network.proxy.metric("toolweir_policy_denials_total") == 0
    await network.denied("no_key", None, CHAT, chat(), status=401)
    for key in (AGENT_KEY, key_of("emily")[:-1], key_of("emily") + "x", "é"):
        assert key not in await network.denied(
            "unknown_key", None, CHAT, chat(), status=401, Authorization=f"Bearer {key}"
        )
    assert await network.proxy.metric("toolweir_policy_denials_total") == 5
    async with network.proxy.sdk("wrong") as sdk:
        with pytest.raises(openai.AuthenticationError):
            await sdk.chat.completions.create(**chat())


async def test_routes_are_one_way_and_a_denial_names_what_is_missing(network):
    network.document["callers"] |= caller("tutor", {"local": ["infer"]})
    network.route("otto", "tutor")["capabilities"] = ["chat"]
    await network.start()
    message = await network.denied("capability", "otto", "/to/tutor/v1/runs", {"input": "x"})
    assert all(
        word in message for word in ("otto", "tutor", "dispatch", "callers.otto.routes.tutor.capabilities")
    )
    assert "callers.tutor.routes" in await network.denied("no_route", "tutor", f"/to/emily{CHAT}", chat())
    await network.denied("no_route", "operator", CHAT, chat())
    labels = {"caller": "otto", "upstream": "tutor", "reason": "capability"}
    assert await network.proxy.metric("toolweir_policy_denials_total", **labels) == 1


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/api/pull"),
        ("DELETE", "/api/delete"),
        ("POST", "/props"),
        ("POST", "/slots/0"),
        ("DELETE", "/v1/models/x"),
        ("PUT", CHAT),
        ("POST", f"/x{CHAT}"),
        ("POST", f"{CHAT};a"),
        ("POST", "/to/tutor/v1/responses"),
        ("POST", "/to/tutor/api/jobs"),
        ("GET", "/to/tutor/api/sessions"),
        ("GET", "/to/tutor/api/sessions/s1/messages"),
        ("POST", "/to/tutor/api/sessions/s1/chat"),
        ("POST", "/to/tutor/p/other/v1/runs"),
        ("GET", "/to/tutor"),
    ],
)
async def test_a_path_that_is_not_listed_is_refused(network, method, path):
    await network.start()
    await network.denied("path", "emily", path, b"", method)


@pytest.mark.parametrize(
    "path",
    [
        "/v1/models/%2e%2e/%2e%2e/api/pull",
        "/v1/models/a%2Fb",
        "/v1/models/%252e",
        "/to/tutor//v1/runs",
        "/v1/models/a%5cb",
    ],
)
async def test_a_path_with_two_readings_is_refused(network, path):
    await network.start()
    await network.denied("bad_path", "emily", path, status=400)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"model": "big", "model": "qwen"}', {}),
        (b'{"model": "qwen", "mod\\u0065l": "big"}', {}),
        (b'{"model": "qwen", "Model": "big"}', {}),
        (b'{"model": "qwen", "x": NaN, "model": "big"}', {}),
        (b'{"model": ["big"]}', {}),
        (b'{"models": ["qwen"]}', {}),
        (b'{"model": "qwen"} {"model": "big"}', {}),
        (b'[{"model": "big"}]', {}),
        (b"model=big", {}),
        ('{"model": "qwen"}'.encode("utf-16"), {}),
        (b'{"model": "qwen"}', {"Content-Encoding": "br"}),
        (b'{"model": "qwen"}', {"Content-Type": "application/json; charset=utf-7"}),
    ],
)
async def test_a_body_with_two_readings_is_refused(network, body, headers):
    await network.start()
    await network.denied("unreadable_body", "emily", CHAT, body, status=400, **headers)


async def test_the_improvement_lane_needs_more_than_a_route(network):
    network.document["models"] = {"smart": {"upstream": "frontier"}}
    network.document["callers"] |= caller("drifter", {"frontier": ["infer"]})
    await network.start()
    assert "improvement lane" in await network.denied("lane", "drifter", CHAT, chat(model="smart"))
    await network.denied("lane", "drifter", f"/to/frontier{CHAT}", chat())


async def test_a_self_call_needs_a_route_and_allow_self_under_any_name(network):
    network.document["upstreams"]["twin"] = network.document["upstreams"]["tutor"]
    network.document["callers"] |= caller("tutor", {"tutor": ["chat"], "twin": ["chat"]})
    await network.start()
    for name in ("tutor", "twin"):
        await network.denied("self_call", "tutor", f"/to/{name}{CHAT}", chat(model="hermes"))
    network.document["callers"] |= caller("tutor", {"twin": ["chat"]}, allow_self=True)
    await network.reload()
    await network.denied("no_route", "tutor", f"/to/tutor{CHAT}", chat(model="hermes"))
    assert (await network.call("tutor", f"/to/twin{CHAT}", chat(model="hermes"))).status == 200


async def test_an_alias_picks_the_upstream_and_changes_nothing_but_the_model(network):
    network.document["upstreams"]["frontier"]["lane"] = "runtime"
    network.document["models"] = {"qwen-long": {"upstream": "frontier", "model": "qwen3.6-27b"}}
    network.document["callers"] |= caller(
        "lea", {"frontier": {"capabilities": ["infer"], "models": ["qwen-*"]}}
    )
    await network.start()
    body = b'{"seed":18446744073709551617,"model":"qwen-long","messages":[],"t":1.10}'
    for path in (CHAT, f"/to/frontier{CHAT}", "/v1/embeddings"):
        await network.call("lea", path, gzip.compress(body), **{"Content-Encoding": "gzip"})
        assert network.frontier.seen[-1].raw == body.replace(b"qwen-long", b"qwen3.6-27b")
    [row, *_] = await network.calls()
    assert (row["model"], row["resolved_model"]) == ("qwen-long", "qwen3.6-27b")

    for fields in ({"model": "qwen3.6-27b"}, {}, {"model": "qwen-long", "models": ["big"]}):
        await network.denied("model", "lea", f"/to/frontier{CHAT}", {"messages": [], **fields})
    await network.denied("model", "lea", "/to/frontier/props?model=big")


async def test_an_alias_keeps_its_digests_and_hidden_rounds(network):
    network.document["models"] = {"qwen": {"upstream": "local", "model": "qwen3.6-27b"}}
    await network.start()
    network.model.will(calls(call("artifact_read", id=id_of(BIG), start_line=7, end_line=7)), "done")
    await network.call("emily", CHAT, chat(*tool_turn(BIG), model="qwen"))
    assert [body["model"] for body in network.model.chats] == ["qwen3.6-27b"] * 2
    assert "7|[   7/1000]" in results_in(network.model.chats[1])[1]


async def test_with_aliases_each_caller_is_told_its_own_models_and_no_probe_disagrees(network):
    network.document["upstreams"]["frontier"]["lane"] = "runtime"
    network.document["models"] = {
        "qwen": {"upstream": "local", "context": 65536, "promote_to": "qwen-long"},
        "qwen-long": {"upstream": "frontier", "context": 262144},
    }
    network.document["callers"] |= caller("lea", {"local": ["infer"], "frontier": ["infer"]})
    await network.start()

    async def listed(name):
        async with network.proxy.sdk(key_of(name)) as sdk:
            return {model.id: model.context_length for model in (await sdk.models.list()).data}

    assert await listed("lea") == {"qwen": 262144, "qwen-long": 262144}
    assert await listed("emily") == {"qwen": 65536}
    assert (await network.call("emily", "/v1/models/qwen")).value["context_length"] == 65536
    for path, body in (
        ("/props", None),
        ("/api/tags", None),
        ("/api/show", {"name": "qwen"}),
        ("/v1/models/qwen-long", None),
    ):
        assert (await network.call("emily", path, body)).status == 404
    # Toolweir has only asked whether the server is Ollama.
    assert ({seen.target for seen in network.model.seen}, network.frontier.seen) == ({"/api/version"}, [])


async def test_without_aliases_discovery_passes_unchanged(network):
    network.model.routes["/props"] = responding(200, {"n_ctx": 65536})
    await network.start()
    assert (await network.call("emily", "/props")).value == {"n_ctx": 65536}
    assert (await network.call("emily", "/api/v1/models")).status == 404


async def test_an_artifact_is_its_suppliers_and_the_admins_alone(network):
    await network.start()
    await network.call("emily", CHAT, chat(*tool_turn(BIG)))
    digest = results_in(network.model.chats[0])[0]
    network.model.will(calls(call("artifact_read", id=id_of(BIG), start_line=1, end_line=2)), "done")
    await network.call("otto", CHAT, chat(*tool_turn(digest)))
    assert "There is no artifact" in results_in(network.model.chats[-1])[1]
    for name, status in (("emily", 200), ("operator", 200), ("otto", 404), (None, 401)):
        assert (await network.call(name, f"/artifacts/{id_of(BIG)}")).status == status
    listed = {
        name: len((await network.call(name, "/artifacts")).value["items"])
        for name in ("emily", "otto", "operator")
    }
    assert listed == {"emily": 1, "otto": 0, "operator": 1}


async def test_health_and_metrics_need_a_key_only_from_elsewhere(network):
    await network.start()
    for path in ("/healthz", "/readyz", "/metrics"):
        assert (await network.call(None, path)).status == 200
        await network.denied("no_key", None, path, status=401, **{"X-Forwarded-For": "192.0.2.1"})
        assert (await network.call("emily", path, **{"X-Forwarded-For": "192.0.2.1"})).status == 200


async def test_only_an_admin_or_a_key_for_metrics_learns_any_name_from_them(network):
    network.document["callers"] |= caller("scraper", {}, metrics=True)
    await network.start()
    for name in ("emily", "otto"):
        await network.call(name, CHAT, chat(*tool_turn(BIG)))
    for name in (None, "otto"):
        text = (await network.call(name, "/metrics")).data.decode()
        assert [word for word in ("emily", '"local"', "terminal") if word in text] == []
        assert ',outcome="ok",status="200"} 2.0' in text
    for name in ("scraper", "operator"):
        assert b'caller="emily"' in (await network.call(name, "/metrics")).data
    await network.denied("not_admin", "scraper", "/admin/calls")


async def test_calls_without_a_known_key_are_counted_and_get_no_row(network):
    await network.start()
    for name in (None, "stranger"):
        for path in (CHAT, "/admin/calls", "/mcp"):
            assert (await network.call(name, path, chat())).status == 401
    await network.call(None, CHAT, method="OPTIONS", **{"Access-Control-Request-Method": "POST"})
    assert await network.calls() == []
    assert sum(edge["denials"] for edge in network.proxy.server.store.reports.traffic(0)) >= 6


async def test_listed_hosts_and_origins_get_in_and_origins_get_cors(network):
    page = "http://localhost:4000"
    network.document |= {"hosts": ["*.lab.example"], "origins": [page + "/"]}
    await network.start()
    assert (await network.call("emily", CHAT, chat(), Host="Weir.lab.example:8790")).status == 200
    await network.denied("foreign_host", "emily", CHAT, chat(), Host="lab.example.evil.example")
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    await network.denied(
        "foreign_origin", None, CHAT, None, "OPTIONS", Origin="http://localhost:4001", **asks
    )

    for path in (f"/to/tutor{CHAT}", "/artifacts"):
        preflight = await network.call(None, path, None, "OPTIONS", Origin=page, **asks)
        assert preflight.status == 204
        assert preflight.headers["Access-Control-Allow-Origin"] == page
        assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"
    assert not network.agent.seen
    network.agent.will(
        responding(200, {"choices": []}, **{"X-Hermes-Session-Id": "s", "Access-Control-Allow-Origin": "*"})
    )
    response = await network.call("emily", f"/to/tutor{CHAT}", chat(model="hermes"), Origin=page)
    assert response.headers.getall("Access-Control-Allow-Origin") == [page]
    assert "X-Hermes-Session-Id" in response.headers["Access-Control-Expose-Headers"]
    assert "Origin" not in network.agent.seen[0].headers
    assert (await network.call(None, CHAT, chat(), Origin=page)).headers[
        "Access-Control-Allow-Origin"
    ] == page


async def test_outputs_are_set_by_tool_and_an_option_beats_the_file(network, spawn):
    tools = {"web_*": {"threshold": 100_000}, "read_file": {"protected": False, "budget": 1200}}
    network.document["outputs"] = {"mode": "telemetry", "tools": tools}
    network.file.write_text(network.text())
    proxy = await spawn("--policy", network.file, "--mode", "handlers")
    turns = [*tool_turn(BIG, "web_extract"), *tool_turn(BIG, "read_file", path="a.py")]
    await proxy.send(chat(*turns), headers=bearer("emily"))
    page, source = results_in(network.model.chats[0])
    assert page == BIG
    assert len(source) <= 1200


@pytest.mark.parametrize(
    "further",
    [
        '"fallbacks": [{"model": "%s"}]',
        '"fallbacks": ["%s"]',
        '"context_window_fallbacks": [{"cheap": ["%s"]}]',
        '"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "%s"}]',
        '"tools": [{"type": "advisor", "parameters": {"mod\\u0065l": "%s", "model": "cheap"}}]',
        '"plugins": [{"id": "fusion", "analysis_models": ["%s"]}]',
    ],
)
async def test_a_routes_models_bind_every_model_that_a_request_names(network, further):
    network.route("emily", "local")["models"] = ["cheap"]
    await network.start()
    schema = '"output_config": {"schema": {"const": {"model": "T"}}}, "metadata": {"model": "T"}'
    body = f'{{"model": "cheap", "messages": [], {schema}, {further}}}'
    assert "'dear'" in await network.denied("model", "emily", "/v1/chat/completions", body % "dear")
    assert (await network.call("emily", "/v1/chat/completions", body % "cheap")).status == 200
