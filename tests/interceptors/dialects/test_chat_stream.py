import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interceptors.dialects.base import ReplyOptions
from interceptors.dialects.chat.stream import StreamReader
from interceptors.wire.errors import ProxyError
from tests.support.chat import call, calls
from tests.support.model import DONE, chunk, event, events_for, fragment
from tests.support.proxy import events_in

OPTIONS = ReplyOptions(
    10**6, frozenset(["artifact_read", "artifact_search"]), frozenset(["terminal", "artifact"])
)
USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
FINISH = chunk({}, "tool_calls")
ROUNDS = [
    b": ping\r\n\r\n" + b"".join(events_for(calls(call("artifact_read", id="é"), content="🌊 Look."), USAGE)),
    b"".join(
        events_for(calls(call("artifact_search"), call("terminal", command="ls"), content="Next"), USAGE)
    ),
]


def run(*rounds):
    """What the client gets, and the replies, for rounds that are each given as pieces."""
    reader, sent, replies = StreamReader(OPTIONS), b"", []
    for pieces in rounds:
        sent += reader.next_round() if replies else b""
        sent += b"".join(reader.feed(piece) for piece in pieces)
        replies.append(reader.end_round())
    return sent + reader.close(), replies


def deltas_in(stream):
    return [e["choices"][0]["delta"] for e in events_in(stream) if e != "[DONE]" and e["choices"]]


def names(made):
    return [one.name for one in made]


def test_a_split_at_any_one_byte_gives_the_same_result():
    expected = run(*([stream] for stream in ROUNDS))
    for cut in range(max(map(len, ROUNDS))):
        assert run(*([stream[:cut], stream[cut:]] for stream in ROUNDS)) == expected


@given(st.integers(1, 400))
def test_pieces_of_any_size_give_the_same_result(size):
    pieces = ([stream[at : at + size] for at in range(0, len(stream), size)] for stream in ROUNDS)
    assert run(*pieces) == run(*([stream] for stream in ROUNDS))


@given(
    st.lists(st.sampled_from(["artifact_read", "terminal", "artifact", "artifact_reader", "a"]), max_size=4),
    st.data(),
)
def test_the_client_gets_exactly_its_own_calls_however_they_are_interleaved(tools, data):
    queues = []
    for index, name in enumerate(tools):
        cut = data.draw(st.integers(0, len(name)))
        pieces = [fragment(index, f"id{index}", name=name[:cut]), fragment(index, name=name[cut:])]
        queues.append([*pieces, fragment(index, arguments='{"n":'), fragment(index, arguments=f"{index}}}")])
    stream = [queue.pop(0) for queue in queues]
    while waiting := [number for number, queue in enumerate(queues) if queue]:
        stream.append(queues[data.draw(st.sampled_from(waiting))].pop(0))
    sent, [reply] = run([*stream, FINISH, DONE])

    rebuilt = {}
    for piece in (piece for delta in deltas_in(sent) for piece in delta.get("tool_calls", [])):
        parts = (
            piece.get("id", ""),
            piece["function"].get("name", ""),
            piece["function"].get("arguments", ""),
        )
        rebuilt[piece["index"]] = [
            a + b for a, b in zip(rebuilt.get(piece["index"], [""] * 3), parts, strict=True)
        ]
    expected = [[f"id{n}", name, f'{{"n":{n}}}'] for n, name in enumerate(tools) if name != "artifact_read"]
    assert rebuilt == dict(enumerate(expected))
    assert len(reply.hidden_calls) == tools.count("artifact_read")


def test_a_reply_without_our_tools_keeps_every_byte():
    stream = [
        b": hello\r\n\r\n",
        b'event: message\nid: 4\ndata:{ "choices" : [{"delta":{"content":"a"}}], "n": 1.10 }\n\n',
        b"data: not json\n\n",
        fragment(0, "id0", name="artifact", arguments=""),
        fragment(0, arguments="{}"),
        FINISH,
        b"data: [DONE]\n",
    ]
    assert run(stream)[0] == b"".join(stream)


def test_a_clients_call_is_held_only_until_its_name_is_known():
    reader = StreamReader(OPTIONS)
    first, second, text = (
        fragment(0, "id0", name="artifact_"),
        fragment(0, name="upload", arguments="{"),
        chunk({"content": "hi"}),
    )
    assert [reader.feed(piece) for piece in (first, text, second)] == [b"", text, first + second]


@pytest.mark.parametrize("index", [{"index": 0}, {}])
def test_calls_that_share_an_index_are_told_apart_by_id(index):
    stream = [
        chunk({"tool_calls": [{**index, **call(name, name)}]}, "tool_calls")
        for name in ("artifact_read", "terminal")
    ]
    sent, [reply] = run([*stream, DONE])
    assert (names(reply.hidden_calls), names(reply.client_calls)) == (["artifact_read"], ["terminal"])
    assert b"artifact_read" not in sent


def test_a_name_that_repeats_on_every_delta_is_one_name():
    stream = [fragment(0, "id0", name="artifact_read", arguments=piece) for piece in ("", '{"id"', ":1}")]
    [reply] = run([*stream, FINISH, DONE])[1]
    assert [(made.id, made.name, made.arguments) for made in reply.hidden_calls] == [
        ("id0", "artifact_read", '{"id":1}')
    ]


