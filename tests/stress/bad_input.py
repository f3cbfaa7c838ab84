"""Input that would exhaust a careless reader."""

import contextlib
import json
import resource
import zlib

import zstandard

from tests.stress.agent import read_then_answer
from tests.stress.rig import MIB
from tests.support.chat import chat, tool_turn
from tests.support.model import chunk, open_stream

# The kernel's cap also counts what is only reserved, such as threads' stacks.
CAP_MIB, PEAK_MIB = 768, 300
DEEP = "[" * 100_000 + "]" * 100_000


def _gibibyte(compressor):
    return b"".join([*(compressor.compress(b" " * MIB) for _ in range(1024)), compressor.flush()])


def _cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MIB * MIB, CAP_MIB * MIB))


async def _answer(request, body):
    fields = json.loads(body)
    if not fields["stream"]:
        return await read_then_answer(request, fields)
    response = await open_stream(request)
    is_one_line = fields["messages"][-1]["content"] == "One line."
    await response.write(b"data: " * is_one_line)
    with contextlib.suppress(ConnectionError):
        while True:
            await response.write(b"x" * 65_536 if is_one_line else chunk({"content": "x" * 65_536}))
    return response


async def refusals(rig):
    """Compression bombs, 100,000-deep JSON and an endless SSE line, with the proxy's memory capped."""
    too_large, too_deep = "413 request_too_large", "400 nested_too_deeply"
    plain = json.dumps(chat(task="DEEP", stream=False))
    cases = {
        "1 GiB as gzip": (_gibibyte(zlib.compressobj(wbits=31)), "gzip", too_large),
        "1 GiB as zstd": (_gibibyte(zstandard.ZstdCompressor().compressobj()), "zstd", too_large),
        "deep arrays in a message": (plain.replace('"DEEP"', DEEP).encode(), "identity", too_deep),
        "deep objects": (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "identity", too_deep),
        # The stream's status has gone by then, so the refusal is its last event.
        "an endless SSE line": (
            chat(task="One line.", stream=True),
            "identity",
            "200 upstream_event_too_large",
        ),
        "an endless reply": (chat(stream=True), "identity", "200 upstream_reply_too_large"),
        # This is only text to the API, so there is nothing to refuse.
        "deep JSON as a tool's result": (chat(*tool_turn(DEEP), stream=False), "identity", "200"),
    }
    rig.answer_with(_answer)
    for name, (body, coding, wanted) in cases.items():
        proxy = await rig.serve(preexec_fn=_cap_memory)
        answer, seconds = await proxy.refusal(body, headers={"Content-Encoding": coding})
        rig.equal(name, answer, wanted)
        rig.under("  answered in", seconds * 1000, 3000, "ms")
        rig.under("  peak memory", proxy.peak_memory(), PEAK_MIB, "MiB")
        assert (await proxy.send(chat(stream=False))).status == 200
        await proxy.kill()
