"""Checks a model's name with the agent it is sent to. Hermes would silently run its default instead."""

import asyncio
import time
from dataclasses import dataclass

from interceptors.policy.authorise import Grant, means_default
from interceptors.policy.model import hash_key
from interceptors.wire import exact_json
from interceptors.wire.errors import DenialError, ProxyError, quoted
from interceptors.wire.exact_json import as_list, as_object, as_text
from proxy.transport.upstream import UpstreamClient
from storage.recent import Recent

_FRESH_SECONDS = 30
# An alias that was just added should work, but a typo in a loop shouldn't be one more call each time.
_FRESH_FOR_A_MISS_SECONDS = 2
_REMEMBERED_AGENTS = 1024


@dataclass(frozen=True, slots=True)
class _Listing:
    asked: float
    roots: asyncio.Task[dict[str, str] | ProxyError]


class AgentModels:
    def __init__(self, client: UpstreamClient) -> None:
        self._client = client
        self._listings: Recent[bytes, _Listing] = Recent(_REMEMBERED_AGENTS)

    async def resolve(self, caller: str, grant: Grant, key: str, model: str) -> str:
        """The model that the agent will run under this name, or "default"."""
        if means_default(grant.upstream, model):
            return "default"
        for seconds in (_FRESH_SECONDS, _FRESH_FOR_A_MISS_SECONDS):
            roots = await self._roots(grant, key, seconds)
            if not isinstance(roots, ProxyError) and model in roots:
                return roots[model]
        refused = f"Toolweir refused a call from {caller} to '{grant.upstream.name}'"
        if isinstance(roots, ProxyError):
            message = f"{refused}: it could not verify the model {quoted(model)}. {roots.message}"
            raise ProxyError(502, "model_unverified", message)
        known = ", ".join(
            quoted(name) for name in roots if grant.route.models is None or name in grant.route.models
        )
        raise DenialError(
            "unknown_model",
            f"{refused}: its /v1/models does not list the model {quoted(model)}. "
            f"Name no model to get its default, or one of these: {known[:500] or 'none'}.",
        )

    async def _roots(self, grant: Grant, key: str, seconds: float) -> dict[str, str] | ProxyError:
        """Calls that come together share one question."""
        name = hash_key(f"{grant.upstream} {key}")
        listing = self._listings.get(name)
        if listing is None or (listing.roots.done() and time.monotonic() - listing.asked > seconds):
            listing = _Listing(time.monotonic(), asyncio.create_task(self._ask(grant, key)))
            self._listings.put(name, listing)
        return await asyncio.shield(listing.roots)

    async def _ask(self, grant: Grant, key: str) -> dict[str, str] | ProxyError:
        try:
            listed = exact_json.load_object(await self._client.fetch(grant.upstream, "/v1/models", key))
        except ProxyError as error:
            return error
        return {
            as_text(entry.get("id")): as_text(entry.get("root")) if entry.get("parent") else "default"
            for entry in map(as_object, as_list(listed.get("data")))
            if entry.get("root") or not entry.get("parent")
        }
