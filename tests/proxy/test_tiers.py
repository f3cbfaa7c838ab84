import json

import pytest

from tests.support.chat import BIG, assistant, chat, tool_turn, user
from tests.support.model import responding
from tests.support.policy import SESSION

OVERFLOW = {"error": {"message": "the request exceeds the available context size, try increasing it"}}


class Tiers:
    def __init__(self, network):
        self.network = network
        upstreams = network.document["upstreams"]
        upstreams["long"] = upstreams.pop("frontier") | {"lane": "runtime"}
        network.document["callers"]["emily"]["routes"] |= {
            "local": {"capabilities": ["infer"], "models": ["qwen"]},
            "long": {"capabilities": ["infer"]},
        }
        thinking = {"chat_template_kwargs": {"enable_thinking": True}, "temperature": 0.6}
        network.document["models"] = {
            "qwen": {
                "upstream": "local",
                "model": "s",
                "context": 10_000,
                "promote_to": "m",
                "reasoning": "think",
            },
            "think": {"upstream": "local", "model": "s", "fields": thinking},
            "m": {"upstream": "long", "context": 20_000, "promote_to": "l"},
            "l": {"upstream": "long", "context": 80_000},
        }

    async def send(self, *turns, name="emily", headers=None, **fields):
        """The response. Its `model` is the one that was asked last, and its `said` the reply."""
        servers = (self.network.model, self.network.frontier)
        before = [len(server.chats) for server in servers]
        body = chat(*turns, model="qwen", **{"max_tokens": 65536} | fields)
        response = await self.network.call(name, "/v1/chat/completions", body, **headers or {})
        response.sent = [
            each for server, known in zip(servers, before, strict=True) for each in server.chats[known:]
        ]
        response.models = [each["model"] for each in response.sent]
        response.said = (
            response.value and response.status == 200 and response.value["choices"][0]["message"]["content"]
        )
        return response


@pytest.fixture
async def tiers(network):
    tiers = Tiers(network)
    await network.start()
    return tiers


def words(tokens):
    return "abc " * tokens


@pytest.mark.parametrize(
    ("tokens", "tier"), [(10, "s"), (8800, "s"), (9600, "m"), (30_000, "l"), (99_000, "l")]
)
async def test_a_prompt_goes_to_the_lowest_tier_that_it_fills_under_95_percent(tiers, tokens, tier):
    assert (await tiers.send(task=words(tokens))).models == [tier]


async def test_it_is_the_digests_that_are_counted(tiers):
    assert len(BIG) > 4 * 10_000
    assert (await tiers.send(*tool_turn(BIG))).models == ["s"]


async def test_the_servers_own_count_overrules_the_estimate(tiers):
    choices = [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]
    tiers.network.model.will(responding(200, {"choices": choices, "usage": {"prompt_tokens": 9600}}))
    assert (await tiers.send()).models == ["s"]
    assert (await tiers.send(assistant("ok"), user("More."))).models == ["m"]


@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_is_retried_on_the_next_tier_and_the_conversation_stays(tiers, stream):
    network = tiers.network
    network.model.will(responding(400, OVERFLOW))
    first = await tiers.send(stream=stream)
    assert (first.status, first.models) == (200, ["s", "m"])
    assert first.sent[1] == first.sent[0] | {"model": "m"}
    assert [(row["upstream"], row["status"], row["rounds"]) for row in await network.calls()] == [
        ("long", 200, 1),
        ("local", 400, 1),
    ]
    await network.proxy.stop()
    await network.start()
    assert (await tiers.send(assistant("ok"), user("More."))).models == ["m"]
    assert (await tiers.send(task="Another matter.")).models == ["s"]


async def test_only_an_overflow_is_retried_and_only_once(tiers):
    tiers.network.model.will(responding(400, {"error": "bad grammar"}), responding(400, OVERFLOW))
    tiers.network.frontier.will(responding(400, OVERFLOW))
    other, twice = await tiers.send(), await tiers.send()
    assert (other.models, other.value) == (["s"], {"error": "bad grammar"})
    assert (twice.models, twice.status, twice.value) == (["s", "m"], 400, OVERFLOW)


@pytest.mark.parametrize(
    "said",
    [
        "However, you requested 65548 tokens (12 in the messages, 65536 in the completion).",
        "'max_tokens' or 'max_completion_tokens' is too large: 65536.",
        "However, you requested 65536 output tokens and your prompt contains at least 1 input tokens.",
    ],
)
async def test_a_refusal_of_max_tokens_promotes_nothing(tiers, said):
    tiers.network.model.will(
        responding(400, {"message": f"This model's maximum context length is 10000. {said}"})
    )
    response = await tiers.send()
    assert (response.status, response.models) == (200, ["s", "s"])
    assert ["max_tokens" in body for body in response.sent] == [True, False]


async def test_a_promotion_needs_its_own_route_and_obeys_its_limits(tiers):
    tiers.network.model.will(responding(400, OVERFLOW))
    refused = await tiers.send(name="otto", task=words(15_000))
    assert (refused.models, refused.value) == (["s"], OVERFLOW)
    assert "no larger tier" in (await tiers.send(name="otto", task=";;long")).said
    tiers.network.route("emily", "long")["limits"] = {"calls_per_minute": 1}
    await tiers.network.reload()
    assert [(await tiers.send(task=words(size))).status for size in (15_000, 15_000, 10)] == [200, 429, 200]


async def test_commands_report_promote_and_switch_reasoning(tiers):
    history = [assistant((await tiers.send()).said)]

    async def say(text, **fields):
        history.append(user(text))
        response = await tiers.send(*history, **fields)
        assert (await tiers.send(*history, **fields)).said == response.said
        history.append(assistant(response.said))
        return response

    standing = (await say(";;tier")).said
    assert "qwen, tier 1 of 3. At 95% it moves to m." in standing
    assert "Its window is 10,000 tokens. The last prompt had" in standing
    assert "on think" in (await say(";;reason")).said
    [sent] = (await say("Why?", temperature=0, chat_template_kwargs={"x": 1})).sent
    assert (sent["temperature"], sent["chat_template_kwargs"]) == (0.6, {"x": 1, "enable_thinking": True})
    await say(";;reason off")
    await say(";;eval fine")
    [sent] = (await say("And?")).sent
    assert (sent["model"], "temperature" in sent) == ("s", False)
    assert not (await say(";;long")).sent
    assert "no `reasoning` variant" in (await say(";;reason")).said
    [sent] = (await say("Go on.")).sent
    assert sent["model"] == "m"
    assert ";;" not in json.dumps(sent)
    assert "tier 3 of 3" in (await say(";;long")).said
    assert await tiers.network.proxy.metric("toolweir_promotions_total", reason="command") == 2


async def test_a_session_keeps_its_tier_through_a_compaction(tiers):
    assert (await tiers.send(task=words(12_000), headers={SESSION: "a"})).models == ["m"]
    assert (await tiers.send(task="A summary.", headers={SESSION: "a"})).models == ["m"]
    assert (await tiers.send(task="A summary.", headers={SESSION: "b"})).models == ["s"]


async def test_counting_tokens_moves_no_conversation(tiers):
    network, path = tiers.network, "/v1/chat/completions/input_tokens"
    network.frontier.routes[path] = responding(200, {"input_tokens": 7})
    counted = await network.call("emily", path, chat(task=words(12_000), model="qwen"), **{SESSION: "a"})
    assert counted.value == {"input_tokens": 7}
    assert (await tiers.send(headers={SESSION: "a"})).models == ["s"]
