"""Chat Completions replies that come as a stream: several rounds in, one well-formed stream out."""

from dataclasses import dataclass, field
from typing import Any

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, Usage
from interceptors.dialects.chat import wire
from interceptors.dialects.chat.assembly import Assembly, Owner, StreamedCall
from interceptors.dialects.reading import as_objects
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_list, as_object, as_text
from storage.text import to_text

_DONE = b"[DONE]"


class _Chunk:
    __slots__ = ("calls", "choice", "delta", "event", "fields")

    def __init__(self, event: sse.Event, fields: dict[str, Any]) -> None:
        self.event = event
        self.fields = fields
        self.choice = as_object(next(iter(as_list(fields.get("choices"))), None))
        self.delta = as_object(self.choice.get("delta"))
        self.calls: list[StreamedCall] = []
        """The call behind each tool call fragment."""

    @property
    def is_error(self) -> bool:
        fields = self.fields
        return bool(fields.get("error")) or fields.get("object") == "error" or self.event.name == b"error"

    @property
    def has_output(self) -> bool:
        return any(value for name, value in self.delta.items() if name != "role")


@dataclass(slots=True)
class _Round:
    splitter: sse.Splitter
    assembly: Assembly
    finishes: dict[str, object] = field(default_factory=dict)
    """The finish reason of each choice seen, None until it has one."""
    usage: Usage = field(default_factory=Usage)
    head: dict[str, Any] = field(default_factory=dict)
    held: list[_Chunk] = field(default_factory=list)
    held_bytes: int = 0
    trailer: bytes = b""
    """`[DONE]`, and whatever came with it."""
    separator: str | None = None
    """What was put before this round's text; None until there is text."""
    failed: bool = False
    has_output: bool = False

    @property
    def finished(self) -> bool:
        return bool(self.finishes) and all(self.finishes.values())

    @property
    def finish(self) -> object:
        return next(iter(self.finishes.values()), None)

    @property
    def calls_proxy(self) -> bool:
        return any(call.owner is Owner.PROXY for call in self.assembly.calls)


