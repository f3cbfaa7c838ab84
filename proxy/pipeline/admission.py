"""Who gets in, and how many at once. It also knows when the last call has left."""

import asyncio
import contextlib
from collections.abc import Iterator

from aiohttp import hdrs, web

from interceptors.policy.discovery import is_probe
from interceptors.policy.model import Caller
from interceptors.policy.pages import check_host_and_origin
from interceptors.policy.upstreams import is_loopback
from interceptors.wire.errors import DenialError, ProxyError
from proxy.core import credentials
from proxy.core.call import Call

_FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
_ANYONE_HERE = Caller("")


def check_page(call: Call) -> None:
    headers = call.request.headers
    check_host_and_origin(call.policy, headers.get(hdrs.HOST), headers.get(hdrs.ORIGIN))


def identify(call: Call, *, keyless_on_loopback: bool = False) -> Caller:
    """Every route begins with this."""
    check_page(call)
    request = call.request
    if call.is_upgrade:
        key = credentials.presented_for_a_socket(request.headers, request.query)
    else:
        key = credentials.presented(request.headers)
    call.key = key if call.policy.callers else ""
    call.caller = call.policy.caller_with(key)
    if call.caller:
        return call.caller
    if keyless_on_loopback and _is_local(request):
        return _ANYONE_HERE
    if key:
        message = "Toolweir knows no caller with this API key. Send the caller's own key, not the upstream's."
        error: ProxyError = DenialError("unknown_key", message, status=401)
    else:
        message = "Toolweir needs a caller's API key. Send it as Authorization: Bearer KEY."
        # Hermes sends its first probes without a key. They are no attempt at anything.
        probe = is_probe(request.method, request.path)
        error = (
            ProxyError(401, "keyless_probe", message) if probe else DenialError("no_key", message, status=401)
        )
    error.headers[hdrs.WWW_AUTHENTICATE] = 'Bearer realm="toolweir"'
    raise error


def _is_local(request: web.BaseRequest) -> bool:
    """Behind Caddy or Tailscale every call comes from loopback, and says for whom."""
    return is_loopback(request.remote or "") and not any(
        name in request.headers for name in _FORWARDING_HEADERS
    )


class Admission:
    def __init__(self, max_calls: int) -> None:
        self.open_calls: set[Call] = set()
        self.draining = False
        self._max_calls = max_calls
        self._one_left = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self.open_calls)

    @contextlib.contextmanager
    def place(self, call: Call) -> Iterator[None]:
        if self.draining:
            raise ProxyError(503, "shutting_down", "Toolweir is shutting down. Try again when it is back.")
        if self.in_flight >= self._max_calls:
            message = f"Toolweir has {self._max_calls} calls open. Try again shortly, or raise --max-calls."
            raise ProxyError(503, "too_many_calls", message)
        self.open_calls.add(call)
        try:
            yield
        finally:
            self.open_calls.discard(call)
            self._one_left.set()

    async def drain(self) -> None:
        self.draining = True
        while any(not (call.ask and call.ask.is_endless) for call in self.open_calls):
            self._one_left.clear()
            await self._one_left.wait()
