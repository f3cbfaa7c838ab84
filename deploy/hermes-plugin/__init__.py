"""Toolweir's plugin for Hermes Agent. `toolweir setup hermes` installs it, with its settings.json.

It runs in Hermes's environment, so it has only the standard library. Every decision is the proxy's.
This file works by itself. The context engine's modules need Hermes's own, so they are loaded with care.
"""

import hashlib
import http.client
import json
import logging
import os
import re
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from .gauges import Gauges

log = logging.getLogger(__name__)

PROTOCOL = 1

# No digest is worth making of less, so most results cost no call at all.
_LEAST_CHARACTERS = 1000
_GREETING_SECONDS, _WORK_SECONDS = 3, 120
# A proxy that hangs would otherwise hold up every tool call in turn.
_REST_SECONDS = 30
# A gateway serves sessions for months.
_REMEMBERED_SESSIONS = 256
# These keep the header under the 8 KiB that servers commonly allow.
_MAX_DURATIONS, _LONGEST_CALL_ID = 48, 128
_HEAD_SHARE = 0.4
# Hermes holds this much in memory for a command. With JSON's escapes it still fits in --max-body.
_OUTPUT_LIMIT = 20_000_000

_ID = {"type": "string", "description": "The art_ id in the shortened output."}
_OFFSET = {"type": "integer", "description": "Only to continue a very long line."}
_INTEGER = {"type": "integer"}
_FIELDS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "For data: read only these columns. Lines then count rows.",
}
TOOLS: list[dict[str, Any]] = [
    {
        "name": "artifact_read",
        "description": (
            "Read lines of a tool output that toolweir shortened. Use it when the excerpts are not enough."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "id": _ID,
                "start_line": _INTEGER,
                "end_line": _INTEGER,
                "offset": _OFFSET,
                "fields": _FIELDS,
            },
            "required": ["id", "start_line", "end_line"],
        },
    },
    {
        "name": "artifact_search",
        "description": "Find lines in a tool output that toolweir shortened.",
        "parameters": {
            "type": "object",
            "properties": {
                "id": _ID,
                "pattern": {"type": "string", "description": "A regular expression."},
                "context": {"type": "integer", "description": "Lines to show around each match."},
                "start_line": _INTEGER,
                "offset": _OFFSET,
            },
            "required": ["id", "pattern"],
        },
    },
]


class UnavailableError(Exception):
    """The proxy gave no usable answer. The message holds no key and no output."""


