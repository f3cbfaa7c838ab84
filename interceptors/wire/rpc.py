"""A client's JSON-RPC messages, and our replies and errors to them."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from interceptors.wire import exact_json, sse
from interceptors.wire.errors import ProxyError
from interceptors.wire.exact_json import as_object, as_text
from interceptors.wire.payload import Payload, read_object
from interceptors.wire.tool_names import READ, SEARCH
from storage.text import to_text

SESSION_HEADER, VERSION_HEADER = "Mcp-Session-Id", "MCP-Protocol-Version"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
HEADER_MISMATCH, UNSUPPORTED_VERSION = -32020, -32022

_MAX_BATCH = 1000
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_OUR_CODES = {"unknown_session": INVALID_REQUEST, "unreadable_body": INVALID_REQUEST}


class RpcError(ProxyError):
    """An error to which the specification gives a number."""

    def __init__(self, code: str, number: int, message: str, status: int = 400) -> None:
        super().__init__(status, code, message)
        self.number = number
        self.data: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class Rpc:
    fields: dict[str, bytes]
    method: str = ""
    """Empty in a reply to the server's own request."""
    params: Payload = field(default_factory=Payload)
    name: str = ""
    """Of the tool, the prompt or the resource."""
    meta: Mapping[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> bytes | None:
        """Of a request, as it was written. None for a message that gets no reply."""
        return self.fields.get("id") if self.method else None

    @property
    def is_stateless(self) -> bool:
        return VERSION_KEY in self.meta

    @property
    def tool(self) -> str | None:
        return self.name if self.method == "tools/call" else None

    @property
    def is_retrieval(self) -> bool:
        return self.tool in (READ, SEARCH)

    @property
    def arguments(self) -> str:
        return to_text(self.params.fields.get("arguments", b"{}"))

    def reply(self, result: dict[str, Any]) -> bytes:
        result = result | ({"resultType": "complete"} if self.is_stateless else {})
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (self.id or b"null", exact_json.dump(result))

    def with_fields(self, fields: dict[str, bytes]) -> "Rpc":
        return _read_message(Payload(fields))

    def with_meta(self, added: Mapping[str, object]) -> bytes:
        given = self.params.fields.get("_meta", b"{}")
        meta = exact_json.members(given) if given.startswith(b"{") else {}
        meta |= {name: exact_json.dump(value) for name, value in added.items()}
        params = self.params.fields | {"_meta": exact_json.join_members(meta)}
        return exact_json.join_members(self.fields | {"params": exact_json.join_members(params)})


def read_messages(payload: Payload) -> list[Rpc]:
    """Raises RpcError."""
    if not payload.fields and payload.batch is None:
        number = PARSE_ERROR if payload.unparsed else INVALID_REQUEST
        raise malformed(f"The body {payload.flaw or 'is empty'}. Send a JSON-RPC message.", number)
    if payload.batch is not None and not 0 < len(payload.batch) <= _MAX_BATCH:
        raise malformed(f"A batch must have from 1 to {_MAX_BATCH:,} messages.")
    try:
        return [_read_message(each) for each in payload.batch or [payload]]
    except ValueError:
        raise malformed("A message's params must be an object.") from None


def _read_message(message: Payload) -> Rpc:
    fields, method = message.fields, message.text("method")
    is_reply = "method" not in fields and ("result" in fields or "error" in fields)
    if message.get("jsonrpc") != "2.0" or not (method or is_reply):
        raise malformed('A message needs "jsonrpc": "2.0", and a method, a result or an error.')
    if method and "id" in fields and type(message.get("id")) not in (str, int, float):
        raise malformed("A request's id must be a string or a number.")
    params = Payload() if fields.get("params", b"null") == b"null" else read_object(fields["params"])
    if flaw := message.flaw or params.flaw:
        raise malformed(f"The body {flaw}.")
    name = params.text(_NAMED_BY[method]) if method in _NAMED_BY else ""
    if method in _NAMED_BY and not name:  # to a server in JavaScript, tools[["click"]] is tools["click"]
        raise malformed(f"{method} needs a string as params.{_NAMED_BY[method]}.", INVALID_PARAMS)
    return Rpc(fields, method, params, name, as_object(params.get("_meta")))


def malformed(message: str, number: int = INVALID_REQUEST) -> RpcError:
    return RpcError("malformed_rpc", number, message)


def header_mismatch(message: str) -> RpcError:
    return RpcError("header_mismatch", HEADER_MISMATCH, message)


def check_headers(headers: Sequence[tuple[str, str]], messages: Sequence[Rpc]) -> None:
    """We decide by the body. Whatever stands behind us may decide by these, so they must agree with it."""
    for header, value in headers:
        for message in messages:
            expected = {
                "mcp-method": message.method,
                "mcp-name": message.name,
                "mcp-protocol-version": as_text(message.meta.get(VERSION_KEY)),
            }.get(header.lower())
            if expected and _decoded(value) != expected:
                raise header_mismatch(f"The {header} header disagrees with the body.")


def _decoded(value: str) -> str | None:
    if not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    try:
        return to_text(base64.b64decode(value[9:-2], validate=True))
    except ValueError:
        return None


def id_key(raw: bytes) -> str:
    """The same for one id, however it is spelt."""
    return repr(exact_json.load(raw))


def made_private(result: dict[str, bytes]) -> dict[str, bytes]:
    """What was edited for one caller must not reach another through a cache."""
    return result | {"cacheScope": b'"private"'} if "cacheScope" in result else result


def error_message(request_id: bytes | None, error: ProxyError) -> bytes:
    """Our own refusals take their HTTP status as their number, which is outside the reserved range."""
    number = INTERNAL_ERROR if error.status >= 500 else _OUR_CODES.get(error.code, error.status)
    data: dict[str, Any] = {"reason": error.code}
    if isinstance(error, RpcError):
        number, data = error.number, data | error.data
    fields = {"code": number, "message": error.message, "data": data}
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (request_id or b"null", exact_json.dump(fields))


@dataclass(slots=True)
class Unanswered:
    """The requests of one call that still wait for a reply. An error is the reply to each of them."""

    requests: dict[str, Rpc] = field(default_factory=dict)
    is_batch: bool = False
    ours: list[bytes] = field(default_factory=list)
    """Our own replies to the rest of a batch, which a failure of the server must not lose."""

    def expect(self, messages: Sequence[Rpc], *, is_batch: bool) -> None:
        self.requests = {id_key(message.id): message for message in messages if message.id}
        self.is_batch = is_batch

    def error_body(self, error: ProxyError) -> bytes:
        replies = [*self.ours, *self._errors(error)]
        if not replies:
            return error_message(None, error)
        return exact_json.join_items(replies) if self.is_batch else replies[0]

    def error_event(self, error: ProxyError) -> bytes:
        return b"".join(map(as_event, self._errors(error)))

    def _errors(self, error: ProxyError) -> list[bytes]:
        return [error_message(request.id, error) for request in self.requests.values()]


def as_event(message: bytes) -> bytes:
    return b"event: message\n" + sse.encode(message)
