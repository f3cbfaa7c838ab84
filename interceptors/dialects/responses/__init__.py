"""OpenAI's Responses."""

from collections.abc import Mapping

from interceptors.dialects.base import History, ModelRequest, ReplyOptions, ReplyReader
from interceptors.dialects.chat import ChatCompletions
from interceptors.dialects.reading import named_event
from interceptors.dialects.responses.readers import StreamReader, WholeReader
from interceptors.dialects.responses.request import ResponsesRequest
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError


class Responses:
    name = "responses"
    history_field = ResponsesRequest.history_field
    keepalive = sse.KEEPALIVE

    def handles(self, method: str, path: str) -> bool:
        return method == "POST" and path.rstrip("/").endswith(
            ("/responses", "/responses/input_tokens", "/responses/compact")
        )

    def parse_request(self, fields: Mapping[str, bytes], history: History | None = None) -> ModelRequest:
        return ResponsesRequest(fields, history)

    def reply_reader(self, options: ReplyOptions, *, streamed: bool) -> ReplyReader:
        return StreamReader(options) if streamed else WholeReader(options)

    def error_body(self, error: ProxyError) -> bytes:
        return ChatCompletions().error_body(error)

    def error_event(self, error: ProxyError) -> bytes:
        # The API's own event is flat, but OpenAI's SDK raises only if it finds an "error" member.
        flat = {"type": "error", "code": error.code, "message": error.message, "param": None}
        return named_event(flat | exact_json.load_object(self.error_body(error)))
