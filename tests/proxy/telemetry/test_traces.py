import asyncio
import json
import os
import signal

import pytest

from tests.support.chat import ERROR_LINE, chat, user
from tests.support.collector import Collector
from tests.support.model import chunk, responding, streaming
from tests.support.policy import AGENT_KEY, SESSION, bearer, key_of
from tests.support.proxy import free_port, until
from tests.support.traffic import TASK, agent_turn

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALL = "POST /v1/chat/completions"


@pytest.fixture
async def traced(start, monkeypatch):
    collector = Collector()
    async with collector.running() as variables:

        async def traced(**more):
            for name, value in (variables | more).items():
                monkeypatch.setenv(name, value)
            return await start(), collector

        yield traced


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_a_turn_is_one_trace_with_no_key_or_content(network, spawn, protocol):
    collector, model = Collector(), network.model
    network.file.write_text(network.text())
    async with collector.running(protocol) as variables:
        proxy = await spawn(
            "--policy", network.file, env=os.environ | variables | {"OTEL_SERVICE_NAME": "weir"}
        )
        history = await agent_turn(proxy, model, headers=bearer("emily") | {SESSION: "s1"}, max_tokens=99)
        await proxy.send(chat(*history, user("Thanks."), task=TASK), headers=bearer("emily"))
        for name in ("emily", "operator"):
            await proxy.fetch("/to/tutor/v1/runs", "POST", json={"input": TASK}, headers=bearer(name))
        proxy.process.send_signal(signal.SIGTERM)
        await proxy.wait()

    first, second, next_turn = collector.named(CALL)
    assert (first.parent, second.parent, second.trace) == ("", first.id, first.trace)
    assert next_turn.trace != first.trace
    assert (first.resource["service.name"], first.attributes["gen_ai.conversation.id"]) == ("weir", "s1")
    assert "gen_ai.conversation.id" not in next_turn.attributes

    rounds = [span for span in collector.named("chat local-27b") if span.parent == second.id]
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in rounds] == [
        ["tool_calls"],
        ["stop"],
    ]
    assert [span.attributes["gen_ai.usage.cache_read.input_tokens"] for span in rounds] == [100, 200]
    assert model.seen[2].headers["traceparent"] == f"00-{first.trace}-{rounds[1].id}-01"
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.max_tokens": 99,
        "gen_ai.usage.output_tokens": 7,
    }
    expected |= {
        "gen_ai.provider.name": "local",
        "gen_ai.response.model": "local-27b",
        "server.address": "127.0.0.1",
    }
    assert (rounds[0].kind, rounds[0].attributes | expected) == ("CLIENT", rounds[0].attributes)
    assert rounds[0].attributes["gen_ai.response.time_to_first_chunk"] > 0

    [tool], [digest], [read] = map(
        collector.named, ("execute_tool terminal", "digest terminal", "execute_tool artifact_read")
    )
    assert (tool.parent, tool.attributes["toolweir.derived"]) == (first.id, True)
    assert first.started < tool.started <= tool.ended <= second.started + 1000
    assert digest.parent == read.parent == second.id
    assert (
        digest.attributes["toolweir.result.shown_bytes"] < 6000 < digest.attributes["toolweir.result.bytes"]
    )

    allowed, denied = collector.named("POST /to/tutor/v1/runs")
    assert collector.named("invoke_agent tutor")[0].parent == allowed.id
    assert (allowed.failed, denied.failed, denied.attributes["error.type"]) == (False, False, "no_route")
    private = (key_of("emily"), AGENT_KEY, "confidential", "secret-target", "gauge_read", "mended")
    assert [text for text in private if text.encode() in collector.raw or text in proxy.log] == []
    assert f"trace {first.trace}" in proxy.log


