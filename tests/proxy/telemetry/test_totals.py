"""What counts as a call, a failure, a denial or a probe, and what usage comes to."""

import base64
import json
import random

import pytest

from tests.support.chat import BIG, chat, read_call, tool_turn, user
from tests.support.forked import toolweir
from tests.support.household import CHAT, mixed_traffic
from tests.support.model import chunk, responding, streaming
from tests.support.traffic import report_of


def completion(message, **usage):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return responding(
        200, {"choices": [choice], "usage": {"prompt_tokens": 900, "completion_tokens": 5, **usage}}
    )


async def test_the_report_the_admin_routes_and_the_metrics_agree(network):
    proxy = (await network.start()).proxy
    await mixed_traffic(network, 2)
    report = await report_of(proxy)
    printed = json.loads(toolweir("report", "--json", "--data", proxy.data).out)
    assert printed == report
    totals, saved = report["totals"], report["avoided_prefill"]
    assert [totals[name] for name in ("calls", "errors", "denials", "probes")] == [12, 4, 6, 4]

    for category, count in {"ok": 8, "failed": 4, "denied": 6, "probe": 4}.items():
        assert await proxy.metric("toolweir_calls_total", category=category) == count
    assert await proxy.metric("toolweir_policy_denials_total") == 6
    assert len(await network.calls("category=failed")) == 4
    keyless = (await network.call("operator", "/admin/keyless")).value
    assert (len(await network.calls("category=denied")), len(keyless["items"]), keyless["denials"]) == (
        4,
        2,
        2,
    )

    avoided, added = [
        await proxy.metric(f"toolweir_{way}_prefill_tokens_total") for way in ("avoided", "added")
    ]
    assert avoided - added == saved["tokens"] == sum(call["saved_tokens"] for call in await network.calls())
    assert saved["tokens"] > 0


async def test_probes_are_not_failures_but_a_missing_route_for_work_is(proxy):
    for path in ("/api/v1/models", "/api/tags", "/v1/props", "/props", "/version", "/v1/models/local-27b"):
        assert (await proxy.fetch(path)).status == 404
    await proxy.fetch("/api/show", "POST", json={"name": "local-27b"})
    await proxy.fetch("/v1/embeddings", "POST", json={"model": "m", "input": "a"})
    totals = (await report_of(proxy))["totals"]
    assert (totals["probes"], totals["calls"], totals["errors"]) == (7, 1, 1)


async def test_no_cache_figure_is_not_a_figure_of_none_cached(proxy, model):
    await proxy.send(chat())
    await report_of(proxy)
    assert "no cache figure" in toolweir("report", "--data", proxy.data).out
    assert b'type="cached"' not in (await proxy.fetch("/metrics")).data

    model.will(completion({"content": "ok"}, prompt_tokens_details={"cached_tokens": 450}))
    await proxy.send(chat(task="Another."))
    await report_of(proxy)
    assert (
        "50% cached of the 900 that came with a cache figure" in toolweir("report", "--data", proxy.data).out
    )


async def test_a_clients_cost_covers_the_hidden_rounds(proxy, model):
    details = {"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.125}}
    model.will(
        completion({"tool_calls": [read_call()]}, **details), completion({"content": "Read."}, **details)
    )
    usage = json.loads((await proxy.send(chat(*tool_turn(BIG)))).data)["usage"]
    assert (usage["cost"], usage["cost_details"]) == (0.5, {"upstream_inference_cost": 0.25})
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (900, 10)


@pytest.mark.parametrize("is_a_picture", [True, False])
async def test_without_usage_a_picture_is_not_charged_as_text(network, is_a_picture):
    await network.start()
    data = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    network.model.will(streaming(chunk({"content": "A form."}, "stop")))
    content = [picture if is_a_picture else {"type": "text", "text": data}]
    await network.call("emily", CHAT, {"model": "m", "messages": [user(content)], "stream": True})
    [call] = await network.calls()
    assert 1000 < call["charged_tokens"] < 3000 if is_a_picture else call["charged_tokens"] > 50_000
