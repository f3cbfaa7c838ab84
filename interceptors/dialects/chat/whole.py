"""Chat Completions replies that come as one JSON body."""

from typing import Any

from interceptors.dialects import reading
from interceptors.dialects.base import Reply, ReplyOptions, Usage
from interceptors.dialects.chat import wire
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_list, as_object

_SPOKEN_FIELDS = ("content", "reasoning_content", "reasoning")


class WholeReader(reading.Buffering):
    def __init__(self, options: ReplyOptions) -> None:
        super().__init__(options)
        self._completion: dict[str, Any] = {}
        self._message: dict[str, Any] = {}
        self._said = dict.fromkeys(_SPOKEN_FIELDS, "")
        self._earlier = options.unseen_rounds or Usage()

    def end_round(self) -> Reply:
        self._completion = exact_json.load_object(bytes(self._body))
        choice = as_object(next(iter(as_list(self._completion.get("choices"))), None))
        self._message = as_object(choice.get("message"))
        usage = wire.read_usage(self._completion) or Usage()
        if not self._message:
            if not self._first_round and "error" not in self._completion:
                raise ProxyError(502, "upstream_bad_reply", "The upstream's reply is not a chat completion.")
            return Reply(usage, failed=True)

        for name, said in self._said.items():
            text = wire.read_text(self._message.get(name))
            self._said[name] += (reading.paragraph_break(said, text) if name == "content" else "") + text
        finish = choice.get("finish_reason")
        return wire.build_reply(
            self._completion, self._message, finish, usage, self._said["content"], self._options
        )

    def next_round(self) -> bytes:
        self._earlier += wire.read_usage(self._completion) or Usage()
        return super().next_round()

    def close(self) -> bytes:
        calls = as_list(self._message.get("tool_calls"))
        client_calls = [call for call in calls if not wire.is_hidden(call, self._options)]
        if not self._message or (self._first_round and client_calls == calls):
            return bytes(self._body)

        for name, said in self._said.items():
            if said != wire.read_text(self._message.get(name)):
                self._message[name] = said
        if client_calls:
            self._message["tool_calls"] = client_calls
        else:
            self._message.pop("tool_calls", None)
        reading.add_output(self._completion, self._earlier, "completion_tokens")
        return exact_json.dump(self._completion)
