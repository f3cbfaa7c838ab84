"""The HTTP client. It adds nothing to a call, follows nothing, and names the upstream when it fails."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass, replace

import aiohttp
from aiohttp import hdrs
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from interceptors.policy.model import hash_key
from interceptors.policy.upstreams import Kind, Upstream
from interceptors.wire import sse
from interceptors.wire.errors import ProxyError
from proxy.core import credentials, durations
from proxy.core.account import Round
from proxy.core.call import COMPACTION, PLUGIN, WINDOW, Authorised
from proxy.core.limits import Limits
from proxy.core.policy_masking import masked_body, may_need_masks
from proxy.transport import headers as header_rules
from proxy.transport import stdio
from proxy.transport.masked_errors import ErrorMasker

UNREACHABLE = "upstream_unreachable"
# Many model servers close an idle connection after 5 s. A POST that met that close could not be retried.
_IDLE_CONNECTION_SECONDS = 4
_REDIRECTS = frozenset([301, 302, 303, 307, 308])
_FETCH_SECONDS = 10
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


@dataclass(frozen=True, slots=True)
class UpstreamResponse:
    name: str
    """The upstream's."""
    round: Round
    status: int
    reason: str | None
    headers: CIMultiDict[str]
    """As they should reach the client."""
    content_type: str
    chunks: AsyncIterator[bytes]
    """Raises ProxyError if the body is cut."""
    is_read: Callable[[], bool]
    """True once it is certain that `chunks` has no more."""

    def with_chunks(self, chunks: AsyncIterator[bytes]) -> "UpstreamResponse":
        return replace(self, chunks=chunks, is_read=lambda: False)


async def read_whole(chunks: AsyncIterator[bytes], limit: int) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            message = f"The upstream's reply is over {limit:,} bytes."
            raise ProxyError(502, "upstream_reply_too_large", message)
    return bytes(body)


async def only(body: bytes) -> AsyncIterator[bytes]:
    yield body


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        """llama.cpp offers keep-alive, yet hangs up after each stream, just as a hidden round would begin."""
        protocol = connection.protocol
        await super().start(connection)
        hangs_up = self.content_type == "text/event-stream" and self.headers.get(hdrs.SERVER) == "llama.cpp"
        if hangs_up and protocol is not None:
            protocol.force_close()
            if self.connection is None:  # the whole stream came with its headers, so it is pooled already
                protocol.close()
        return self


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        response_class=_Response,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE),
        max_line_size=header_rules.MAX_HEADER_BYTES,
        max_field_size=header_rules.MAX_HEADER_BYTES,
    )


class NotFoundError(ProxyError):
    """The upstream has no such document."""


