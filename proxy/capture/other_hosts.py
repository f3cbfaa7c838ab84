"""Hosts that are no upstream: refused, or tunnelled where that opens nothing private to a stranger."""

import asyncio
import ipaddress
import socket

from interceptors.policy.model import OtherHosts, Policy
from interceptors.policy.upstreams import is_loopback
from interceptors.wire.errors import DenialError, ProxyError, quoted
from proxy.capture.targets import Address, upstreams_at


def may_tunnel(policy: Policy, key: str, place: Address) -> bool:
    return (
        policy.other_hosts is OtherHosts.TUNNEL
        and policy.caller_with(key) is not None
        and not upstreams_at(policy, place)
    )


def refusal(place: Address) -> DenialError:
    return DenialError(
        "other_host",
        f"Toolweir refused {quoted(str(place))}, which is no upstream. Add it under upstreams in the policy, "
        "list it in NO_PROXY, or set capture.other_hosts to tunnel.",
        rule=("capture", "other_hosts"),
    )


def own_port() -> DenialError:
    message = "That is Toolweir's capture port. Name it in HTTPS_PROXY, and call the upstream's own URL."
    return DenialError("capture_loop", message, status=400)


async def host_to_dial(host: str, port: int, *, client: str, listener: Address) -> str:
    """Raises ProxyError. `client` is the program's address, and `listener` the one that it called."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ProxyError(502, "host_unreachable", f"The host {quoted(host)} does not resolve.") from error
    addresses = [_unmapped(str(entry[4][0])) for entry in found]
    ours = any(each.is_loopback or each.is_unspecified or str(each) == listener.host for each in addresses)
    if ours and port == listener.port:
        raise own_port()
    if is_loopback(client):  # it could dial any of these itself
        return host
    # Otherwise a caller elsewhere could reach a model server on our loopback, around the policy.
    if ours or not all(each.is_global for each in addresses):
        message = f"Toolweir tunnels from other machines only to public addresses, unlike {quoted(host)}."
        raise DenialError("private_host", message)
    return str(addresses[0])  # a second look-up might give another answer


def _unmapped(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address
