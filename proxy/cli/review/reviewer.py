"""The talk with the reviewing model, in Chat Completions. Each request is recorded as a call."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import click
from yarl import URL

from interceptors import dialects
from interceptors.dialects.base import Reply, ReplyOptions, ToolCall, Usage
from interceptors.dialects.reading import error_message
from interceptors.policy.model import Alias
from interceptors.policy.upstreams import Upstream
from interceptors.retrieval.definitions import DEFINITIONS
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.cli.review.brief import INSTRUCTIONS, Brief
from proxy.cli.review.references import References
from proxy.core.policy_masking import PolicyMasker
from storage.store import Store
from storage.tables.records import CallRecord, CallRecords, Category
from storage.text import to_bytes

MAX_READS = 12
_PATH = "/v1/chat/completions"
_REPLY_BYTES = 16 * 2**20
# The reply is not streamed, and a reasoning model can think for a long time.
_TIMEOUT = aiohttp.ClientTimeout(connect=30, sock_read=1800)
_CHAT = dialects.FALLBACK
_TOOL_NAMES = frozenset(tool.name for tool in DEFINITIONS)


def _offered(function: Mapping[str, Any]) -> dict[str, Any]:
    """A reviewer reads masked text, which has lines and no columns."""
    parameters = function["parameters"]
    kept = {name: each for name, each in parameters["properties"].items() if name != "fields"}
    return {"type": "function", "function": {**function, "parameters": parameters | {"properties": kept}}}


class ReviewError(click.ClickException):
    def format_message(self) -> str:
        return f"the review failed, and the evals are unchanged: {self.message}"


@dataclass
class Reviewer:
    upstream: Upstream
    alias: Alias
    brief: Brief
    store: Store
    masker: PolicyMasker
    follows: bool
    reads: list[str] = field(default_factory=list)

    def first_request(self) -> bytes:
        messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": self.brief.text}]
        body: dict[str, Any] = {"model": self.alias.model, "messages": messages}
        if self.follows and self.brief.references:
            body["tools"] = [_offered(tool.fields) for tool in DEFINITIONS]
        return exact_json.join_members(
            {name: exact_json.dump(value) for name, value in body.items()} | dict(self.alias.fields)
        )

    async def ask(self) -> str:
        """Raises ReviewError."""
        body = self.first_request()
        request, rounds = _CHAT.parse_request(exact_json.members(body)), list[bytes]()
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as http:
            for _ in range(MAX_READS + 2):
                reply = await self._round(http, body)
                if not reply.hidden_calls:
                    break
                rounds += request.encode_round(reply, [self._read(call) for call in reply.hidden_calls])
                request.continue_with(rounds)
                body = request.edited_body() or body
        if reply.hidden_calls or not reply.delivered_text.strip():
            raise ReviewError(f"{self.upstream.name} wrote no report")
        was_cut = reply.finish_reason == "length"
        return reply.delivered_text + "\n\n*The model's output limit cut this report short.*" * was_cut

    def _read(self, call: ToolCall) -> str:
        artifact = str(exact_json.load_object(to_bytes(call.arguments)).get("id", "")).strip()
        if not (self.follows and artifact in self.brief.references and call.name in _TOOL_NAMES):
            return "Only the evals and their artifacts can be read, with the tools that you were given."
        if len(self.reads) >= MAX_READS:
            return "There are no more reads. Write the report now."
        self.reads.append(artifact)
        return References(self.store, self.masker).answer(artifact, call)

    async def _round(self, http: aiohttp.ClientSession, body: bytes) -> Reply:
        upstream, started, status, usage, reached = self.upstream, time.time(), 502, Usage(), True
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {upstream.api_key}"} if upstream.api_key else {}
        reader = _CHAT.reply_reader(ReplyOptions(_REPLY_BYTES, _TOOL_NAMES, hide_others=True), streamed=False)
        try:
            url = URL(upstream.url_for(_PATH), encoded=True)
            async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
                status, data = response.status, await response.read()
            if status != 200:
                said = self.masker.text(error_message(data))[:500]
                raise ReviewError(f"{upstream.label} answered {status}: {said}")
            reader.feed(data)
            reply = reader.end_round()
            usage = reply.usage
        except (aiohttp.ClientError, TimeoutError, ProxyError) as error:
            reached = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            # Not aiohttp's own message, which can quote the URL's query.
            cause = "gave no whole reply" if reached else "is not reachable"
            raise ReviewError(f"{upstream.label} {cause}") from error
        finally:
            self._record(started, status, len(body) * reached, usage)
        return reply

    def _record(self, started: float, status: int, size: int, usage: Usage) -> None:
        record = CallRecord(
            started=started,
            seconds=time.time() - started,
            caller="toolweir review",
            upstream=self.upstream.name,
            host=self.upstream.host,
            method="POST",
            path=_PATH,
            operation="review",
            model=self.alias.name,
            resolved_model=self.alias.model,
            status=status,
            outcome="ok" if status == 200 else "upstream_error",
            category=Category.OK if status == 200 else Category.FAILED,
            left_machine=self.upstream.remote and bool(size),
            rounds=int(bool(size)),
            sent_bytes=size,
            input_tokens=usage.input,
            cached_tokens=usage.cached,
            cache_reported_tokens=usage.input * usage.reports_cache,
            output_tokens=usage.output,
        )
        self.store.calls.add([CallRecords(record)])
