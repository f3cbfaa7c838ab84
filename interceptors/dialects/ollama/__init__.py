"""Ollama's own /api/chat, which streams as lines of JSON."""

from collections.abc import Mapping

from interceptors.dialects.base import History, ModelRequest, ReplyOptions, ReplyReader
from interceptors.dialects.ollama.readers import StreamReader, WholeReader
from interceptors.dialects.ollama.request import OllamaRequest
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError


class OllamaChat:
    name = "ollama"
    history_field = OllamaRequest.history_field
    keepalive = b'{"message":{"role":"assistant","content":""},"done":false}\n'

    def handles(self, method: str, path: str) -> bool:
        return method == "POST" and path.rstrip("/").endswith("/api/chat")

    def parse_request(self, fields: Mapping[str, bytes], history: History | None = None) -> ModelRequest:
        return OllamaRequest(fields, history)

    def reply_reader(self, options: ReplyOptions, *, streamed: bool) -> ReplyReader:
        return StreamReader(options) if streamed else WholeReader(options)

    def error_body(self, error: ProxyError) -> bytes:
        return exact_json.dump({"error": error.message, "code": error.code})

    def error_event(self, error: ProxyError) -> bytes:
        return self.error_body(error) + b"\n"