class StreamReader:
    def __init__(self, options: ReplyOptions) -> None:
        self.has_output = False
        self._options = options
        self._round = self._new_round()
        self._first_round = options.unseen_rounds is None
        self._identity: dict[str, Any] = {}
        self._client_indices: dict[StreamedCall, int | None] = {}
        self._earlier_text = ""
        self._earlier_usage = options.unseen_rounds or Usage()
        self._role_sent = False

    @property
    def done(self) -> bool:
        return bool(self._round.trailer)

    @property
    def round_has_output(self) -> bool:
        return self._round.has_output

    @property
    def withholding(self) -> bool:
        return not self._first_round or bool(self._round.held) or self._round.calls_proxy

    def feed(self, data: bytes) -> bytes:
        return b"".join([self._take(event) for event in self._round.splitter.feed(data)])

    def end_round(self) -> Reply:
        this = self._round
        self._take_rest()
        if this.failed or (this.finish == "error" and not this.calls_proxy):
            return Reply(this.usage, failed=True)
        if not (self.done or this.finished):
            raise reading.cut_stream()
        this.assembly.settle_owners(this.finish)
        text = this.assembly.text
        if not (self._first_round or this.finished or text or this.assembly.calls):
            raise ProxyError(
                502, "hidden_round_failed", "After a retrieval, the upstream sent an empty reply."
            )
        delivered = self._earlier_text + reading.paragraph_break(self._earlier_text, text) + text
        return wire.build_reply(
            this.head, this.assembly.turn(), this.finish, this.usage, delivered, self._options
        )

    def next_round(self) -> bytes:
        this = self._round
        rest = b"".join([self._render(chunk, keep_ending=False) for chunk in this.held])
        self._earlier_text += (this.separator or "") + this.assembly.text
        self._earlier_usage += this.usage
        self._round, self._first_round = self._new_round(), False
        return rest

    def close(self) -> bytes:
        return b"".join([self._render(chunk) for chunk in self._round.held]) + self._round.trailer

    def _new_round(self) -> _Round:
        return _Round(sse.Splitter(self._options.max_bytes), Assembly(self._options))

    def _take(self, event: sse.Event) -> bytes:
        this, data = self._round, event.data
        if data and self._is_flowing and not event.name and self._take_more_text(data):
            return event.raw
        if self.done or (data or b"").strip() == _DONE:
            this.trailer += event.raw
            return b""
        if data is None:
            if event.raw.startswith(b"error:"):  # llama.cpp has sent this field, which every SDK ignores.
                said = reading.error_message(b'{"error":%b}' % event.raw.removeprefix(b"error:"))
                raise ProxyError(502, "upstream_cut_stream", f"The upstream failed: {said[:2000]}")
            return event.raw
        chunk = _Chunk(event, exact_json.load_object(data))
        if chunk.is_error:
            this.failed = True
            this.held.clear()
            if not (self._first_round or chunk.fields.get("error")):  # SDKs only raise on this shape
                raise ProxyError(
                    502,
                    "hidden_round_failed",
                    f"After a retrieval, the upstream failed: {to_text(data[:2000])}",
                )
            return event.raw
        self._observe(chunk)
        if not self._options.hidden_tools or not chunk.fields:
            this.assembly.add(chunk.delta)  # so that the reply is known when it comes back in a history
            self._note_delivered(chunk)
            return event.raw
        return b"" if this.failed else self._filter(chunk)

    @property
    def _is_flowing(self) -> bool:
        """The first round's output has begun to reach the client, and nothing is held back."""
        this = self._round
        return self._first_round and self.has_output and not (this.held or this.trailer or this.failed)

    def _take_more_text(self, data: bytes) -> bool:
        """A short cut for nearly every event of a stream. False, with nothing done, for any other."""
        try:
            chunk = wire.MORE_TEXT.decode(data)
        except (ValueError, RecursionError):
            return False
        this, (choice,) = self._round, chunk.choices
        is_open = this.finishes.get(str(choice.index), "unseen") is None
        if not is_open or (this.separator is None and choice.delta.get("content")):
            return False
        this.assembly.add_text(choice.delta)
        return True

    def _take_rest(self) -> None:
        """Some servers leave out the blank line after their last event. Half an event is dropped."""
        rest = self._round.splitter.rest()
        data = (rest.data or b"").strip()
        if self.done or data == _DONE:
            self._round.trailer += rest.raw
        elif fields := exact_json.load_object(data):
            chunk = _Chunk(rest, fields)
            self._observe(chunk)
            chunk.calls = self._round.assembly.add(chunk.delta)
            if chunk.is_error:
                self._round.failed, self._round.held = True, []
            self._round.held.append(chunk)

    def _observe(self, chunk: _Chunk) -> None:
        this = self._round
        this.usage = wire.read_usage(chunk.fields) or this.usage
        for choice in as_objects(chunk.fields.get("choices")):
            index = str(choice.get("index") or 0)
            this.finishes[index] = choice.get("finish_reason") or this.finishes.get(index)
        this.has_output = this.has_output or chunk.has_output
        if not this.head and chunk.choice:
            this.head = dict(chunk.fields)
        if not self._identity and chunk.choice:
            self._identity = {name: chunk.fields[name] for name in ("id", "created") if name in chunk.fields}

    def _filter(self, chunk: _Chunk) -> bytes:
        this = self._round
        chunk.calls = this.assembly.add(chunk.delta)
        if this.finished:
            this.assembly.settle_owners(this.finish)
        elif not chunk.calls and (chunk.choice or not this.calls_proxy):
            return self._render(chunk)

        this.held.append(chunk)
        this.held_bytes += len(chunk.event.raw)
        if this.held_bytes > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)
        if any(call.owner is Owner.UNKNOWN for call in this.assembly.calls):
            return b""
        # An ending waits for `close` if another round may follow it, or rounds must be committed first.
        is_ending = this.finished or not chunk.choice
        if is_ending and (this.calls_proxy or not self._first_round):
            return b""
        released, this.held, this.held_bytes = this.held, [], 0
        return b"".join([self._render(held) for held in released])

    def _render(self, chunk: _Chunk, *, keep_ending: bool = True) -> bytes:
        """The chunk as the client gets it: its own bytes where nothing needs to change."""
        reduced = self._edit_calls(chunk) or not keep_ending
        if not self._first_round:
            self._continue_reply(chunk)
        if not keep_ending:
            if chunk.choice:
                chunk.choice["finish_reason"] = None
            chunk.fields.pop("usage", None)
        self._note_delivered(chunk)
        if self._first_round and not reduced:
            return chunk.event.raw
        news = (*chunk.delta.values(), chunk.choice.get("finish_reason"), chunk.fields.get("usage"))
        return chunk.event.with_data(exact_json.dump(chunk.fields)) if any(news) or not reduced else b""

    def _edit_calls(self, chunk: _Chunk) -> bool:
        """Take our calls out, and close the gaps that this leaves in the indices of the client's."""
        fragments = as_list(chunk.delta.get("tool_calls"))
        kept = []
        for fragment, call in zip(fragments, chunk.calls, strict=False):
            if call.owner is not Owner.PROXY:
                if call not in self._client_indices:
                    self._client_indices[call] = (
                        len(self._client_indices) if self._round.calls_proxy else None
                    )
                index = self._client_indices[call]
                kept.append(fragment if index is None else as_object(fragment) | {"index": index})
        if kept == fragments:
            return False
        chunk.delta["tool_calls"] = kept
        if not kept:
            del chunk.delta["tool_calls"]
        return True

    def _continue_reply(self, chunk: _Chunk) -> None:
        """Make a later round's chunk part of the reply that the first round began."""
        chunk.fields |= self._identity
        reading.add_output(chunk.fields, self._earlier_usage, "completion_tokens")
        if self._role_sent:
            chunk.delta.pop("role", None)  # SDKs would join the two into "assistantassistant"

    def _note_delivered(self, chunk: _Chunk) -> None:
        self.has_output = self.has_output or chunk.has_output
        self._role_sent = self._role_sent or bool(chunk.delta.get("role"))
        if self._round.separator is None and (text := as_text(chunk.delta.get("content"))):
            self._round.separator = reading.paragraph_break(self._earlier_text, text)
            chunk.delta["content"] = self._round.separator + text
