"""OpenAI's Chat Completions, which nearly every model server speaks."""

from collections.abc import Mapping

from interceptors.dialects.base import History, ModelRequest, ReplyOptions, ReplyReader
from interceptors.dialects.chat.request import ChatRequest
from interceptors.dialects.chat.stream import StreamReader
from interceptors.dialects.chat.whole import WholeReader
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError


class ChatCompletions:
    name = "chat_completions"
    history_field = ChatRequest.history_field
    keepalive = sse.KEEPALIVE

    def handles(self, method: str, path: str) -> bool:
        return method == "POST" and path.rstrip("/").endswith(
            ("/chat/completions", "/chat/completions/input_tokens")
        )

    def parse_request(self, fields: Mapping[str, bytes], history: History | None = None) -> ModelRequest:
        return ChatRequest(fields, history)

    def reply_reader(self, options: ReplyOptions, *, streamed: bool) -> ReplyReader:
        return StreamReader(options) if streamed else WholeReader(options)

    def error_body(self, error: ProxyError) -> bytes:
        # Hermes retries a 5xx unless its type says that the request is at fault.
        kind = "api_error" if error.retryable else "invalid_request_error"
        return exact_json.dump(
            {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}
        )

    def error_event(self, error: ProxyError) -> bytes:
        return sse.encode(self.error_body(error))
