"""Proxy credentials, and how they become the API key that the pipeline knows a caller by."""

import base64
from collections.abc import MutableMapping

from interceptors.policy.model import Policy
from interceptors.wire.errors import DenialError
from proxy.core.credentials import KEY_HEADERS

_HOW = "Put it in the proxy's URL, as http://CALLER:KEY@HOST:PORT."


def key_in(policy: Policy, proxy_authorization: str) -> str:
    """A known caller's key, or nothing for the trusted user. Raises ProxyError."""
    if not policy.callers:
        return ""
    key = _presented(proxy_authorization)
    if key and policy.caller_with(key):
        return key
    if key:
        error = DenialError("unknown_key", f"Toolweir knows no caller with this key. {_HOW}", status=407)
    else:
        error = DenialError("no_key", f"Toolweir needs a caller's key. {_HOW}", status=407)
    error.headers["Proxy-Authenticate"] = 'Basic realm="toolweir"'
    raise error


def present(headers: MutableMapping[str, str], key: str) -> None:
    """Replaces the program's own API keys, which the pipeline would take for the caller's."""
    # The pipeline sends the upstream's key in the header that the client chose.
    as_anthropic = "x-api-key" in headers and "authorization" not in headers
    for name in KEY_HEADERS:
        headers.pop(name, None)
    if as_anthropic:
        headers["x-api-key"] = key
    else:
        headers["Authorization"] = f"Bearer {key}"


def _presented(header: str) -> str:
    scheme, _, token = header.strip().partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    try:
        user, _, password = base64.b64decode(token.strip(), validate=True).decode().partition(":")
    except ValueError:
        return ""
    return (password or user) if scheme.lower() == "basic" else ""
