"""Keeps web pages away from the proxy, unless the policy lists them.

Any page can make a browser call loopback, and by DNS rebinding read the answer. We rewrite Host on
the way upstream, which switches off the upstream's own defence, so the check falls to us.
"""

import re

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import is_loopback
from interceptors.wire.errors import DenialError, quoted

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]{1,255}))(?::\d{1,5})?")


def check_host_and_origin(policy: Policy, host: str | None, origin: str | None) -> None:
    if host is not None and not _is_ours(policy, host.lower()):  # a browser always sends one
        raise DenialError(
            "foreign_host",
            f"Toolweir does not answer to the Host {quoted(host)}. "
            "Call it as localhost or 127.0.0.1, or list that name under hosts in the policy.",
        )
    own = (f"http://{host}".lower(), f"https://{host}".lower())
    if origin is not None and origin.lower() not in own and origin.lower() not in policy.origins:
        raise DenialError(
            "foreign_origin",
            f"Toolweir does not take calls from pages at {quoted(origin)}. "
            "To allow them, list that under origins in the policy.",
        )


def _is_ours(policy: Policy, host: str) -> bool:
    if not (match := _HOST.fullmatch(host)):
        return False
    name = match["address"] or match["name"]
    return is_loopback(name) or name in policy.hosts or host in policy.hosts
