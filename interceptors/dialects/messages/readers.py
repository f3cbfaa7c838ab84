"""Messages replies: the blocks of every round in one message, less our calls."""

from collections import defaultdict
from dataclasses import dataclass, field

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, Usage
from interceptors.dialects.messages import wire
from interceptors.dialects.reading import Buffering, Part, Parts, as_objects
from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_count, as_list, as_object, as_text
from storage.text import to_bytes


def _reply(message: Part, earlier_text: str, options: ReplyOptions) -> tuple[Reply, Parts]:
    stop = as_text(message.get("stop_reason"))
    parts = reading.sort_parts(
        as_objects(message.get("content")),
        wire.read_call,
        options,
        cut_off=stop in wire.CUT_OFF,
        may_be_ours=wire.may_be_ours,
    )
    # The API sends empty text blocks, and refuses them when they come back.
    content = [block for block in parts.replayed if block.get("type") != "text" or block.get("text")]
    reply = Reply(
        wire.read_usage(as_object(message.get("usage"))),
        hidden_calls=parts.hidden_calls,
        client_calls=parts.client_calls,
        delivered_text=earlier_text + wire.text_of(content),
        turn={"role": "assistant", "content": content},
        id=as_text(message.get("id")),
        model=as_text(message.get("model")),
        finish_reason=stop,
        container=as_text(as_object(message.get("container")).get("id")),
    )
    return reply, parts


def _total_usage(message: Part, earlier: Usage) -> Part:
    """The last round's input, and every round's output."""
    usage = as_object(message.get("usage"))
    reading.add_costs(usage, earlier)
    return usage | {"output_tokens": as_count(usage.get("output_tokens")) + earlier.output}


class WholeReader(Buffering):
    def __init__(self, options: ReplyOptions) -> None:
        super().__init__(options)
        self._message: Part = {}
        self._visible: list[Part] = []
        self._earlier = options.unseen_rounds or Usage()

    def end_round(self) -> Reply:
        self._message = exact_json.load_object(bytes(self._body))
        if not isinstance(self._message.get("content"), list):
            return self._failure()
        reply, parts = _reply(self._message, wire.text_of(self._visible), self._options)
        self._visible += parts.visible
        return reply

    def next_round(self) -> bytes:
        self._earlier += wire.read_usage(as_object(self._message.get("usage")))
        return super().next_round()

    def close(self) -> bytes:
        if self._first_round and len(self._visible) == len(as_list(self._message.get("content"))):
            return bytes(self._body)
        return exact_json.dump(
            self._message | {"content": self._visible, "usage": _total_usage(self._message, self._earlier)}
        )


@dataclass(slots=True)
class _Block:
    start: Part
    shown_as: int | None
    """Its index for the client, whose SDK allows no gaps. None for a call of ours."""
    pieces: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, delta: Part) -> None:
        if "citation" in delta:
            self.start["citations"] = [*as_list(self.start.get("citations")), delta["citation"]]
        for name, piece in delta.items():
            if name != "type" and isinstance(piece, str):
                self.pieces[name].append(piece)

    def whole(self) -> Part:
        texts = {
            name: as_text(self.start.get(name)) + "".join(pieces) for name, pieces in self.pieces.items()
        }
        given = texts.pop("partial_json", "")
        return self.start | texts | ({"input": exact_json.load_object(to_bytes(given))} if given else {})


@dataclass(slots=True)
class _Round:
    splitter: sse.Splitter
    message: Part = field(default_factory=dict)
    blocks: dict[int, _Block] = field(default_factory=dict)
    ending: list[sse.Event] = field(default_factory=list)
    size: int = 0
    done: bool = False
    failed: bool = False


class StreamReader:
    def __init__(self, options: ReplyOptions) -> None:
        self.has_output = False
        self._options = options
        self._round = _Round(sse.Splitter(options.max_bytes))
        self._first_round = True
        self._shown = 0
        self._text = ""
        self._earlier = options.unseen_rounds or Usage()

    @property
    def done(self) -> bool:
        return self._round.done

    @property
    def round_has_output(self) -> bool:
        return bool(self._round.blocks)

    @property
    def withholding(self) -> bool:
        return not self._first_round or any(block.shown_as is None for block in self._round.blocks.values())

    def feed(self, data: bytes) -> bytes:
        return b"".join([self._take(event) for event in self._round.splitter.feed(data)])

    def end_round(self) -> Reply:
        this = self._round
        if exact_json.load_object((rest := this.splitter.rest()).data or b"").get("type") == "message_stop":
            self._take(sse.Event(rest.raw + b"\n\n"))  # some servers leave out the last blank line
        if this.failed:
            return Reply(wire.read_usage(as_object(this.message.get("usage"))), failed=True)
        if not this.done:
            raise reading.cut_stream()
        content = {"content": [block.whole() for block in this.blocks.values()]}
        reply, _ = _reply(this.message | content, self._text, self._options)
        self._text = reply.delivered_text
        return reply

    def next_round(self) -> bytes:
        self._earlier += wire.read_usage(as_object(self._round.message.get("usage")))
        self._round, self._first_round = _Round(sse.Splitter(self._options.max_bytes)), False
        return b""

    def close(self) -> bytes:
        return b"".join(map(self._render_ending, self._round.ending))

    def _take(self, event: sse.Event) -> bytes:
        this, fields = self._round, exact_json.load_object(event.data or b"")
        kind, index = as_text(fields.get("type")), as_count(fields.get("index"))
        if kind == "error" or event.name == b"error" or fields.get("error"):
            this.failed, this.done, this.ending = True, True, []
            return event.raw if event.name == b"error" else b"event: error\n" + event.raw
        if kind == "message_start":
            this.message = as_object(fields.get("message"))
            return event.raw if self._first_round else b""
        if kind.startswith("content_block_") and not this.done:
            return self._take_content(event, fields, index)
        if kind == "message_delta":
            counts = {
                name: count for name, count in as_object(fields.get("usage")).items() if count is not None
            }
            this.message |= as_object(fields.get("delta")) | {
                "usage": as_object(this.message.get("usage")) | counts
            }
        this.done = this.done or kind == "message_stop"
        if kind == "message_delta" or this.done:  # another round may follow, and rounds are committed first
            this.ending.append(event)
            return b""
        return event.raw

    def _take_content(self, event: sse.Event, fields: Part, index: int) -> bytes:
        this = self._round
        if fields["type"] == "content_block_start":
            start = as_object(fields.get("content_block"))
            call = wire.read_call(start)
            hidden = call is not None and wire.may_be_ours(start) and self._options.hidden_tool(call.name)
            this.blocks[index] = _Block(dict(start), None if hidden else self._shown)
            self._shown += not hidden
        if (block := this.blocks.get(index)) is None:
            return event.raw
        block.add(delta := as_object(fields.get("delta")))
        this.size += sum(len(str(piece)) for piece in delta.values()) or len(event.raw)
        if this.size > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)
        if block.shown_as is None:
            return b""
        self.has_output = True
        unmoved = block.shown_as == index or not self.withholding
        return event.raw if unmoved else event.with_data(exact_json.dump(fields | {"index": block.shown_as}))

    def _render_ending(self, event: sse.Event) -> bytes:
        fields = exact_json.load_object(event.data or b"")
        is_alone = self._first_round and self._options.unseen_rounds is None
        if is_alone or fields.get("type") != "message_delta":
            return event.raw
        return event.with_data(
            exact_json.dump(fields | {"usage": _total_usage(self._round.message, self._earlier)})
        )