class UpstreamClient:
    def __init__(self, limits: Limits, instance: str) -> None:
        self._limits, self._instance = limits, instance
        self._session = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS))
        self._bridge: aiohttp.ClientSession | None = None

    @contextlib.asynccontextmanager
    async def send(
        self, call: Authorised, this: Round, edited: bytes | None, *, reads_reply: bool
    ) -> AsyncIterator[UpstreamResponse]:
        """One round, with the client's body unless it is `edited`. Leaving the block early cuts the round."""
        upstream, secrets = call.grant.upstream, call.grant.secrets
        reads_reply = reads_reply or bool(secrets) or upstream.kind is not Kind.MODEL
        plain = call.body.plain or b"" if edited is None else edited
        if may_need_masks(call.policy, call.grant, plain):
            masked, this.masks = await asyncio.to_thread(masked_body, call.policy, call.grant, plain)
            edited = masked if this.masks else edited
        body = call.body.sent if edited is None else edited
        stall = None if call.ask.is_endless else self._stall_seconds(upstream)
        this.sent_bytes = len(body)
        # The socket's own timer starts only once the request is sent, and a frozen server never takes it all.
        patience = asyncio.timeout(stall)
        try:
            async with patience:
                response = await self._session_for(upstream).request(
                    call.request.method,
                    _url_for(call),
                    headers=_headers_for(call, this, is_edited=edited is not None, reads_reply=reads_reply),
                    data=body or None,
                    proxy=upstream.via,
                    allow_redirects=False,
                    auto_decompress=reads_reply,
                    timeout=aiohttp.ClientTimeout(
                        connect=self._limits.connect_seconds or None, sock_read=stall
                    ),
                )
        except _FAILURES as error:
            this.reached = not isinstance(error, _NOT_CONNECTED)
            raise self._stalled(upstream) if patience.expired() else self._failure(upstream, error) from error
        this.status = response.status

        async with response, contextlib.aclosing(self._chunks(call, this, response, stall)) as chunks:
            if response.status in _REDIRECTS:
                raise _redirect_refused(upstream, response)
            inflated = reads_reply and hdrs.CONTENT_ENCODING in response.headers
            stale = header_rules.OF_THE_EXACT_BYTES if inflated else ()
            headers = header_rules.end_to_end(response.headers, *stale)
            reason, masker = response.reason, ErrorMasker(secrets, self._limits.max_body)
            relayed: AsyncIterator[bytes] = chunks
            if secrets and response.status >= 400:  # servers quote the key that they refuse
                error_body = await read_whole(chunks, self._limits.max_body)
                relayed = only(credentials.masked_bytes(error_body, secrets))
                headers = CIMultiDict((k, credentials.masked(v, *secrets)) for k, v in headers.items())
                reason = reason and credentials.masked(reason, *secrets)
            elif secrets:
                relayed = masker.masked(chunks)

            def is_read() -> bool:
                return response.content.at_eof() and not masker.is_holding

            status, kind = response.status, response.content_type
            yield UpstreamResponse(upstream.name, this, status, reason, headers, kind, relayed, is_read)

    @contextlib.asynccontextmanager
    async def open_socket(
        self, call: Authorised, this: Round
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse[bool]]:
        upstream = call.grant.upstream

        async def unredirected(
            outgoing: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            response = await send(outgoing)
            if response.status in _REDIRECTS:
                response.close()
                raise _redirect_refused(upstream, response)
            return response

        headers = _headers_for(call, this, is_edited=False, reads_reply=False)
        offered = ",".join(headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ()))
        passed_on = [pair for pair in headers.items() if not pair[0].lower().startswith("sec-websocket-")]
        # A session of its own, since only a session can keep a handshake from following a redirect.
        async with aiohttp.ClientSession(
            middlewares=[unredirected], skip_auto_headers=[hdrs.USER_AGENT]
        ) as session:
            try:
                async with asyncio.timeout(self._limits.connect_seconds or None):
                    socket = await session.ws_connect(
                        _url_for(call),
                        headers=passed_on,
                        protocols=[name.strip() for name in offered.split(",") if name.strip()],
                        autoping=False,
                        autoclose=False,
                        max_msg_size=self._limits.max_body,
                    )
            except aiohttp.WSServerHandshakeError as error:
                this.status = error.status
                what = f"answered {error.status} to the WebSocket handshake."
                status = error.status if error.status >= 400 else 502
                raise _fault(upstream, "upstream_bad_reply", what, status) from error
            except _FAILURES as error:
                this.reached = not isinstance(error, aiohttp.ClientConnectorError)
                raise self._failure(upstream, error) from error
            this.status = 101
            yield socket

    async def fetch(
        self, upstream: Upstream, path: str, key: str, question: dict[str, str] | None = None
    ) -> bytes:
        """A small document that Toolweir itself needs. With a `question`, the request is a POST."""
        headers = {hdrs.AUTHORIZATION: f"Bearer {key}"} if key else {}
        try:
            async with self._session.request(
                hdrs.METH_POST if question else hdrs.METH_GET,
                URL(upstream.url_for(path), encoded=True),
                json=question,
                proxy=upstream.via,
                headers=headers | ({hdrs.CONTENT_TYPE: "application/json"} if question else {}),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=_FETCH_SECONDS),
            ) as response:
                if not 200 <= response.status < 300:
                    fault = _fault(upstream, "upstream_bad_reply", f"answered {response.status} to {path}.")
                    raise NotFoundError(502, fault.code, fault.message) if response.status == 404 else fault
                return await read_whole(response.content.iter_any(), self._limits.max_body)
        except TimeoutError as error:
            what = f"did not answer GET {path} in {_FETCH_SECONDS} s."
            raise _fault(upstream, "upstream_timeout", what, 504) from error
        except _FAILURES as error:
            raise self._failure(upstream, error) from error

    async def close(self) -> None:
        await self._session.close()
        if self._bridge:
            await self._bridge.close()

    def _session_for(self, upstream: Upstream) -> aiohttp.ClientSession:
        if upstream.program is None:
            return self._session
        if self._bridge is None:
            path = str(stdio.socket_of(self._instance))
            self._bridge = _session(aiohttp.UnixConnector(path, limit=0, force_close=True))
        return self._bridge

    def _stall_seconds(self, upstream: Upstream) -> float | None:
        own = upstream.stall_seconds
        return (self._limits.idle_seconds if own is None else own) or None

    async def _chunks(
        self, call: Authorised, this: Round, response: aiohttp.ClientResponse, stall: float | None
    ) -> AsyncGenerator[bytes]:
        """The socket's timer sees silence. Here we time a body that has only keepalives to send."""
        activity, quiet, upstream = sse.Activity() if stall else None, 0.0, call.grant.upstream
        try:
            while True:
                began = time.monotonic()  # a slow client's delays are not the upstream's
                if stall and quiet:
                    chunk = await asyncio.wait_for(response.content.readany(), max(stall - quiet, 0.001))
                else:
                    chunk = await response.content.readany()
                if not chunk:
                    return
                quiet = quiet + time.monotonic() - began if activity and not activity.shows_in(chunk) else 0
                this.reply_bytes += len(chunk)
                yield chunk
        except TimeoutError as error:
            raise self._stalled(upstream) from error
        except _FAILURES as error:
            what = "broke off in the middle of its reply. See its log."
            raise _fault(upstream, "upstream_cut_stream", what) from error

    def _stalled(self, upstream: Upstream) -> ProxyError:
        own = upstream.stall_seconds is not None
        setting = f"upstreams.{upstream.name}.stall_timeout" if own else "--idle-timeout"
        what = f"sent nothing, or only keepalives, for {self._stall_seconds(upstream) or 0:g} s."
        mend = f"If it needs longer, raise Toolweir's {setting}."
        return _fault(upstream, "upstream_timeout", f"{what} {mend}", 504)

    def _failure(self, upstream: Upstream, error: Exception) -> ProxyError:
        """aiohttp's own messages stay out, since they can quote the URL's query and the headers."""
        if isinstance(error, aiohttp.SocketTimeoutError):
            return self._stalled(upstream)
        if isinstance(error, TimeoutError):
            cause = f"no connection within {self._limits.connect_seconds:g} s"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = f"TLS failed ({getattr(error.__cause__, 'reason', None) or 'handshake'})"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "its host name does not resolve"
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = os.strerror(error.errno).lower() if error.errno else "the connection failed"
        else:
            what = "closed the connection without an HTTP reply. See its log."
            return _fault(upstream, "upstream_no_reply", what)
        message = f"Toolweir can't reach the upstream {upstream.label}: {cause}."
        mend = "See Toolweir's log." if upstream.program else "Check that it is running at that URL."
        return ProxyError(502, UNREACHABLE, f"{message} {mend}")


