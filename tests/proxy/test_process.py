import asyncio
import os
import signal

import aiohttp
import pytest
from yarl import URL

from tests.support.chat import BIG, chat, results_in, tool_turn
from tests.support.model import DONE, chunk, streaming
from tests.support.proxy import until


async def refuses_connections(proxy):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    except ConnectionError:
        return True
    writer.close()
    return False


async def test_sigterm_lets_an_open_stream_finish(spawn, model):
    proxy, release = await spawn(), asyncio.Event()
    model.will(streaming(chunk({"content": "a"}), lambda _request: release.wait(), chunk({}, "stop"), DONE))
    async with proxy.post(chat(stream=True)) as response:
        await response.content.readany()
        await proxy.fetch("/healthz")  # leaves a second connection open
        proxy.process.terminate()
        await until(lambda: refuses_connections(proxy))
        assert (await proxy.fetch("/readyz")).status == 503
        assert (await proxy.send(chat())).status == 503
        release.set()
        assert await response.read() == chunk({}, "stop") + DONE
    assert await proxy.wait() == 0


@pytest.mark.parametrize("flags", [(), ("--drain-timeout", "0.1")], ids=["second signal", "timeout"])
async def test_a_drain_can_be_cut_short_and_the_stream_shows_it(spawn, model, flags):
    proxy = await spawn(*flags)
    model.will(streaming(chunk({"content": "a"}), lambda _request: asyncio.Event().wait()))
    async with proxy.post(chat(stream=True)) as response:
        await response.content.readany()
        proxy.process.send_signal(signal.SIGINT)
        if not flags:
            await until(lambda: "signal again" in proxy.log)
            proxy.process.send_signal(signal.SIGINT)
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert await proxy.wait() == 0
    assert "Traceback" not in proxy.log


async def test_no_credential_reaches_the_log_the_metrics_or_the_disk(spawn, model, tmp_path):
    proxy = await spawn("--log-level", "debug", upstream=f"{model.url}?key=hunter2")
    await proxy.send(
        chat(*tool_turn(BIG)), headers={"Authorization": "Bearer hunter2"}, params={"token": "hunter2"}
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.url).port)
    writer.write(b"GET / HTTP/1.1\r\nAuthorization: Bearer hunter2\x01\r\n\r\n")
    assert b"400" in await reader.readline()
    writer.close()
    metrics = (await proxy.fetch("/metrics")).data
    proxy.process.terminate()
    await proxy.wait()

    assert model.seen[0].headers["Authorization"] == "Bearer hunter2"
    assert "POST /v1/chat/completions 200" in proxy.log
    files = [path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in (proxy.log.encode(), metrics, *files))


async def test_options_come_from_variables_too(spawn, model):
    proxy = await spawn(env=os.environ | {"TOOLWEIR_MODE": "advisory", "TOOLWEIR_MAX_BODY": "100KiB"})
    await proxy.send(chat(*tool_turn(BIG)))
    assert results_in(model.chats[0]) == [BIG]
    assert (await proxy.send(b" " * 102_401)).status == 413


async def test_a_data_folder_that_cannot_be_made_does_not_stop_the_proxy(spawn, model, tmp_path):
    (tmp_path / "file").touch()
    proxy = await spawn(data=tmp_path / "file/data")
    assert (await proxy.send(chat(*tool_turn(BIG)))).status == 200
    assert results_in(model.chats[0]) == [BIG]
    assert "can't be written" in proxy.log
