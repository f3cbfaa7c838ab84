"""The HTTP client. It adds nothing to a call, follows nothing, and names the upstream when it fails."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

import aiohttp
from aiohttp import hdrs
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from interceptors.errors import ProxyError
from interceptors.routing import Upstream
from proxy import headers as header_rules
from proxy.call import Call
from proxy.settings import Limits

# Many model servers close an idle connection after 5 s. A POST that met that close could not be retried.
_IDLE_CONNECTION_SECONDS = 4
_REDIRECTS = frozenset([301, 302, 303, 307, 308])
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


@dataclass(frozen=True, slots=True)
class UpstreamResponse:
    status: int
    reason: str | None
    headers: CIMultiDict[str]
    """As they should reach the client."""
    content_type: str
    chunks: AsyncIterator[bytes]
    """Raises ProxyError if the body is cut."""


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


class UpstreamClient:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS),
            timeout=aiohttp.ClientTimeout(
                total=None, connect=limits.connect_seconds or None, sock_read=limits.idle_seconds or None
            ),
            response_class=_Response,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE),
            max_line_size=header_rules.MAX_HEADER_BYTES,
            max_field_size=header_rules.MAX_HEADER_BYTES,
        )

    @contextlib.asynccontextmanager
    async def send(self, call: Call) -> AsyncIterator[UpstreamResponse]:
        """One round. Leaving the block before the body's end closes the upstream's connection."""
        upstream, request = call.upstream, call.request
        assert upstream is not None
        stale = header_rules.OF_THE_EXACT_BYTES if call.edited_body is not None else ()
        headers = header_rules.end_to_end(request.headers, *header_rules.OF_THE_CLIENT_CONNECTION, *stale)
        if call.rounds:
            headers.popall("Idempotency-Key", None)  # it names the client's request, and this is another
        reads_reply = call.turn is not None
        if reads_reply:
            headers[hdrs.ACCEPT_ENCODING] = "identity"
        body = call.body.sent if call.edited_body is None else call.edited_body
        call.rounds += 1
        call.sent_bytes += len(body)
        try:
            response = await self._session.request(
                request.method,
                URL(upstream.url_for(call.path, request.rel_url.raw_query_string), encoded=True),
                headers=headers,
                data=body or None,
                allow_redirects=False,
                auto_decompress=reads_reply,
            )
        except _FAILURES as error:
            raise self._failure(upstream, error) from error

        async with response:
            if response.status in _REDIRECTS:
                raise _redirect_refused(upstream, response)
            inflated = reads_reply and hdrs.CONTENT_ENCODING in response.headers
            stale = header_rules.OF_THE_EXACT_BYTES if inflated else ()
            async with contextlib.aclosing(self._chunks(upstream, response)) as chunks:
                headers = header_rules.end_to_end(response.headers, *stale)
                yield UpstreamResponse(
                    response.status, response.reason, headers, response.content_type, chunks
                )

    async def close(self) -> None:
        await self._session.close()

    async def _chunks(self, upstream: Upstream, response: aiohttp.ClientResponse) -> AsyncGenerator[bytes]:
        try:
            async for chunk in response.content.iter_any():
                yield chunk
        except TimeoutError as error:
            raise self._failure(upstream, error) from error
        except _FAILURES as error:
            message = f"The upstream {upstream} broke off in the middle of its reply. See its log."
            raise ProxyError(502, "upstream_cut_stream", message) from error

    def _failure(self, upstream: Upstream, error: Exception) -> ProxyError:
        """aiohttp's own messages stay out, since they can quote the URL's query and the headers."""
        if isinstance(error, aiohttp.SocketTimeoutError):
            return ProxyError(
                504,
                "upstream_timeout",
                f"The upstream {upstream} sent nothing for {self._limits.idle_seconds:g} s. "
                "If it needs longer, raise Toolweir's --idle-timeout.",
            )
        if isinstance(error, TimeoutError):
            cause = f"no connection within {self._limits.connect_seconds:g} s"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = f"TLS failed ({getattr(error.__cause__, 'reason', None) or 'handshake'})"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "its host name does not resolve"
        elif isinstance(error, aiohttp.ClientConnectorError):
            cause = os.strerror(error.errno).lower() if error.errno else "the connection failed"
        else:
            message = f"The upstream {upstream} closed the connection without an HTTP reply. See its log."
            return ProxyError(502, "upstream_no_reply", message)
        return ProxyError(
            502,
            "upstream_unreachable",
            f"Toolweir can't reach the upstream {upstream}: {cause}. Check that it is running at that URL.",
        )


def _redirect_refused(upstream: Upstream, response: aiohttp.ClientResponse) -> ProxyError:
    """Passed on, a redirect would send the client's whole conversation past the proxy."""
    target = response.headers.get(hdrs.LOCATION, "").partition("?")[0].rpartition("@")[2]
    return ProxyError(
        502,
        "upstream_redirect",
        f"The upstream {upstream} answered {response.status}, a redirect to {target[:200]!a}. "
        "Toolweir follows none: give it the final URL.",
        retryable=False,
    )