class Proxy:
    """`http.client` heeds no HTTP_PROXY and follows no redirect, so output goes to this address alone."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._key = key
        self._resting_until = 0.0
        self._was_ageing = False

    def serves(self, base_url: str) -> bool:
        return f"{_comparable(base_url)}/".startswith(f"{_comparable(self._url)}/")

    def threshold(self) -> float:
        threshold = self._greeting().get("threshold")
        return threshold if isinstance(threshold, int) else float("inf")

    def stores(self) -> bool:
        return self.threshold() < float("inf")

    def ages(self) -> bool:
        try:
            self._was_ageing = bool(self._greeting().get("ageing", True))
        except UnavailableError:
            # One slow answer from a busy proxy must not cost a long conversation its history.
            self._was_ageing &= time.monotonic() < self._resting_until
        return self._was_ageing

    def _greeting(self) -> dict[str, Any]:
        """Also shows that the port is Toolweir's, before any output is sent to it."""
        if time.monotonic() < self._resting_until:
            raise UnavailableError("it timed out a moment ago")
        greeting = self.ask("/plugin")
        if greeting.get("protocol") != PROTOCOL:
            raise UnavailableError("it is another version; run toolweir setup hermes")
        return greeting

    def ask(self, path: str, message: dict[str, Any] | None = None) -> dict[str, Any]:
        # Half a surrogate pair becomes the escape that JSON has for it.
        body = message and json.dumps(message, ensure_ascii=False).encode("utf-8", "backslashreplace")
        try:
            status, data = self._exchange(path, body or None)
            answer = json.loads(data) if status == 200 else None
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, TimeoutError):
                self._resting_until = time.monotonic() + _REST_SECONDS
            raise UnavailableError(type(error).__name__) from None
        if not isinstance(answer, dict):
            raise UnavailableError(f"HTTP {status}")
        return answer

    def _exchange(self, path: str, body: bytes | None) -> tuple[int, bytes]:
        url = urlsplit(self._url)
        connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = connect(url.netloc, timeout=_WORK_SECONDS if body else _GREETING_SECONDS)
        headers = {"Content-Type": "application/json"}
        # Read at each call, since Hermes can reload its .env.
        if key := re.sub(r"\$\{([^}]+)\}", lambda name: os.environ.get(name[1], ""), self._key):
            headers["Authorization"] = f"Bearer {key}"
        try:
            connection.request("POST" if body else "GET", url.path.rstrip("/") + path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@dataclass
class Session:
    request: str = ""
    milliseconds: dict[str, int] = field(default_factory=dict)
    reported: bool = False
    """Durations are kept until the next tool runs, since a retry must carry them too."""


class Plugin:
    def __init__(self, proxy: Proxy, terminal_limit: int | None, gauges: "Gauges | None") -> None:
        self._proxy = proxy
        self._gauges = gauges
        self._terminal_limit = terminal_limit
        self._sessions: OrderedDict[str, Session] = OrderedDict()
        self._lock = threading.Lock()  # Hermes runs tools in parallel

    def note_request(
        self, session_id: str = "", user_message: Any = "", conversation_history: Any = None, **_: Any
    ) -> None:
        if self._gauges:
            self._gauges.note_turn(session_id, conversation_history or ())
        if isinstance(user_message, list):  # text beside images
            texts = (part.get("text") for part in user_message if isinstance(part, dict))
            user_message = "\n".join(text for text in texts if isinstance(text, str))
        with self._lock:
            self._session(session_id).request = user_message.strip() if isinstance(user_message, str) else ""

    def note_duration(
        self, session_id: str = "", tool_call_id: str = "", duration_ms: Any = None, **_: Any
    ) -> None:
        call_id = quote(tool_call_id or "", safe="", errors="replace")
        if not (0 < len(call_id) <= _LONGEST_CALL_ID and isinstance(duration_ms, int | float)):
            return
        with self._lock:
            session = self._session(session_id)
            if session.reported:
                session.milliseconds, session.reported = {}, False
            if len(session.milliseconds) < _MAX_DURATIONS:
                session.milliseconds[call_id] = round(duration_ms)

    def add_headers(
        self, request: dict[str, Any], base_url: str = "", session_id: str = "", turn_id: str = "", **_: Any
    ) -> dict[str, Any] | None:
        if not self._proxy.serves(str(base_url)):  # a fallback provider has no business with these
            return None
        ours = {"X-Hermes-Session-Id": quote(session_id or "", safe=":@/", errors="replace")}
        with self._lock:
            session = self._session(session_id)
            session.reported = True
            ours["X-Toolweir-Tool-Ms"] = ",".join(f"{call}={ms}" for call, ms in session.milliseconds.items())
        if self._gauges:
            self._gauges.note_call(session_id, request)
            ours["X-Toolweir-Window"] = str(self._gauges.window(session_id) or "")
            if self._gauges.goes_by_usage(
                session_id
            ):  # Otherwise ageing would cost prefill, and gain nothing.
                ours["X-Toolweir-Compaction"] = "usage"
        given = dict(request.get("extra_headers") or {})
        taken = {name.lower() for name in given}
        if turn_id and not taken & {"traceparent", "tracestate"}:
            ids = hashlib.sha256(ascii((session_id, turn_id)).encode()).hexdigest()
            # The state tells the proxy that we export no span of our own, so its first is the root.
            ours |= {"traceparent": f"00-{ids[:32]}-{ids[32:48]}-01", "tracestate": "toolweir=root"}
        added = {name: value for name, value in ours.items() if value and name.lower() not in taken}
        return {"request": request | {"extra_headers": given | added}, "source": "toolweir"}

    def shorten(
        self,
        tool_name: str = "",
        args: Any = None,
        result: Any = None,
        session_id: str = "",
        tool_call_id: str = "",
        **_: Any,
    ) -> str | None:
        """Hermes calls this hook after it has masked secrets. `transform_terminal_output` comes before."""
        if not isinstance(result, str):
            return None
        answer: dict[str, Any] = {}
        # A call without an id is a script's, inside execute_code. A script can't work from a digest.
        if tool_call_id and len(result) > _LEAST_CHARACTERS:
            with self._lock:
                request = self._session(session_id).request
            arguments = json.dumps(args or {}, ensure_ascii=False, default=str)
            call = {"tool": tool_name, "call_id": tool_call_id, "arguments": arguments, "request": request}
            try:
                if len(result) > self._proxy.threshold():
                    stock = self._as_stock(tool_name, result, "") or result
                    given = {"result": result, "stock_size": len(stock.encode(errors="replace"))}
                    answer = self._proxy.ask("/plugin/results", call | given)
            except UnavailableError as error:
                log.warning("Toolweir did not take a result of %s: %s", tool_name, error)
        if isinstance(digest := answer.get("digest"), str):
            return digest
        return self._as_stock(tool_name, result, str(answer.get("pointer") or ""))

    def _as_stock(self, tool: str, result: str, pointer: str) -> str | None:
        return (
            _cut(result, self._terminal_limit, pointer)
            if tool == "terminal" and self._terminal_limit
            else None
        )

    def retrieve(self, tool: str, arguments: Any, **_: Any) -> str:
        try:
            answer = self._proxy.ask("/plugin/retrieve", {"tool": tool, "arguments": json.dumps(arguments)})
        except UnavailableError as error:
            return f"[toolweir] The proxy can't be reached ({error}). Run the original tool again instead."
        return str(answer.get("text"))

    def _session(self, session_id: str) -> Session:
        session = self._sessions.setdefault(session_id, Session())
        self._sessions.move_to_end(session_id)
        if len(self._sessions) > _REMEMBERED_SESSIONS:
            self._sessions.popitem(last=False)
        return session


def _cut(result: str, limit: int, pointer: str) -> str | None:
    """The cut that Hermes would have made, had we not raised its limit.

    Without it, Hermes's general cap would leave the model 1,500 characters, with no tail or exit code.
    """
    try:
        fields = json.loads(result) if len(result) > limit else None
    except ValueError:
        return None
    output = fields.get("output") if isinstance(fields, dict) else None
    if not (isinstance(fields, dict) and isinstance(output, str) and len(output) > limit):
        return None

    def gap(omitted: int) -> str:
        marker = f"... [OUTPUT TRUNCATED - {omitted:,} chars omitted out of {len(output):,} total] ..."
        return "\n\n" + "\n".join(filter(None, [marker, pointer])) + "\n\n"

    kept = max(limit - len(gap(len(output))), 0)
    head = int(kept * _HEAD_SHARE)
    shown = output[:head] + gap(len(output) - kept) + output[len(output) - kept + head :]
    return json.dumps(fields | {"output": shown}, ensure_ascii=False)


def _comparable(url: str) -> str:
    return re.sub(r"://localhost(?=[:/]|$)", "://127.0.0.1", url.strip().rstrip("/").lower())


def _settings() -> dict[str, Any]:
    try:
        return dict(json.loads(Path(__file__).with_name("settings.json").read_bytes()))
    except (OSError, TypeError, ValueError):
        log.warning("The Toolweir plugin has no readable settings.json. Run toolweir setup hermes.")
        return {}


def _register_engine(ctx: Any, proxy: Proxy) -> "Gauges | None":
    """If this fails, Hermes uses its built-in compressor, and the rest of the plugin still works."""
    gauges = None
    try:
        from . import hermes_config
        from .gauges import Gauges

        gauges = Gauges()
        # Hermes accepts only the first engine that is offered, so ours could shut out the selected one.
        if hermes_config.engine() == hermes_config.OURS:
            from .engine import Engine

            ctx.register_context_engine(Engine(proxy, gauges))
    except Exception as error:
        log.warning("Toolweir's context engine could not be loaded: %r", error)
    return gauges


def register(ctx: Any) -> None:
    settings = _settings()
    proxy = Proxy(settings.get("url") or "http://127.0.0.1:8790", settings.get("key") or "")
    plugin = Plugin(proxy, settings.get("terminal_limit", 50_000), _register_engine(ctx, proxy))
    ctx.register_hook("pre_llm_call", plugin.note_request)
    ctx.register_hook("post_tool_call", plugin.note_duration)
    ctx.register_hook("transform_tool_result", plugin.shorten)
    ctx.register_middleware("llm_request", plugin.add_headers)
    # Whatever the proxy's state: tools come first in a prompt, so one that came and went would break it.
    for tool in TOOLS:
        handler = partial(plugin.retrieve, tool["name"])
        ctx.register_tool(name=tool["name"], toolset="toolweir", schema=tool, handler=handler)
    # Setup has tool_output.max_bytes name this variable, so the limit is raised only while we run.
    os.environ["TOOLWEIR_OUTPUT_LIMIT"] = str(_OUTPUT_LIMIT)
    # In the same way, a header for Toolweir's MCP relays says that they can leave results to us.
    os.environ["TOOLWEIR_PLUGIN"] = "on"