def _fault(upstream: Upstream, code: str, what: str, status: int = 502) -> ProxyError:
    return ProxyError(status, code, f"The upstream {upstream.label} {what}")


def _url_for(call: Authorised) -> URL:
    if call.grant.upstream.program:
        return URL(f"http://bridge/{call.grant.upstream.name}")
    query = credentials.query_without(call.request.rel_url.raw_query_string, call.key)
    return URL(call.grant.upstream.url_for(call.ask.raw_path, query), encoded=True)


def _headers_for(call: Authorised, this: Round, *, is_edited: bool, reads_reply: bool) -> CIMultiDict[str]:
    dropped = [
        *header_rules.OF_THE_CLIENT_CONNECTION,
        durations.HEADER.lower(),
        COMPACTION.lower(),
        WINDOW.lower(),
        PLUGIN.lower(),
    ]
    dropped += header_rules.OF_THE_EXACT_BYTES if is_edited else ()
    dropped += header_rules.METHOD_OVERRIDES if call.policy.callers else ()
    dropped += ["idempotency-key"] if this.is_own else ()  # It names the client's request, not this one.
    dropped += credentials.KEY_HEADERS if call.fallback_from and not call.grant.api_key else ()
    headers = header_rules.end_to_end(call.request.headers, *dropped)
    credentials.swap(headers, call.key, call.grant.api_key, call.request.path)
    if call.key and (given := headers.get("Idempotency-Key")):
        # Callers share our key at the upstream, which would hand one the reply that it kept for another.
        headers["Idempotency-Key"] = hash_key(f"{call.caller.name} {given}").hex()
    if call.grant.upstream.program:
        headers[stdio.CALLER_HEADER] = call.caller.name
    call.trace.pass_on(headers, this.span_id)
    if reads_reply:
        headers[hdrs.ACCEPT_ENCODING] = "identity"
    return headers


def _redirect_refused(upstream: Upstream, response: aiohttp.ClientResponse) -> ProxyError:
    """Passed on, a redirect would send the client's whole conversation past the proxy."""
    target = response.headers.get(hdrs.LOCATION, "").partition("?")[0].rpartition("@")[2]
    target = credentials.masked(target, *upstream.base_path.split("/"))
    return ProxyError(
        502,
        "upstream_redirect",
        f"The upstream {upstream.label} answered {response.status}, a redirect to {target[:200]!a}. "
        "Toolweir follows none: give it the final URL.",
        retryable=False,
    )
