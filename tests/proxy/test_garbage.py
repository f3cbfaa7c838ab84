"""Megabytes go through each call. In a reference cycle they would wait for the collector, and pile up."""

import gc

import pytest

from interceptors.digests.document import Document
from proxy.core.call import Call
from tests.support import corpus
from tests.support.chat import BIG, calls, chat, read_call, tool_turn
from tests.support.model import chunk, responding, streaming
from tests.support.proxy import ROOT, both_ways, until


@pytest.fixture
def still_there():
    def count():
        return sum(issubclass(type(each), Call | Document) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    before = count()
    yield lambda: count() - before
    gc.enable()


@both_ways
async def test_a_call_is_freed_as_soon_as_it_ends(proxy, model, still_there, stream):
    for steps in (
        ["ok"],
        [calls(read_call()), "ok"],
        [responding(500, {})],
        [streaming(chunk({"content": "a"}))],
    ):
        model.will(*steps)
        await proxy.send(chat(*tool_turn(BIG), stream=stream))
    await until(lambda: not still_there())


async def test_no_handler_keeps_its_text(proxy, still_there):
    for case in corpus.load(ROOT / "tests/corpus/tools"):
        await proxy.send(chat(*tool_turn(case.result(False), case.tool, **case.arguments)))
    await until(lambda: not still_there())
