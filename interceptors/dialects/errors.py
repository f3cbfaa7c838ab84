"""Toolweir's own errors, in the shape that each dialect's SDKs raise on."""

from interceptors.dialects.reading import named_event
from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def openai_body(error: ProxyError) -> bytes:
    fields = {"message": error.message, "type": _type_of(error), "param": None, "code": error.code}
    return exact_json.dump({"error": fields})


def chat_event(error: ProxyError) -> bytes:
    return sse.encode(openai_body(error))


def responses_event(error: ProxyError) -> bytes:
    # The API's own event is flat, but OpenAI's SDK raises only if it finds an "error" member.
    flat = {"type": "error", "code": error.code, "message": error.message, "param": None}
    return named_event(flat | exact_json.load_object(openai_body(error)))


def messages_body(error: ProxyError) -> bytes:
    kind = _ANTHROPIC_TYPES.get(error.status, _type_of(error))
    fields = {"type": kind, "message": error.message, "code": error.code}
    return exact_json.dump({"type": "error", "error": fields})


def messages_event(error: ProxyError) -> bytes:
    return b"event: error\n" + sse.encode(messages_body(error))


def ollama_body(error: ProxyError) -> bytes:
    return exact_json.dump({"error": error.message, "code": error.code})


def ollama_line(error: ProxyError) -> bytes:
    return ollama_body(error) + b"\n"


def _type_of(error: ProxyError) -> str:
    """Hermes retries a 5xx unless its type says that the request is at fault."""
    return "api_error" if error.retryable else "invalid_request_error"
