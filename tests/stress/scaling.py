"""Whether cost follows size, along each way in which a call can grow."""

import functools
import itertools
import json

from aiohttp import web

from tests.stress import outputs
from tests.support.chat import TERMINAL, assistant, chat, tool_turn, user
from tests.support.model import DONE, chunk, fragment

# Linear work gives 10, and quadratic work 100. The rest is room for caches and the allocator.
MOST = 20
TRIES = 3


def _result(make, size, seed):
    return chat(*tool_turn(make(size, seed))), b""


def _messages(count, seed):
    return chat(*(m for n in range(count // 2) for m in (assistant(f"{seed} {n}"), user("Go on.")))), b""


def _results(count, seed):
    return chat(*(message for n in range(count) for message in tool_turn(f"{seed} {n}"))), b""


def _tools(count, seed):
    named = (TERMINAL["function"] | {"name": f"tool_{seed}_{n}"} for n in range(count))
    return chat(tools=[TERMINAL | {"function": function} for function in named]), b""


def _events(count, _seed):
    return chat(), chunk({"content": "word "}) * count


def _fragments(count, _seed):
    return chat(), fragment(0, "call_1", name="terminal") + fragment(0, arguments="word " * 10) * count


def _event(size, _seed):
    return chat(), chunk({"content": "x" * size})


GROWTHS = {
    **{
        f"bytes of {shape}": (500_000, functools.partial(_result, make))
        for shape, make in outputs.SHAPES.items()
    },
    "messages": (2000, _messages),
    "small results": (500, _results),
    "tools": (1000, _tools),
    "events in a reply": (3000, _events),
    "pieces of a tool call": (3000, _fragments),
    "bytes of one event": (2_000_000, _event),
}


async def tenfold(rig):
    """The proxy's processor time for ten times the input, each the least of three tries."""
    events, seeds = b"", itertools.count()

    async def answer(_request, _body):
        return web.Response(body=events + chunk({}, "stop") + DONE, content_type="text/event-stream")

    async def cost(make, size):
        nonlocal events
        fields, events = make(size, next(seeds))
        body, before = json.dumps(fields | {"stream": True}).encode(), proxy.cpu_seconds()
        assert (await proxy.send(body)).data.endswith(DONE)
        await proxy.fetch("/admin/calls?limit=1")  # which waits for the call's rows to be written
        return proxy.cpu_seconds() - before

    rig.answer_with(answer)
    proxy = await rig.serve()
    for name, (size, make) in GROWTHS.items():
        small, large = [min([await cost(make, n) for _ in range(TRIES)]) for n in (size, 10 * size)]
        rig.under(
            f"{size:,} {name}: {small * 1000:.0f} ms, then {large * 1000:.0f}", large / small, MOST, "times"
        )
