"""/api/chat replies. A call always comes whole, so nothing needs holding back but the last line."""

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, Usage
from interceptors.dialects.ollama.request import read_call
from interceptors.dialects.reading import Buffering, Part, as_objects
from interceptors.wire import exact_json
from interceptors.wire.exact_json import as_count, as_object, as_text


def _calls(message: Part) -> list[Part]:
    return as_objects(message.get("tool_calls"))


def _reply(ending: Part, turn: Part, delivered_text: str, options: ReplyOptions) -> Reply:
    reason, cached = as_text(ending.get("done_reason")), ending.get("prompt_eval_cached_count")
    parts = reading.sort_parts(_calls(turn), read_call, options, cut_off=reason == "length")
    counts = (ending.get("prompt_eval_count"), cached, ending.get("eval_count"))
    read, found, written = map(as_count, counts)
    seconds = reading.seconds_in(ending.get("prompt_eval_duration"), 1e9)
    return Reply(
        Usage(read, found, written, reports_cache=cached is not None, prefill_seconds=seconds),
        hidden_calls=parts.hidden_calls,
        client_calls=parts.client_calls,
        delivered_text=delivered_text,
        turn={
            name: value
            for name, value in (turn | {"role": "assistant", "tool_calls": parts.replayed}).items()
            if value or name == "content"
        },
        model=as_text(ending.get("model")),
        finish_reason=reason,
    )


def _for_the_client(message: Part, options: ReplyOptions) -> Part:
    calls = [call for call in _calls(message) if not options.hidden_tool(read_call(call).name)]
    if len(calls) == len(_calls(message)):
        return message
    for number, call in enumerate(calls):
        if "index" in as_object(call.get("function")):
            calls[number] = call | {"function": call["function"] | {"index": number}}
    return {name: value for name, value in (message | {"tool_calls": calls}).items() if value != []}


class WholeReader(Buffering):
    def __init__(self, options: ReplyOptions) -> None:
        super().__init__(options)
        self._fields: Part = {}
        self._said = {"content": "", "thinking": ""}
        self._written = (options.unseen_rounds or Usage()).output

    def end_round(self) -> Reply:
        self._fields = exact_json.load_object(bytes(self._body))
        if not (message := as_object(self._fields.get("message"))):
            return self._failure()
        for name, said in self._said.items():
            text = as_text(message.get(name))
            self._said[name] += reading.paragraph_break(said, text) + text
        self._written += as_count(self._fields.get("eval_count"))
        return _reply(self._fields, message, self._said["content"], self._options)

    def close(self) -> bytes:
        message = as_object(self._fields.get("message"))
        shown = _for_the_client(message, self._options)
        if self._first_round and shown is message:
            return bytes(self._body)
        shown = shown | {name: said for name, said in self._said.items() if said}
        return exact_json.dump(self._fields | {"message": shown, "eval_count": self._written})


class StreamReader:
    def __init__(self, options: ReplyOptions) -> None:
        self.has_output = False
        self.withholding = options.unseen_rounds is not None
        self._options = options
        self._delivered: list[str] = []
        self._written = (options.unseen_rounds or Usage()).output
        self._begin_round()

    def feed(self, data: bytes) -> bytes:
        self._buffer += data
        if len(self._buffer) + self._size > self._options.max_bytes:
            raise reading.reply_too_large(self._options.max_bytes)
        if b"\n" not in data:
            return b""
        *lines, rest = bytes(self._buffer).split(b"\n")
        self._buffer[:] = rest
        return b"".join([self._take(line + b"\n") for line in lines])

    def end_round(self) -> Reply:
        if not self.done and exact_json.load_object(bytes(self._buffer)).get("done") is True:
            self._take(bytes(self._buffer))  # a last line without its line break
        if self._failed:
            return Reply(Usage(), failed=True)
        if not self.done:
            raise reading.cut_stream()
        turn = {name: "".join(pieces) for name, pieces in self._pieces.items()}
        return _reply(
            self._ending_fields, {**turn, "tool_calls": self._calls}, "".join(self._delivered), self._options
        )

    def next_round(self) -> bytes:
        """The last line may hold the round's last words too."""
        fields = self._ending_fields
        self._written += as_count(fields.get("eval_count"))
        kept: Part = {name: fields[name] for name in ("model", "created_at", "message") if name in fields}
        self._begin_round()
        return exact_json.dump(kept | {"done": False}) + b"\n" if self._says_something(kept) else b""

    def close(self) -> bytes:
        if not (self.withholding and self._ending):
            return self._ending
        written = {"eval_count": self._written + as_count(self._ending_fields.get("eval_count"))}
        return exact_json.dump(self._ending_fields | written) + b"\n"

    def _begin_round(self) -> None:
        self.done = self.round_has_output = self._failed = False
        self._buffer = bytearray()
        self._pieces: dict[str, list[str]] = {"content": [], "thinking": []}
        self._calls: list[Part] = []
        self._size = 0
        self._ending = b""
        self._ending_fields: Part = {}

    def _take(self, line: bytes) -> bytes:
        fields = exact_json.load_object(line)
        if self.done or not fields:
            return b"" if self.done else line
        if "error" in fields:
            self.done = self._failed = True
            return line
        message = as_object(fields.get("message"))
        self.round_has_output = self.round_has_output or self._says_something(fields)
        shown = self._note(message, len(line))
        if shown is not message:
            self.withholding, fields = True, fields | {"message": shown}
        if fields.get("done") is True:  # another round may follow, and rounds are committed first
            self.done, self._ending, self._ending_fields = True, line, fields
            return b""
        self.has_output = self.has_output or self._says_something(fields)
        if shown is message:
            return line
        return exact_json.dump(fields) + b"\n" if self._says_something(fields) else b""

    def _note(self, message: Part, size: int) -> Part:
        """Adds a piece to the turn. Returns it as the client is to have it."""
        shown, text = _for_the_client(message, self._options), as_text(message.get("content"))
        if text and self._delivered and not self._pieces["content"]:
            shown = shown | {"content": reading.paragraph_break(self._delivered[-1], text) + text}
        self._delivered += [shown["content"]] if text else []
        for name, pieces in self._pieces.items():
            pieces += filter(None, [as_text(message.get(name))])
        self._calls += _calls(message)
        self._size += size if _calls(message) else len(text) + len(as_text(message.get("thinking")))
        return shown

    @staticmethod
    def _says_something(fields: Part) -> bool:
        return any(value for name, value in as_object(fields.get("message")).items() if name != "role")
