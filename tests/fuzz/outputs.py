"""Targets for tool results: their envelopes, and the handlers that digest them."""

import contextlib
import json
import re
from pathlib import Path
from unittest import mock

from interceptors import digests
from interceptors.digests import cleaning, prose
from interceptors.digests.source import Frame, Source
from interceptors.formats import envelope
from interceptors.formats.envelope import open_envelope
from interceptors.outputs import forms, verdicts
from interceptors.wire import large_json
from interceptors.wire.tool_names import ToolNames
from storage import text as stored_text
from storage.text import to_bytes, to_text
from tests.fuzz.target import Target
from tests.fuzz.wire import meaning
from tests.support import chat, corpus, samples
from tests.support.digest import check_excerpts

TOOLS = ("terminal", "web_extract", "search_files", "session_search")
_CORPUS = Path(__file__).parents[1] / "corpus"


@contextlib.contextmanager
def small_pieces(size):
    """Makes a short text take the paths of a huge one."""
    with contextlib.ExitStack() as stack:
        for module in (envelope, large_json, prose, stored_text):
            stack.enter_context(mock.patch.object(module, "PIECE_SIZE", size))
        yield


def check_envelope(data):
    """Nothing is refused or lost, JSON stays JSON, and reading in pieces changes nothing."""
    result = to_text(data)
    opened = open_envelope(result)
    assert result.startswith(opened.before)
    assert result.endswith(opened.after)
    if opened.skeleton:
        digest = 'one\n"two" é\x1b'
        meaning(to_bytes(opened.payload(digest)))
        assert len(opened.payload(digest)) == len(opened.payload("")) + opened.cost(digest)
    elif not opened.around:
        assert opened.before + opened.text + opened.after == result
    if result.count("[") + result.count("{") < 600:  # how deep a parser goes depends on who calls it
        with small_pieces(16 + len(data) % 200):
            assert open_envelope(result) == opened


def check_handlers(data):
    """No handler fails, the digest fits, and each line is shown as it is or lies in a marked gap."""
    choice, text = data[0] if data else 0, to_text(data[1:])
    tool, exit_code, room = TOOLS[choice % 4], (None, 0, 1)[choice // 4 % 3], 700 + 200 * (choice // 12)
    make = (digests.of_log, digests.of_text, digests.of_diff)[len(data) % 3]

    def cost(text):
        return len(json.dumps(text)) - 2

    source = Source(text, tool, {}, "Why did the survey button fail?", exit_code)
    with mock.patch.object(digests.log, "exception", _raise_it):
        digest = make(source, Frame("art_0123456789abcdef", ToolNames(), room, cost)).text
    assert cost(digest) <= room
    lines = text.removesuffix("\n").split("\n")
    shown = cleaning.for_display("\n".join(lines))[0]
    assert all(map(_is_taken_from, shown, lines))
    if "…[+" not in text:  # the reader below would take it for our mark
        check_excerpts(digest, shown)
    start, end = map(int, re.findall(r"start_line=(\d+), end_line=(\d+)", digest)[-1])
    assert 1 <= start <= end <= len(lines)


def check_forms(data):
    """Whatever a result is taken for, nothing fails, and what is shown is shorter and within the budget."""
    text, budget = to_text(data[1:]), 1000 + 10 * (data[0] if data else 0)
    with contextlib.ExitStack() as stack:
        for module in (digests, forms, verdicts):
            stack.enter_context(mock.patch.object(module.log, "exception", _raise_it))
        verdict = corpus.verdict_on(
            text, arguments={"command": text[:300]}, threshold=0, budget=budget, data_budget=budget
        )
    if verdict.shown:
        opened = open_envelope(text)
        assert len(verdict.shown) < len(text)
        assert len(verdict.shown) <= budget + opened.cost(
            opened.before + opened.after + "".join(opened.around)
        )


def _raise_it(_message):
    raise  # the error that was about to be logged


def _is_taken_from(shown, line):
    """Cleaning may leave characters out, and do nothing else."""
    rest = iter(line)
    return shown == line or all(character in rest for character in shown)


def _envelopes():
    log, records = chat.BIG[:2200], [{"key": n, "site": "Åland 🦇", "tags": [[n]]} for n in range(40)]
    results = [
        log + chat.STEER,
        chat.envelope(log) + "\n\n[Hint: Use offset=50.]",
        chat.WRAPPER + chat.envelope(json.dumps(records)) + "\n</untrusted_tool_result>",
        json.dumps({"stdout": log, "stderr": "é\\🦇" * 200, "returncode": 2}),
        json.dumps({"results": [{"url": "a", "content": log}], "total": float("nan")}, indent=1),
        json.dumps(records),
    ]
    return [*map(to_bytes, results)]


def _outputs():
    """The start and the end of each real output."""
    return [
        bytes([(TOOLS.index(case.tool) if case.tool in TOOLS else 0) + 4 * (1 + bool(case.exit_code))])
        + to_bytes(case.text[:1500] + case.text[-2500:])
        for folder in sorted(_CORPUS.glob("*/"))
        for case in corpus.load(folder)
    ]


def _data():
    records = samples.orders(12)
    texts = [
        json.dumps(records),
        json.dumps({"text": json.dumps(records, indent=1)})[:6000],
        str(records),
        "\n".join(["a,b,c", *(f'{a},"{b}, x",{len(a)}' for a, b in samples.PAIRS)]),
        "\n".join(["NAME      SIZE", *(f"{a:10}{len(b)}" for a, b in samples.PAIRS)]),
        "\n".join(f"src/folder/{a}.py:{n}:{b}" for n, (a, b) in enumerate(samples.PAIRS)),
        "<html>" + "".join(f'<p><a href="/{a}">{b}</a></p>' for a, b in samples.PAIRS),
        "\n".join(samples.diff_of(a + b, [a], [b]) for a, b in samples.PAIRS[:60]),
    ]
    return [b"\x80" + to_bytes(text) for text in texts] + _outputs()


FORMS = Target(check_forms, _data)
ENVELOPE = Target(check_envelope, _envelopes)
HANDLERS = Target(check_handlers, _outputs)
