"""Ends the open calls that a new policy would refuse. All others go on under the one that admitted them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from interceptors.policy.authorise import authorise
from interceptors.policy.model import Policy
from interceptors.wire.errors import DenialError, ProxyError
from proxy.core.call import Routed
from proxy.relays.base import Relay


class Revocations:
    def __init__(self) -> None:
        self._deadlines: dict[Relay, asyncio.Timeout] = {}

    @contextlib.asynccontextmanager
    async def watching(self, relay: Relay) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadlines[relay] = deadline
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            route = f"{relay.call.caller.name} to '{relay.call.ask.upstream}'"
            message = f"Toolweir ended a call from {route}: the policy was changed, and no longer allows it."
            raise DenialError("route_revoked", message) from None
        finally:
            self._deadlines.pop(relay, None)

    def enforce(self, policy: Policy) -> None:
        for relay in [each for each in self._deadlines if policy.callers and not _allowed(policy, each.call)]:
            self._deadlines.pop(relay).reschedule(0)


def _allowed(policy: Policy, call: Routed) -> bool:
    caller = policy.caller_with(call.key)
    if caller is None:
        return False
    try:
        authorise(policy, caller, call.ask)
    except ProxyError:
        return False
    return True
