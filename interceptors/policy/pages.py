"""Keeps web pages away from the proxy.

Any page can make a browser call loopback, and by DNS rebinding read the answer. We rewrite Host on
the way upstream, which switches off the upstream's own defence, so the check falls to us.
"""

import re

from interceptors.errors import ProxyError
from interceptors.routing import is_loopback

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::\d{1,5})?")


def check_host_and_origin(host: str | None, origin: str | None) -> None:
    if host is not None:  # a browser always sends one
        match = _HOST.fullmatch(host)
        if not match or not is_loopback(match["address"] or match["name"]):
            raise ProxyError(
                403,
                "foreign_host",
                f"Toolweir does not answer to the Host {host[:100]!a}. Call it as localhost or 127.0.0.1.",
            )
    if origin is not None and origin.lower() != f"http://{host}".lower():
        raise ProxyError(
            403, "foreign_origin", f"Toolweir does not take calls from pages at {origin[:100]!a}."
        )
