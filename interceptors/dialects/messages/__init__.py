"""Anthropic's Messages."""

import re
from collections.abc import Mapping

from interceptors.dialects.base import History, ModelRequest, ReplyOptions, ReplyReader
from interceptors.dialects.messages.readers import StreamReader, WholeReader
from interceptors.dialects.messages.request import MessagesRequest
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError

_PATH = re.compile(r"(?:^(?:/to/[^/]+)?|/v1)/messages(?:/count_tokens)?/?$")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Messages:
    name = "anthropic_messages"
    history_field = MessagesRequest.history_field
    keepalive = sse.KEEPALIVE

    def handles(self, method: str, path: str) -> bool:
        return method == "POST" and bool(_PATH.search(path))

    def parse_request(self, fields: Mapping[str, bytes], history: History | None = None) -> ModelRequest:
        return MessagesRequest(fields, history)

    def reply_reader(self, options: ReplyOptions, *, streamed: bool) -> ReplyReader:
        return StreamReader(options) if streamed else WholeReader(options)

    def error_body(self, error: ProxyError) -> bytes:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.retryable else "invalid_request_error")
        return exact_json.dump(
            {"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}}
        )

    def error_event(self, error: ProxyError) -> bytes:
        return b"event: error\n" + sse.encode(self.error_body(error))