async def test_the_clients_context_is_taken_and_passed_on(traced, model):
    proxy, collector = await traced()
    for flags in ("00", "01"):
        await proxy.send(chat(), headers={"traceparent": f"00-{TRACE}-{PARENT}-{flags}", "tracestate": "a=1"})
    await proxy.send(chat(), headers={"traceparent": f"00-{'0' * 32}-{PARENT}-01", "tracestate": "a=1"})
    await collector.wait_for_calls(2)
    sampled, restarted = collector.named(CALL)
    assert (sampled.trace, sampled.parent, restarted.parent) == (TRACE, PARENT, "")
    sent = [
        (seen.headers["traceparent"].split("-")[1::2], seen.headers.get("tracestate")) for seen in model.seen
    ]
    assert sent == [([TRACE, "00"], "a=1"), ([TRACE, "01"], "a=1"), ([restarted.trace, "01"], None)]
    scraped = await proxy.fetch("/metrics", headers={"Accept": "application/openmetrics-text"})
    assert f'# {{trace_id="{restarted.trace}"}}' in scraped.data.decode()


async def test_with_no_variables_no_header_is_added_or_changed(proxy, model):
    await proxy.send(chat())
    await proxy.send(chat(), headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    assert [seen.headers.get("traceparent") for seen in model.seen] == [None, f"00-{TRACE}-{PARENT}-01"]


async def test_a_cut_stream_is_a_failed_span(traced, model):
    proxy, collector = await traced()
    model.will(streaming(chunk({"content": "Half"})))
    await proxy.send(chat(stream=True))
    await until(lambda: collector.named("chat local-27b"))
    [cut] = collector.named("chat local-27b")
    assert (cut.failed, cut.attributes["error.type"]) == (True, "upstream_cut_stream")
    assert cut.attributes["gen_ai.response.finish_reasons"] == ["error"]


async def test_content_is_there_if_asked_for(traced, model):
    proxy, collector = await traced(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY")
    await proxy.send(chat(task=ERROR_LINE))
    await until(lambda: collector.named("chat local-27b"))
    attributes = collector.named("chat local-27b")[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"])[-1]["parts"] == [
        {"type": "text", "content": ERROR_LINE}
    ]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "ok"


async def test_a_dead_collector_fails_no_call_and_is_reported(traced):
    dead = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2",
    }
    proxy, _ = await traced(**dead, OTEL_BSP_MAX_QUEUE_SIZE="8", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="8")
    assert {
        response.status for response in await asyncio.gather(*(proxy.send(chat()) for _ in range(30)))
    } == {200}
    await until(lambda: proxy.metric("toolweir_exported_spans_total", result="failed"))
    ready = await proxy.fetch("/readyz")
    assert (ready.status, json.loads(ready.data)["warnings"]) == (200, ["collector"])


async def test_json_logs_have_a_line_for_each_call(spawn, model):
    proxy = await spawn("--log-format", "json")
    await proxy.send(chat(), headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    await until(lambda: TRACE in proxy.log and proxy.log.endswith("\n"))
    *_, line = map(json.loads, proxy.log.splitlines())
    assert (line["trace_id"], line["status"], line["model"], line["level"]) == (
        TRACE,
        200,
        "local-27b",
        "info",
    )


async def test_spans_have_cache_writes_and_keep_to_the_sdks_limits(traced, model):
    proxy, collector = await traced(
        OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT="30", OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY"
    )
    usage = {"input_tokens": 5, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 100}
    reply = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hello. " * 20}]}
    model.routes["/v1/messages"] = responding(200, reply | {"stop_reason": "end_turn", "usage": usage})
    await proxy.fetch("/v1/messages", "POST", json={"model": "m", "max_tokens": 9, "messages": [user(TASK)]})
    await collector.wait_for_calls(1)
    await until(lambda: collector.named("chat m"))
    [found] = [span.attributes for span in collector.named("chat m")]
    counts = [found[f"gen_ai.usage.{part}input_tokens"] for part in ("", "cache_read.", "cache_write.")]
    assert counts == [1005, 100, 900]
    assert max(len(value) for value in found.values() if isinstance(value, str)) == 30
