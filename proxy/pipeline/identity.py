"""Finds who is calling. Every route begins with this."""

from aiohttp import hdrs, web

from interceptors.policy.discovery import is_probe
from interceptors.policy.model import Caller
from interceptors.policy.pages import check_host_and_origin
from interceptors.policy.upstreams import is_loopback
from interceptors.wire.errors import DenialError, ProxyError
from proxy.core.call import Call, Identified

_FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
ANYONE = Caller("")


def check_page(call: Call) -> None:
    headers = call.request.headers
    check_host_and_origin(call.policy, headers.get(hdrs.HOST), headers.get(hdrs.ORIGIN))


def identify(call: Call, *, keyless_on_loopback: bool = False) -> Identified:
    return Identified(**vars(call), caller=caller_of(call, keyless_on_loopback=keyless_on_loopback))


def caller_of(call: Call, *, keyless_on_loopback: bool = False) -> Caller:
    check_page(call)
    request, key = call.request, call.presented_key
    if caller := call.policy.caller_with(key):
        return caller
    if keyless_on_loopback and _is_local(request):
        return ANYONE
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
