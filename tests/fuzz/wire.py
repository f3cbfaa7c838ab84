"""Targets for the small formats: events, ranges, the lineage block, the seek table and JSON."""

import contextlib
import hashlib
import io
import json
import re

import zstandard

from interceptors.policy.lineage import Lineage, read_lineage
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import DenialError
from proxy.core.ranges import parse_bytes, parse_lines
from storage.artifacts import seekable
from storage.errors import CorruptArtifactError
from storage.text import to_bytes, to_text
from tests.fuzz.target import Target

REFUSED = object()


def in_chunks(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return REFUSED


def _data_by_the_standard(stream):
    found, fields = [], []
    for line in stream.splitlines():
        if line.startswith(b"data:"):
            fields.append(line[5:].removeprefix(b" "))
        elif not line and fields:
            found.append(b"\n".join(fields))
            fields = []
    return found + [b"\n".join(fields)] * bool(fields)


def check_sse(stream):
    """No byte is lost, and the data is what the standard says, wherever the stream is cut."""
    for size in (1, 2, 7, len(stream) + 1):
        splitter = sse.Splitter(len(stream))
        events = [event for chunk in in_chunks(stream, size) for event in splitter.feed(chunk)]
        events.append(splitter.rest())
        assert b"".join(event.raw for event in events) == stream
        assert [event.data for event in events if event.data is not None] == _data_by_the_standard(stream)
    for event in events:
        changed = sse.Event(event.with_data(b"one\ntwo"))
        assert (changed.data, changed.name, changed.id) == (b"one\ntwo", event.name, event.id)


def check_ranges(data):
    """A range lies within the artifact, and reads the same when it is written out again."""
    text = to_text(data)
    if (lines := outcome(parse_lines, text)) is not REFUSED:
        assert 1 <= lines[0] <= lines[1] < 2**63
        assert lines[0] == int(text.partition("-")[0])
    for size in (0, 1, 1000):
        if wanted := parse_bytes(text, size):
            assert 0 <= wanted.start < wanted.stop <= size
            assert parse_bytes(f"bytes={wanted[0]}-{wanted[-1]}", size) == wanted


def check_lineage(data):
    """A task that opens with a block is refused, or has the count of hops that it states."""
    task = to_text(data)
    with contextlib.suppress(DenialError):
        lineage = read_lineage(task)
        if task.lstrip().startswith("[HERALD ROUTING CONTEXT]"):
            assert re.search(rf"(?i)hop_count\s*:\s*0*{lineage.hop}(?![0-9])", task)
            assert all(name in task for name in (lineage.trace, lineage.edge, lineage.parent_edge))
        else:
            assert lineage == Lineage()


def check_seek_table(data):
    """Text reads back exactly. A damaged file reads back exactly or is refused."""
    frame_size, back, flip, *_ = data[:3].ljust(3)
    text, sha256 = data[3:], hashlib.sha256(data).digest()
    packed = seekable.pack(text, sha256, frame_size + 8)
    assert zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read() == text
    _read_back(packed, sha256, text)

    at = -(1 + back * len(data) % len(packed))
    flipped = bytearray(packed)
    flipped[at] ^= flip
    for damaged in (flipped, packed[:at], packed[at:], packed + data, data):
        with contextlib.suppress(CorruptArtifactError):
            _read_back(bytes(damaged), sha256, text)


def _read_back(file, sha256, text):
    reader = seekable.SeekableText(lambda at, size: file[at : at + size], len(file), sha256)
    lines = io.BytesIO(text).readlines()
    assert (reader.size, reader.line_count) == (len(text), len(lines))
    for number, line in enumerate(lines, 1):
        assert reader.read(reader.line_start(number), reader.line_start(number + 1)) == line
    reader.check()


def _unique_names(pairs):
    return tuple(dict(pairs).items())


def meaning(raw):
    """By the standard library, with every number as it is spelt and every object in its order."""
    spelt = {name: lambda text: ("number", text) for name in ("parse_int", "parse_float", "parse_constant")}
    try:
        return json.loads(raw.decode("utf-8", "surrogatepass"), object_pairs_hook=_unique_names, **spelt)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


def check_exact_json(raw):
    """Splitting and joining keeps every value, and only ValueError refuses."""
    expected, opening = outcome(meaning, raw), raw.lstrip()[:1]
    members, pairs, items, value, _ = (
        outcome(read, raw)
        for read in (exact_json.members, exact_json.pairs, exact_json.items, exact_json.load, exact_json.peek)
    )
    if expected is REFUSED or raw.count(b"[") + raw.count(b"{") > 200:  # parsers differ in how deep they go
        return
    assert (members is not REFUSED, items is not REFUSED) == (opening == b"{", opening == b"[")
    if opening == b"{":
        assert dict(pairs) == members
        assert ascii(meaning(exact_json.join_members(members))) == ascii(expected)
    if opening == b"[":
        assert meaning(exact_json.join_items(items)) == expected
    if value is not REFUSED:
        assert repr(value) == repr(json.loads(to_text(raw)))
    assert exact_json.load(exact_json.dump(text := raw.decode(errors="surrogateescape"))) == text


SSE = Target(
    check_sse,
    lambda: [
        b'event: delta\nid: 7\ndata: {"a": 1}\n\n: keepalive\n\ndata: [DONE]\n\n',
        b"data: one\r\ndata:two\r\n\r\ndata: three\r\rdata: cut",
    ],
    longest_input=200,
)
RANGES = Target(check_ranges, lambda: [b"120-180", b"7-", b"7", b"bytes=0-99", b"bytes=-5", b"bytes=990-"])
LINEAGE = Target(
    check_lineage,
    lambda: [
        b"[HERALD ROUTING CONTEXT]\ntrace_id: t1\nedge_id: e2\nparent_edge_id: e1\nhop_count: 2\n"
        b"max_hops: 4\n[/HERALD ROUTING CONTEXT]\nCount the bats.",
        b"Count the bats.",
    ],
)
SEEK_TABLE = Target(
    check_seek_table, lambda: [b"", b"\0\3\1" + b"one line\n\nanother\r\n" * 9 + b"no end"], longest_input=300
)
EXACT_JSON = Target(
    check_exact_json,
    lambda: [
        b'{"n": 18446744073709551617, "t": 1.10, "s": "\\ud83d \\u00e9", "n": [NaN, {"a": null}]}',
        to_bytes(' [1e3, "é\\n", {"a": [true, -0]}, []] '),
    ],
)
