"""A failed call keeps the message that its client got."""

import json
import logging

import pytest
from aiohttp import web

from tests.support.chat import BIG, chat, id_of, tool_turn
from tests.support.forked import toolweir
from tests.support.household import OUT_OF_MEMORY
from tests.support.model import DONE, chunk, event, responding, streaming
from tests.support.proxy import free_port

TOKEN = "ghp_" + "aB3d" * 9


async def last_call(proxy):
    return json.loads((await proxy.fetch("/admin/calls")).data)["items"][0]


def page(text, content_type):
    async def reply(_request):
        return web.Response(status=502, text=text, content_type=content_type)

    return reply


@pytest.mark.parametrize(
    "reply",
    [
        responding(500, {"error": {"message": OUT_OF_MEMORY}}),
        responding(500, {"error": OUT_OF_MEMORY}),
        responding(422, {"detail": OUT_OF_MEMORY}),
        streaming(chunk({"content": "Private words"}), event({"error": {"message": OUT_OF_MEMORY}})),
        page(f"{OUT_OF_MEMORY}\n", "text/plain"),
        page(
            f"<html><style>h1 {{margin: 0}}</style><body><h1>{OUT_OF_MEMORY}</h1></body></html>", "text/html"
        ),
    ],
    ids=["OpenAI", "Ollama", "FastAPI", "in a stream", "text", "a page"],
)
async def test_the_upstreams_message_is_recorded_and_logged(proxy, model, caplog, reply):
    caplog.set_level(logging.INFO)
    model.will(reply)
    await proxy.send(chat(stream=True))
    call = await last_call(proxy)
    assert (call["category"], call["error"]) == ("failed", OUT_OF_MEMORY)
    assert OUT_OF_MEMORY in caplog.text


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (
            responding(
                422, {"detail": [{"loc": ["body", "model"], "msg": "Field required", "input": "Private"}]}
            ),
            "body.model: Field required",
        ),
        (
            responding(502, {"error": "GET https://a.example/v1?sig=0123 failed, password=hunter2hunter2"}),
            "GET https://a.example/v1?[masked] failed, password=[masked]",
        ),
        (
            streaming(chunk({"content": "Private"}), b'error: {"code":500,"message":"No memory"}\n\n', DONE),
            "The upstream failed: No memory",
        ),
        (streaming(chunk({"content": "Private"}), chunk({}, "error"), DONE), ""),
    ],
    ids=["a refusal that repeats the prompt", "secrets", "an error field", "a finish reason"],
)
async def test_a_failure_is_recorded_without_what_is_private(proxy, model, reply, error):
    model.will(reply)
    await proxy.send(chat(stream=True))
    call = await last_call(proxy)
    assert (call["category"], call["error"]) == ("failed", error)


async def test_a_long_traceback_keeps_its_cause(proxy, model):
    frames = '  File "engine.py", line 12, in step\n' * 400
    model.will(responding(500, {"error": f"Traceback:\n{frames}{OUT_OF_MEMORY}"}))
    await proxy.send(chat())
    error = (await last_call(proxy))["error"]
    assert (error.startswith("Traceback"), error.endswith(OUT_OF_MEMORY)) == (True, True)


async def test_our_own_message_is_recorded(start):
    proxy = await start(f"http://127.0.0.1:{free_port()}/v1")
    told = json.loads((await proxy.send(chat())).data)["error"]["message"]
    assert (await last_call(proxy))["error"] == told


async def test_a_stream_that_breaks_off_leaves_none_of_its_output_in_the_record(proxy, model):
    model.will(streaming(chunk({"content": "Private words"})))
    await proxy.send(chat(stream=True))
    assert "Private" not in json.dumps(await last_call(proxy))


async def test_keys_and_terminal_codes_in_a_message_are_not_kept(proxy, model, caplog):
    caplog.set_level(logging.INFO)
    own = "my-own-key-0123456789"
    model.will(responding(401, {"error": {"message": f"Wrong key {own}, \x1b[2Jor\n{TOKEN}."}}))
    await proxy.send(chat(), headers={"Authorization": f"Bearer {own}"})
    error = (await last_call(proxy))["error"]
    assert error.startswith("Wrong key")
    assert not any(secret in error + caplog.text for secret in (own, TOKEN))
    assert "\x1b[2J" not in caplog.text


async def test_forgetting_an_artifact_strikes_what_an_error_quoted_of_it(proxy, model):
    secret = "hunter2-Xk93jd02Lq"
    output = f"{BIG}password {secret}\n"
    model.will(responding(400, {"error": {"message": f"Could not parse: {secret}"}}))
    await proxy.send(chat(*tool_turn(output)))
    assert secret in (await last_call(proxy))["error"]
    done = toolweir("artifacts", "forget", id_of(output), "--data", proxy.data)
    assert done.returncode == 0, done.err
    assert secret not in (await last_call(proxy))["error"]
