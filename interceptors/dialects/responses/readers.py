"""Responses replies: the items of every round in one response, less our calls."""

from dataclasses import dataclass, field, replace

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, Usage
from interceptors.dialects.reading import Buffering, Part, as_objects
from interceptors.dialects.responses import wire
from interceptors.wire import exact_json, sse
from interceptors.wire.exact_json import as_count, as_object, as_text
from storage.text import to_bytes

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _Output:
    """What the client is to have, over all rounds."""

    def __init__(self, options: ReplyOptions) -> None:
        self.differs = options.unseen_rounds is not None
        """From the last response as it came."""
        self._options = options
        self._visible: list[Part] = []
        self._earlier, self._last = options.unseen_rounds or Usage(), Usage()

    def add(self, response: Part, items: list[Part]) -> Reply:
        self._earlier, self._last = self._earlier + self._last, wire.read_usage(response)
        status = as_text(response.get("status"))
        cut_off = status in ("incomplete", "failed")
        parts = reading.sort_parts(
            items, wire.read_call, self._options, cut_off=cut_off, may_be_ours=wire.may_be_ours
        )
        answered = [item.get("call_id") for item in items if as_text(item.get("type")).endswith("_output")]
        self._visible += parts.visible
        self.differs = self.differs or len(parts.visible) < len(items)
        ours = {
            call.id for call in parts.hidden_calls if not exact_json.load_object(to_bytes(call.arguments))
        }
        # Servers refuse a history with malformed arguments, and the client could not mend these.
        replayed = [
            item | {"arguments": "{}"}
            if as_text(item.get("call_id")) in ours and "arguments" in item
            else item
            for item in parts.replayed
        ]
        return Reply(
            self._last,
            failed=status == "failed",
            hidden_calls=parts.hidden_calls,
            client_calls=[call for call in parts.client_calls if call.id not in answered],
            delivered_text=wire.text_of(self._visible),
            turn={"output": replayed},
            id=as_text(response.get("id")),
            model=as_text(response.get("model")),
            finish_reason=status,
        )

    def finished(self, response: Part) -> Part:
        """With the last round's input tokens, and every round's output."""
        reading.add_output(response, self._earlier, "output_tokens")
        return response | {"output": self._visible}


class WholeReader(Buffering):
    def __init__(self, options: ReplyOptions) -> None:
        super().__init__(options)
        self._output = _Output(options)
        self._response: Part = {}

    def end_round(self) -> Reply:
        self._response = exact_json.load_object(bytes(self._body))
        if not isinstance(self._response.get("output"), list):
            return self._failure()
        return self._output.add(self._response, [*map(as_object, self._response["output"])])

    def close(self) -> bytes:
        return (
            exact_json.dump(self._output.finished(self._response))
            if self._output.differs
            else bytes(self._body)
        )


@dataclass(slots=True)
class _Round:
    splitter: sse.Splitter
    places: dict[object, int | None] = field(default_factory=dict)
    """The index that the client knows each item by, under its own index and its id. None for our calls."""
    items: list[Part] = field(default_factory=list)
    ending: sse.Event | None = None
    trailer: bytes = b""
    size: int = 0
    failed: bool = False


class StreamReader:
    def __init__(self, options: ReplyOptions) -> None:
        self.has_output = False
        self.withholding = False
        """Once true it stays so, and from then on events are renumbered."""
        self._options = options
        self._output = _Output(options)
        self._round = _Round(sse.Splitter(options.max_bytes))
        self._first_round = True
        self._identity: Part = {}
        self._shown = 0
        self._sequence = -1

    @property
    def done(self) -> bool:
        return self._round.ending is not None or self._round.failed

    @property
    def round_has_output(self) -> bool:
        return bool(self._round.places)

    def feed(self, data: bytes) -> bytes:
        return b"".join([self._take(event) for event in self._round.splitter.feed(data)])

    def end_round(self) -> Reply:
        this = self._round
        if exact_json.load_object((rest := this.splitter.rest()).data or b"").get("type") in _ENDINGS:
            self._take(sse.Event(rest.raw + b"\n\n"))  # some servers leave out the last blank line
        if this.failed:
            return Reply(Usage(), failed=True)
        if this.ending is None:
            raise reading.cut_stream()
        response = as_object(exact_json.load_object(this.ending.data or b"").get("response"))
        listed = as_objects(response.get("output"))
        # The copy in an item's own last event is the one with its encrypted reasoning.
        reply = self._output.add(response, this.items if len(this.items) >= len(listed) else listed)
        first_id = as_text(self._identity.get("id"))
        return replace(reply, id=reply.id or first_id, delivered_id=first_id)

    def next_round(self) -> bytes:
        self._round, self._first_round, self.withholding = (
            _Round(sse.Splitter(self._options.max_bytes)),
            False,
            True,
        )
        return b""

    def close(self) -> bytes:
        ending, trailer = self._round.ending, self._round.trailer
        if ending is None or not (self.withholding or self._output.differs):
            return (ending.raw if ending else b"") + trailer
        fields = exact_json.load_object(ending.data or b"")
        response = self._output.finished(as_object(fields.get("response"))) | self._identity
        return self._renumbered(ending, fields | {"response": response}) + trailer

    def _take(self, event: sse.Event) -> bytes:
        this, fields = self._round, exact_json.load_object(event.data or b"")
        kind = as_text(fields.get("type"))
        if self.done:
            this.trailer += event.raw
            return b""
        if kind in _ENDINGS:  # another round may follow, and rounds are committed first
            this.ending = event
            return b""
        this.failed = kind == "error" or bool(fields.get("error"))
        if not fields or this.failed:
            return event.raw
        if response := as_object(fields.get("response")):
            if not self._first_round:
                return b""
            self._identity = {name: response[name] for name in ("id", "created_at") if name in response}
        elif (place := self._place(kind, fields, len(event.raw))) is None:
            return b""
        elif "output_index" in fields and place >= 0:
            fields["output_index"] = place
        if self.withholding:
            return self._renumbered(event, fields)
        self._sequence = as_count(fields.get("sequence_number"))
        return event.raw

    def _place(self, kind: str, fields: Part, size: int) -> int | None:
        """None for an event of one of our calls, and -1 for one of no known item."""
        this, item = self._round, as_object(fields.get("item"))
        names = [as_count(fields["output_index"])] if "output_index" in fields else []
        keys: list[object] = [
            *filter(None, map(as_text, (fields.get("item_id"), item.get("id"), item.get("call_id")))),
            *names,
        ]
        known = [key in this.places for key in keys]
        # A server may give two items one index, and a call of ours must not pass for the other item.
        if item and (not any(known) or (kind == "response.output_item.added" and not all(known))):
            call = wire.read_call(item) if wire.may_be_ours(item) else None
            hidden = bool(call and self._options.hidden_tool(call.name))
            this.places |= dict.fromkeys(keys, None if hidden else self._shown)
            self._shown += not hidden
            self.withholding, self.has_output = self.withholding or hidden, self.has_output or not hidden
        if kind == "response.output_item.done":
            this.items.append(item)
        this.size += size if item else 0
        if this.size > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)
        return next((this.places[key] for key in keys if key in this.places), -1)

    def _renumbered(self, event: sse.Event, fields: Part) -> bytes:
        self._sequence += 1
        number = {"sequence_number": self._sequence} if "sequence_number" in fields else {}
        return event.with_data(exact_json.dump(fields | number))
