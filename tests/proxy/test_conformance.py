"""The same behaviour in every model dialect, streamed and not, through the official SDKs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors import dialects
from interceptors.dialects.base import ReplyOptions
from tests.support.apis import APIS, TOOLS, Chat, Messages, Responses, Step
from tests.support.chat import BIG, ERROR_LINE, id_in, id_of
from tests.support.model import Model, responding, streaming
from tests.support.policy import key_of

RUN = ("terminal", {"command": "make"})
READ = ("artifact_read", {"id": id_of(BIG), "start_line": 7, "end_line": 7})
LINE_SEVEN = f"7|{BIG.splitlines()[6]}"
MARKER = {"cache_control": {"type": "ephemeral"}}


class Talk:
    def __init__(self, network, api, stream):
        self.network, self.api, self.stream = network, api, stream
        self.history, self.options = [api.user("Fix the build.")], {}

    async def ask(self, name="emily"):
        body = self.api.body(self.history, **self.options)
        said = await self.api.ask(self.network.proxy.url, key_of(name), body, self.stream)
        self.history += said.entries
        return said

    async def say(self, text):
        self.history.append(self.api.user(text))
        return await self.ask()

    async def run_a_noisy_command(self):
        self.api.will(Step(calls=[RUN]))
        self.history += self.api.results(await self.ask(), BIG)

    async def restart(self):
        await self.network.proxy.stop()
        await self.network.start()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=APIS)
async def talk(request, network, stream):
    return Talk(await network.start(), request.param(network.model), stream)


async def test_digest_hidden_rounds_mixed_calls_and_a_stable_prefix_across_a_restart(talk):
    api = talk.api
    await talk.run_a_noisy_command()
    api.will(Step("Let me look.", [READ]), Step("It is the linker."))
    said = await talk.ask()
    assert ("".join(said.text.split()), said.calls) == ("Letmelook.Itisthelinker.", [])
    assert (said.input_tokens, said.output_tokens) == (300, 10)
    digest, page = api.results_in(api.sent[-1])
    assert (len(digest) <= 6000, ERROR_LINE in digest, LINE_SEVEN in page) == (True, True, True)

    await talk.restart()
    api.will(Step(calls=[READ]), Step("Both.", [RUN, READ, ("terminal", {"command": "ls"})]))
    said = await talk.say("Check again.")
    assert [name for _, name in said.calls] == ["terminal", "terminal"]
    talk.history += api.results(said, "fine")
    await talk.restart()
    assert (await talk.ask()).text == "ok"
    assert api.results_in(api.sent[-1]) == [digest, page, page, "fine", page, "fine"]
    assert api.tool_names(api.sent[0]) == ["terminal", "artifact_read", "artifact_search"]
    api.assert_each_extends_the_last()
    assert "artifact_read" not in json.dumps(talk.history)

    await talk.network.proxy.wait_for_metric("toolweir_requests_total", 1, dialect=api.name)
    rows = (await talk.network.calls())[::-1]
    assert [(row["rounds"], row["input_tokens"], row["output_tokens"]) for row in rows] == [
        (1, 100, 5),
        (2, 500, 10),
        (2, 900, 10),
        (1, 600, 5),
    ]
    assert len({row["conversation"] for row in rows}) == 1


async def test_a_reply_that_needs_no_change_passes_byte_for_byte(talk):
    talk.api.will(Step("Running it.", [RUN]))
    body = talk.api.body(talk.history) | {"stream": talk.stream}
    assert (await talk.network.call("emily", talk.api.path, body)).data == talk.api.replied[0]


@pytest.mark.parametrize("stream", [True])
@pytest.mark.parametrize("earlier", [[], [Step(calls=[READ])]])
async def test_a_cut_stream_raises_in_the_sdk(talk, earlier):
    talk.api.will(*earlier, Step("Half a th", cut=True))
    with pytest.raises(talk.api.error, match="before the reply ended"):
        await talk.ask()


async def test_a_failed_hidden_round_raises_in_the_sdk(talk):
    talk.api.will(Step(calls=[READ]), responding(500, {"error": {"message": "out of memory"}}))
    with pytest.raises(talk.api.error, match="out of memory"):
        await talk.ask()


async def test_a_denial_raises_in_the_sdk_without_contact(talk):
    with pytest.raises(talk.api.error, match="from operator to") as denial:
        await talk.ask("operator")
    assert denial.value.status_code == 403
    assert not talk.network.model.seen


async def test_commands_and_tiers(talk):
    talk.network.document["models"] = {
        "m": {"upstream": "local", "context": 5000, "promote_to": "long"},
        "long": {"upstream": "local", "context": 90_000},
    }
    await talk.network.reload()
    await talk.run_a_noisy_command()
    await talk.ask()
    assert "Saved as eval_" in (await talk.say(";;eval slow")).text
    assert "tier 1 of 2" in (await talk.say(";;tier")).text
    talk.api.will(responding(400, {"error": {"message": "prompt is too long"}}))
    await talk.say("Go on.")
    await talk.say("And on.")
    assert [body["model"] for body in talk.api.sent] == ["m", "m", "m", "long", "long"]
    assert ";;" not in json.dumps(talk.api.sent)
    talk.api.assert_each_extends_the_last()
    [record] = (await talk.network.call("operator", "/admin/evals")).value["items"]
    assert (record["artifacts"], record["turns"][2]["results"][0]["tool"]) == ([id_of(BIG)], "terminal")


async def test_lazy_tools(talk):
    talk.network.document["lazy_tools"] = {"enabled": True}
    await talk.network.reload()
    api, talk.options = talk.api, {"tools": TOOLS | {"cronjob": "Plan a job. " + "Mind the clock. " * 40}}
    api.will(
        Step(calls=[("cron", {})]),
        Step(calls=[("load_tools", {"names": ["cronjob"]})]),
        Step(calls=[("cronjob", {})]),
    )
    said = await talk.ask()
    assert [name for _, name in said.calls] == ["cronjob"]
    talk.history += api.results(said, "planned")
    await talk.ask()
    assert "Mind the clock" not in json.dumps(api.sent[0])
    unknown, loaded, _ = api.results_in(api.sent[-1])
    assert ("no tool 'cron'" in unknown, "Mind the clock" in loaded) == (True, True)
    api.assert_each_extends_the_last()


@pytest.mark.parametrize("kind", APIS)
@given(data=st.data())
def test_a_stream_gives_the_same_reply_wherever_it_is_split(kind, data):
    api = kind(Model())
    sent = b"".join(api.reply(api.body([]), Step("Sö, wéll.", [READ, RUN]), 100)[1])

    def read(*pieces):
        options = ReplyOptions(2**20, frozenset(["artifact_read"]), ["terminal"])
        reader = dialects.dialect_for("POST", api.path).reply_reader(options, streamed=True)
        return b"".join(map(reader.feed, pieces)), reader.end_round(), reader.close()

    first, second = sorted(data.draw(st.integers(0, len(sent))) for _ in range(2))
    assert read(sent[:first], sent[first:second], sent[second:]) == read(sent)


async def test_anthropics_markers_images_and_token_counts(network):
    talk = Talk(await network.start(), api := Messages(network.model), stream=True)
    await talk.run_a_noisy_command()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = talk.history[-1]["content"][0]
    result |= MARKER | {"is_error": True, "content": [image, *result["content"]]}
    network.model.routes["/v1/messages/count_tokens"] = responding(200, {"input_tokens": 7})
    counted = await network.call("emily", "/v1/messages/count_tokens", api.body(talk.history))
    measured = network.model.seen[-1].body

    api.will(Step(calls=[READ]), Step("Found it."))
    await talk.ask()
    assert counted.value == {"input_tokens": 7}
    assert measured | {"stream": True} == api.sent[1]
    sent = api.sent[1]["messages"][-1]["content"][0]
    assert sent | {"content": sent["content"][0]} == result | {"content": image}
    assert len(sent["content"][1]["text"]) <= 6000

    del result["cache_control"]
    talk.history[-1]["content"][-1] |= MARKER
    await talk.say("Thanks.")
    assert api.sent[-1]["messages"][-2]["content"][-1] == {"type": "text", "text": "Found it."} | MARKER
    assert await network.proxy.metric("toolweir_digests_total") == 1

    talk.history[0] = api.user("Another task.")
    with pytest.raises(api.error, match="before this thinking block"):
        await talk.ask()


async def test_where_the_server_holds_the_history_results_go_whole(network):
    api = Responses(network.model)
    del network.document["callers"]["otto"]  # Or a response id that nobody has received is refused.
    await network.start()
    output = {"type": "function_call_output", "call_id": "c", "output": BIG}
    body = json.dumps(api.body([output]) | {"previous_response_id": "resp_1"}).encode()
    await network.call("emily", api.path, body)
    assert network.model.seen[0].raw == body


async def test_responses_takes_a_plain_input_and_shell_output(network):
    api = Responses(network.model)
    api.fault_in = lambda _body: None
    await network.start()
    await network.call("emily", api.path, api.body("Hello."))
    assert api.sent[0]["input"] == "Hello."
    made = {"type": "shell_call", "call_id": "c", "action": {"commands": ["make"]}}
    output = {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": BIG, "stderr": "no"}]}
    await network.call("emily", api.path, api.body([api.user("Build."), made, output]))
    [streams] = api.sent[1]["input"][2]["output"]
    assert (len(streams["stdout"]) <= 6000, streams["stderr"]) == (True, "no")


async def test_an_empty_last_round_is_not_sent_back_to_anthropic(network):
    talk = Talk(await network.start(), api := Messages(network.model), stream=False)
    silence = {"type": "message", "role": "assistant", "content": [], "stop_reason": "end_turn"}
    api.will(Step("Done.", [READ]), responding(200, silence | {"usage": {"input_tokens": 9}}))
    await talk.ask()
    await talk.say("Thanks.")
    assert all(message["content"] for message in api.sent[-1]["messages"])
    api.assert_each_extends_the_last()


async def test_a_command_keeps_a_chain_of_response_ids_whole(network):
    api = Responses(network.model)
    del network.document["callers"]["otto"]
    await network.start()
    for earlier in ("resp_1", "resp_1", "resp_2"):
        body = api.body(";;eval wrong") | {"previous_response_id": earlier}
        assert (await network.call("emily", api.path, body)).value["id"] == earlier
    assert len((await network.call("operator", "/admin/evals")).value["items"]) == 2


async def test_our_call_stays_hidden_where_a_server_repeats_an_output_index(network):
    api = Responses(network.model)
    await network.start()
    pieces = api.reply({}, Step("Let me look.", [READ]), 100)[1]
    api.will(streaming(*(piece.replace(b'"output_index": 2', b'"output_index": 1') for piece in pieces)))
    got = await network.call("emily", api.path, api.body([api.user("Hi.")]) | {"stream": True})
    assert (len(api.sent), b"function_call" in got.data, b"Let me look." in got.data) == (2, False, True)


@pytest.mark.parametrize("kind", [Chat, Messages])
async def test_a_lifted_output_cap_is_back_on_the_next_tier(network, kind):
    network.document["models"] = {
        "m": {"upstream": "local", "context": 5000, "promote_to": "long"},
        "long": {"upstream": "local", "context": 90_000},
    }
    api = kind(network.model)
    await network.start()
    refusal = responding(400, {"error": {"message": "exceeds the context limit: 6000 + 100 > 5000"}})
    api.will(refusal, refusal)
    await network.call("emily", api.path, api.body([api.user("Hi.")]) | {"max_tokens": 100})
    assert (api.sent[-1]["model"], api.sent[-1].get("max_tokens")) == ("long", 100)
    assert api.sent[1].get("max_tokens", 100) == 100


async def test_a_last_round_without_role_or_content_is_put_back_as_servers_take_it(network):
    talk = Talk(await network.start(), api := Chat(network.model), stream=False)
    choice = {"index": 0, "message": {"role": None, "content": None}, "finish_reason": "stop"}
    api.will(Step("Done.", [READ]), responding(200, {"choices": [choice], "usage": {"prompt_tokens": 9}}))
    await talk.ask()
    await talk.say("Thanks.")
    assert api.sent[-1]["messages"][-2] == {"role": "assistant", "content": ""}


@pytest.mark.parametrize("kind", [Chat, Messages, Responses])
async def test_a_result_in_many_parts_is_measured_and_shortened_as_one(network, kind):
    talk = Talk(await network.start(), kind(network.model), False)
    lines = BIG.split("\n")
    texts = ["\n".join(lines[at : at + 25]) for at in range(0, 1000, 25)]
    parts = [
        {"type": "input_text" if kind is Responses else "text", "text": text} for text in ["Exit 1", *texts]
    ]
    talk.api.will(Step(calls=[RUN]))
    [result] = talk.api.results(await talk.ask(), "")
    holder = result["content"][0] if kind is Messages else result
    holder["output" if kind is Responses else "content"] = parts
    talk.history.append(result)
    await talk.ask()
    await talk.restart()
    await talk.say("Go on.")
    sent = json.dumps(talk.api.sent[-1][talk.api.history])
    assert ("Exit 1" in sent, f"500|{ERROR_LINE}" in sent, len(sent) < 4000) == (True, True, True)
    assert (await network.call("emily", f"/artifacts/{id_in(sent)}")).data.decode() == BIG.rstrip()
    talk.api.assert_each_extends_the_last()
