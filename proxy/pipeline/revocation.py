"""Ends the open calls that a new policy would refuse. All others go on under the one that admitted them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from interceptors.policy.authorise import authorise
from interceptors.policy.model import Policy
from interceptors.wire.errors import DenialError, ProxyError
from proxy.core.call import Call


class Revocations:
    def __init__(self) -> None:
        self._deadlines: dict[Call, asyncio.Timeout] = {}

    @contextlib.asynccontextmanager
    async def watching(self, call: Call) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadlines[call] = deadline
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            route = f"{call.caller_name} to '{call.upstream_name}'"
            message = f"Toolweir ended a call from {route}: the policy was changed, and no longer allows it."
            raise DenialError("route_revoked", message) from None
        finally:
            self._deadlines.pop(call, None)

    def enforce(self, policy: Policy) -> None:
        for call in [call for call in self._deadlines if policy.callers and not _allowed(policy, call)]:
            self._deadlines.pop(call).reschedule(0)


def _allowed(policy: Policy, call: Call) -> bool:
    caller = policy.caller_with(call.key)
    if caller is None or call.ask is None:
        return False
    try:
        authorise(policy, caller, call.ask)
    except ProxyError:
        return False
    return True
