"""What is masked on the way to a remote upstream."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.policy.authorise import Grant
from interceptors.policy.model import Policy, Route
from interceptors.policy.upstreams import Kind, Upstream
from proxy.core.policy_masking import masked_body, may_need_masks
from tests.support.chat import (
    BIG,
    assert_each_extends_the_last,
    call,
    calls,
    chat,
    envelope,
    id_of,
    tool_turn,
    user,
)
from tests.support.household import CHAT
from tests.support.policy import AGENT_KEY, key_of

TOKEN = "ghp_" + "aB3d" * 9
TASK = f"Push with {TOKEN}. Otto's key is {key_of('otto')}, and the tutor's is X{AGENT_KEY}."


async def escalate(network, *, remote=True):
    network.document["upstreams"]["tutor"]["remote"] = remote
    await network.start()
    assert (await network.call("emily", f"/to/tutor{CHAT}", {"messages": [user(TASK)]})).status == 200
    return network.agent.chats[-1]["messages"][-1]["content"]


async def test_a_remote_agent_gets_no_key_and_nothing_that_looks_like_one(network):
    assert (
        await escalate(network) == "Push with [masked]. Otto's key is [masked], and the tutor's is X[masked]."
    )
    assert (await network.calls())[0]["masks"] == 3
    assert await network.proxy.metric("toolweir_masks_total", caller="emily", upstream="tutor") == 3


async def test_a_route_can_let_other_secrets_go_but_not_the_policys(network):
    network.route("emily", "tutor")["mask_secrets"] = False
    assert (
        await escalate(network) == f"Push with {TOKEN}. Otto's key is [masked], and the tutor's is X[masked]."
    )


def as_an_agent_gets(text, **fields):
    grant = Grant(Upstream.parse("far", "https://far.invalid", Kind.AGENT), Route())
    return json.loads(masked_body(Policy({}), grant, json.dumps({"text": text, **fields}).encode())[0])


@pytest.mark.parametrize("written", [str, json.dumps], ids=["as text", "in a result's JSON"])
@pytest.mark.parametrize("token", [TOKEN, "AKIAIOSFODNN7EXAMPLE"])
@pytest.mark.parametrize("before", ["", "ok\n", "a\t", "\x1b[01;31m", "\x1b[K", "令牌是", "q%3D", "_"])
def test_a_token_is_masked_wherever_it_begins(before, token, written):
    assert as_an_agent_gets(written(f"{before}{token}。"))["text"] == written(f"{before}[masked]。")


@pytest.mark.parametrize("written", [str, json.dumps], ids=["as text", "in a result's JSON"])
@pytest.mark.parametrize(
    "text",
    [
        "**Password:** {}",
        "password     = {}",
        "Authorization: Basic {}",
        "id|user.password|age\n1|{0}|7\n[9 rows omitted]\n11|{0}|8\n\n1|another table|2",
        "| name | api_key |\n|---|-------|\n| Ann |{}|",
        "name,password,age\r\nAnn,{},7\r\n",
        "token\tname\n{}\tAnnabel",
    ],
)
def test_a_value_is_masked_for_its_name(text, written):
    assert as_an_agent_gets(written(text.format("hunterTwo")))["text"] == written(text.format("[masked]"))


def test_a_pgp_key_is_masked():
    key = "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nlQOYBF0\n-----END PGP PRIVATE KEY BLOCK-----"
    assert as_an_agent_gets(f"{key} is mine")["text"] == "[masked] is mine"


@pytest.mark.parametrize(
    "text",
    [
        "Give me a basic overview. Basic authentication. The bearer certificate.",
        "See task-0123456789abcdef0123 and users_pk_constraint_on_table.",
        "def put(self, key, value):\n    return store(first, second, third)",
        "put(\n    key,\n    longer_value,\n)",
    ],
)
def test_ordinary_text_and_the_models_name_stay(text):
    model = "xai-grok-4-fast-reasoning"
    assert as_an_agent_gets(text, model=model) == {"text": text, "model": model}


async def test_nothing_is_masked_on_this_machine(network):
    assert await escalate(network, remote=False) == TASK


async def test_a_remote_model_gets_no_key_in_any_round_and_its_prefix_holds(network):
    network.document["upstreams"]["local"]["remote"] = True
    await network.start()
    output = f"{BIG}{AGENT_KEY}\n{BIG}"
    network.model.will(
        calls(call("artifact_read", id=id_of(output), start_line=1001, end_line=1001)), "Read."
    )
    history = [*tool_turn(envelope(f"A=1\n{key_of('emily')}")), *tool_turn(output)]
    for _ in range(2):
        body = gzip.compress(json.dumps(chat(*history, task=TASK)).encode())
        reply = await network.call("emily", CHAT, body, **{"Content-Encoding": "gzip"})
        history += [reply.value["choices"][0]["message"], user("Go on.")]
    sent = json.dumps(network.model.chats)
    assert not any(key in sent for key in (AGENT_KEY, key_of("emily"), key_of("otto")))
    assert (TOKEN in sent, "1001|[masked]" in sent) == (True, True)
    assert_each_extends_the_last(network.model.chats)


async def test_of_a_stdio_servers_variables_only_those_named_like_a_secret_are_keys(network):
    env = {"NODE_ENV": "production", "SEARCH_TOKEN": "f00dfeed1234"}
    network.document["upstreams"] |= {"search": {"kind": "mcp", "command": ["true"], "env": env}}
    network.document["upstreams"]["local"]["remote"] = True
    await network.start()
    await network.call("emily", CHAT, chat(task="In production, use f00dfeed1234."))
    assert network.model.chats[-1]["messages"][1]["content"] == "In production, use [masked]."


@pytest.mark.parametrize("kind", [Kind.MODEL, Kind.AGENT])
@given(
    key=st.text([*map(chr, range(33, 127))], min_size=8, max_size=30).map("K9".__add__),
    around=st.lists(st.sampled_from(['"', "\\", "\n", "token: ", "é", "\ud800", " ", "/"]), max_size=8).map(
        "".join
    ),
)
def test_a_masked_body_is_the_same_json_without_the_key(kind, key, around):
    policy = Policy({}, keys=frozenset([key]))
    grant = Grant(Upstream.parse("far", "https://far.invalid", kind), Route())
    text = around + key + around
    body = json.dumps({"text": text, "inner": json.dumps(text), "n": 10**30}).replace("/", "\\/").encode()
    assert may_need_masks(policy, grant, body)
    masked, count = masked_body(policy, grant, body)
    found = json.loads(masked)
    assert ("K9" in found["text"] + found["inner"], found["n"], count >= 2) == (False, 10**30, True)
