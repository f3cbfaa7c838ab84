"""The real command, and programs that know only the variables that it prints."""

import asyncio
import json
import os
import signal
import socket
import stat
import sys

import pytest
import yaml

from tests.support.chat import BIG, ERROR_LINE, calls, chat, id_of, read_call, results_in, tool_turn
from tests.support.cli import assert_one_clear_line, toolweir
from tests.support.collector import Collector
from tests.support.model import DONE, chunk, streaming
from tests.support.policy import FRONTIER_KEY, bearer, caller, key_of
from tests.support.proxy import until
from tests.support.tls import TlsModel

pytestmark = pytest.mark.capture

PROGRAM = """
import sys, urllib.error, urllib.request
headers = {"Content-Type": "application/json", "Authorization": "Bearer the-programs-own-key"}
try:
    reply = urllib.request.urlopen(urllib.request.Request(sys.argv[1], sys.stdin.buffer.read(), headers))
except urllib.error.HTTPError as error:
    reply = error
except urllib.error.URLError as error:
    sys.exit(print(0, error))
print(reply.status, reply.read().decode())
"""


class Captured:
    async def start(self, spawn, folder, broker, **variables):
        policy = {
            "version": 1,
            "upstreams": {"broker": {"kind": "model", "url": broker.url, "api_key": FRONTIER_KEY}},
            "callers": caller("emily", {"broker": ["infer"]}) | caller("operator", {}, admin=True),
        }
        (folder / "policy.yaml").write_text(yaml.safe_dump(policy))
        flags = ["--policy", folder / "policy.yaml", "--capture-port", 0, "--log-level", "debug"]
        self.proxy = await spawn(*flags, env=os.environ | variables, stdout=asyncio.subprocess.PIPE)
        self.exports = (await self.proxy.process.stdout.readuntil(b"NODE_USE_ENV_PROXY=1\n")).decode()
        return self

    async def urllib(self, name, url, body):
        program = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", f'{self.exports}exec "$@"', "sh", sys.executable, "-c", PROGRAM, url),
            env={"CALLER_KEY": key_of(name)},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        status, _, text = (await program.communicate(json.dumps(body).encode()))[0].decode().partition(" ")
        return int(status), text


@pytest.fixture
async def broker(tmp_path):
    async with TlsModel(tmp_path / "broker").running() as running:
        yield running


async def test_urllib_over_tls_is_digested_traced_and_denied(spawn, broker, tmp_path):
    collector, url = Collector(), f"{broker.url}/chat/completions"
    async with collector.running() as variables:
        captured = await Captured().start(
            spawn, tmp_path, broker, SSL_CERT_FILE=str(broker.authority), **variables
        )
        broker.will(calls(read_call()), "The link step failed.")
        status, text = await captured.urllib("emily", url, chat(*tool_turn(BIG)))
        assert (status, json.loads(text)["choices"][0]["message"]["content"]) == (
            200,
            "The link step failed.",
        )
        [digest] = results_in(broker.chats[0])
        assert id_of(BIG) in digest
        assert ERROR_LINE in digest
        assert len(digest) <= 6000
        for seen in broker.seen:
            assert seen.headers["Authorization"] == f"Bearer {FRONTIER_KEY}"
            assert seen.headers["Host"] == broker.root.removeprefix("https://")
            assert "Proxy-Authorization" not in seen.headers
            assert key_of("emily") not in str(seen)

        for name, target, code in [
            ("operator", url, "no_route"),
            ("emily", f"{broker.root}/api/pull", "path"),
        ]:
            status, text = await captured.urllib(name, target, chat())
            assert (status, json.loads(text)["error"]["code"]) == (403, code)
        assert "407" in (await captured.urllib("stranger", url, chat()))[1]
        assert len(broker.seen) == 2
        await collector.wait_for_calls(3)

    proxy = captured.proxy
    listed = json.loads((await proxy.fetch("/admin/calls", headers=bearer("operator"))).data)["items"]
    assert {(each["caller"], each["upstream"], each["status"]) for each in listed} == {
        ("emily", "broker", 200),
        ("emily", "broker", 403),
        ("operator", "broker", 403),
    }
    assert broker.seen[0].headers["traceparent"].split("-")[1] == collector.named("chat local-27b")[0].trace
    assert await proxy.metric("toolweir_policy_denials_total") == 3
    for secret in (key_of("emily"), key_of("stranger"), FRONTIER_KEY, "PRIVATE KEY", "Traceback"):
        assert secret not in proxy.log + captured.exports + collector.raw.decode("latin-1")

    folder = tmp_path / "data" / "capture"
    [key] = [path for path in folder.iterdir() if b"PRIVATE KEY" in path.read_bytes()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, key)] == [0o700, 0o600]


async def test_a_stop_lets_a_captured_stream_end_and_the_authority_outlasts_it(spawn, broker, tmp_path):
    captured = await Captured().start(spawn, tmp_path, broker, SSL_CERT_FILE=str(broker.authority))
    certificate = (tmp_path / "data/capture/ca.pem").read_bytes()

    async def stop(_request):
        captured.proxy.process.send_signal(signal.SIGTERM)
        await until(lambda: "waiting for 1 open call" in captured.proxy.log)

    broker.will(streaming(chunk({"content": "a"}), stop, chunk({"content": "b" * 10**6}, "stop"), DONE))
    status, text = await captured.urllib("emily", f"{broker.url}/chat/completions", chat(stream=True))
    assert (status, text.split()[-1]) == (200, "[DONE]")
    assert await captured.proxy.wait() == 0
    assert "Traceback" not in captured.proxy.log

    captured = await Captured().start(spawn, tmp_path, broker)  # this one does not trust the broker
    assert (tmp_path / "data/capture/ca.pem").read_bytes() == certificate
    status, text = await captured.urllib("emily", f"{broker.url}/chat/completions", chat())
    assert (status, len(broker.seen)) == (502, 1)
    assert "CERTIFICATE_VERIFY_FAILED" in text


def test_what_stops_a_start_takes_one_line(model, tmp_path):
    flags = ["serve", "--upstream", model.url, "--data", tmp_path, "--port", 0, "--capture-port"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_clear_line(toolweir(*flags, taken.getsockname()[1]), "choose another --capture-port")
    (tmp_path / "capture/mitmproxy-ca.pem").write_text("half a key")
    assert_one_clear_line(toolweir(*flags, 0), "is damaged")