def test_a_whole_turn_in_one_chunk_still_delivers_its_text():
    first = chunk(
        {"content": "Hm ", "tool_calls": [{"index": 0, **call("artifact_read")}]}, "stop", usage=USAGE
    )
    sent, replies = run([first, DONE], [chunk({"content": "ok"}, "stop", usage=USAGE), DONE])
    assert deltas_in(sent) == [{"content": "Hm "}, {"content": "ok"}]
    assert [e.get("usage", {}).get("completion_tokens") for e in events_in(sent)[:-1]] == [None, 4]
    assert replies[-1].delivered_text == "Hm ok"


def test_unknown_fields_of_the_turn_are_assembled():
    detail = {"type": "reasoning.text", "index": 0}
    signed = {
        "index": 0,
        **call("artifact_read", "id0"),
        "extra_content": {"google": {"thought_signature": "s"}},
    }
    stream = [
        chunk(
            {"role": "assistant", "reasoning_content": "", "reasoning_details": [{**detail, "text": "ha"}]}
        ),
        chunk({"role": "assistant", "reasoning_details": [{**detail, "text": "ha", "signature": "x"}]}),
        chunk({"tool_calls": [signed], "seed": 2**64 + 1}),
    ]
    [reply] = run([*stream, FINISH, DONE])[1]
    del signed["index"]
    assert json.loads(json.dumps(reply.turn)) == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "",
        "reasoning_details": [{**detail, "text": "haha", "signature": "x"}],
        "seed": 2**64 + 1,
        "tool_calls": [signed],
    }


def test_our_call_is_dropped_if_the_reply_runs_out_of_room():
    sent, [reply] = run(
        [fragment(0, "id0", name="artifact_read", arguments='{"i'), chunk({}, "length"), DONE]
    )
    assert not reply.hidden_calls
    assert "tool_calls" not in reply.turn
    assert sent == chunk({}, "length") + DONE


def test_an_error_event_passes_and_what_was_held_does_not():
    error = event({"error": {"message": "out of memory"}})
    sent, [reply] = run([fragment(0, "id0", name="artifact_read"), error, FINISH])
    assert (sent, reply.failed) == (error, True)


@pytest.mark.parametrize("ending", [b"", b"data: [DO", chunk({}, "stop")[:-9]])
def test_a_stream_with_no_ending_is_cut(ending):
    with pytest.raises(ProxyError, match="before the reply ended"):
        run([chunk({"content": "a"}), ending])


@pytest.mark.parametrize("ending", [chunk({}, "stop"), chunk({}, "stop")[:-2], DONE, b"data: [DONE]"])
def test_either_a_finish_reason_or_done_completes_a_stream(ending):
    assert run([chunk({"content": "a"}), ending])[0] == chunk({"content": "a"}) + ending


def test_an_endless_reply_is_refused():
    with pytest.raises(ProxyError, match="larger than"):
        run([chunk({"content": "x" * 1000})] * 1001)


@pytest.mark.parametrize(
    "name",
    ["functions.artifact_read", "Artifact_Read", "artifact-read\n", "artifact_read<|channel|>commentary"],
)
def test_a_misspelt_call_to_our_tool_is_ours(name):
    sent, [reply] = run(
        [fragment(0, "id0", name=name, arguments=""), fragment(0, arguments="{}"), FINISH, DONE]
    )
    assert names(reply.hidden_calls) == ["artifact_read"]
    assert b"id0" not in sent


def test_the_start_of_our_name_is_dropped_if_the_reply_runs_out_of_room():
    assert (
        run([fragment(0, "id0", name="artifact_"), chunk({}, "length"), DONE])[0]
        == chunk({}, "length") + DONE
    )


def test_a_custom_tools_call_streams_at_once_and_is_kept_whole():
    reader = StreamReader(OPTIONS)
    opening = chunk(
        {"tool_calls": [{"index": 0, "id": "id0", "type": "custom", "custom": {"name": "terminal"}}]}
    )
    piece = chunk({"tool_calls": [{"index": 0, "custom": {"input": "ab"}}]})
    assert [reader.feed(event) for event in (opening, piece, piece, FINISH)] == [
        opening,
        piece,
        piece,
        FINISH,
    ]
    made = {"id": "id0", "type": "custom", "custom": {"name": "terminal", "input": "abab"}}
    assert reader.end_round().turn["tool_calls"] == [made]


_TEXT_OR_NOT = st.sampled_from(
    [
        chunk({"content": "a"}),
        chunk({"content": None, "reasoning_content": "b"}),
        chunk({"content": "\ud83c"}),
        chunk({"content": "c"}, "stop"),
        chunk({"content": "d"}, usage=USAGE),
        chunk({"content": "e"}, timings={"predicted_n": 3}),
        chunk({"content": "f"}, error="no"),
        chunk({"content": "g"}, object="error"),
        b"event: error\n" + chunk({"content": "h"}),
        event({"choices": [{"index": 1, "delta": {"content": "i"}}]}),
        chunk({"role": "assistant"}),
        fragment(0, "call_1", name="artifact_read", arguments="{}"),
        fragment(1, "call_2", name="term"),
    ]
)


@given(st.lists(_TEXT_OR_NOT, max_size=8))
def test_the_short_cut_for_text_changes_nothing(events):
    quick = run([*events, DONE])
    with mock.patch.object(StreamReader, "_take_more_text", return_value=False):
        assert run([*events, DONE]) == quick
