import ollama
import pytest
from aiohttp import web

from tests.support.model import responding
from tests.support.policy import bearer

TAGS = {"models": [{"name": "qwen3:latest", "size": 5, "details": {"family": "qwen3"}}, {"name": "other:8b"}]}
SHOWN = {
    "capabilities": ["tools"],
    "parameters": "num_ctx                        8192\ntemperature                    0.6",
    "model_info": {"qwen3.context_length": 8192, "qwen3.rope.scaling.original_context_length": 4096},
}


@pytest.fixture
async def client(network):
    """Emily's aliases climb on Ollama, and one more is on another server."""

    async def show(request):
        asked = await request.json()
        return web.json_response(SHOWN if asked == {"model": "qwen3"} else {}, status=200)

    network.model.routes |= {
        "/api/version": responding(200, {"version": "0.30.0"}),
        "/api/tags": responding(200, TAGS),
        "/api/show": show,
    }
    network.frontier.routes["/api/tags"] = responding(200, TAGS)
    network.document["upstreams"]["frontier"]["lane"] = "runtime"
    network.document["callers"]["emily"]["routes"] |= {
        "local": {"capabilities": ["infer"], "models": ["short", "long"]},
        "frontier": {"capabilities": ["infer"]},
    }
    network.document["models"] = {
        "short": {"upstream": "local", "model": "qwen3", "context": 8192, "promote_to": "long"},
        "long": {"upstream": "local", "model": "qwen3", "context": 65536},
        "forbidden": {"upstream": "local", "model": "other:8b"},
        "elsewhere": {"upstream": "frontier"},
    }
    await network.start()
    headers = bearer("emily")
    return ollama.AsyncClient(network.proxy.url, headers=headers, trust_env=False)


async def test_the_list_has_the_aliases_on_ollama_that_the_caller_may_use(client):
    listed = (await client.list()).models
    assert [(each.model, each.size, each.details.family) for each in listed] == [
        ("short", 5, "qwen3"),
        ("long", 5, "qwen3"),
    ]


async def test_an_alias_is_shown_with_its_top_tiers_window_and_no_other(client):
    shown = await client.show("short")
    assert shown.capabilities == ["tools"]
    assert shown.modelinfo == {"qwen3.context_length": 65536}
    assert shown.parameters.split() == ["num_ctx", "65536", "temperature", "0.6"]


@pytest.mark.parametrize("name", ["forbidden", "elsewhere", "qwen3"])
async def test_no_other_name_is_shown(client, name):
    with pytest.raises(ollama.ResponseError, match="404"):
        await client.show(name)


async def test_a_server_that_only_imitates_the_list_does_not_pass_for_ollama(client, network):
    del network.model.routes["/api/version"]
    with pytest.raises(ollama.ResponseError, match="404"):
        await client.list()
