"""Asks a model server for its window, and whether it does its own inference."""

import asyncio
from typing import Any

from interceptors.conversation import windows
from interceptors.conversation.windows import KnownServers, ServerFacts
from interceptors.policy.upstreams import Upstream
from interceptors.wire import exact_json
from interceptors.wire.errors import ProxyError
from proxy.core.call import Authorised
from proxy.transport.upstream import UpstreamClient

# A call waits for the answer, so a server that is slow to give it goes without.
_ANSWER_SECONDS = 2
_OF_ANY_SERVER = (windows.MODELS,)
_OF_A_NEARBY_ONE = (
    (windows.MODELS, windows.PROPS),
    (windows.OLLAMA_MODELS, windows.OLLAMA_LOADED, windows.LM_STUDIO_MODELS),
)


async def ask(
    client: UpstreamClient, upstream: Upstream, path: str, key: str, question: dict[str, str] | None = None
) -> dict[str, Any]:
    """The server's JSON, or nothing if it gives none in time."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return exact_json.load_object(await client.fetch(upstream, path, key, question))
    except (ProxyError, TimeoutError):
        return {}


class ServerProbe:
    def __init__(self, client: UpstreamClient, known: KnownServers) -> None:
        self._client = client
        self._known = known
        self._asking: dict[tuple[str, str], asyncio.Task[ServerFacts]] = {}

    async def facts(self, call: Authorised) -> ServerFacts:
        """Of the server and the model that the call goes to. Calls that come together share one question."""
        upstream, name = call.grant.upstream, (call.ask.upstream, call.model)
        if (known := self._known.of(upstream, call.model)) and known.is_fresh:
            return known
        if name not in self._asking:
            self._asking[name] = asyncio.create_task(
                self._ask(upstream, call.model, call.key_for(call.grant))
            )
            self._asking[name].add_done_callback(lambda _: self._asking.pop(name))
        return await asyncio.shield(self._asking[name])

    async def _ask(self, upstream: Upstream, model: str, key: str) -> ServerFacts:
        answers: dict[str, dict[str, Any]] = {}
        facts = ServerFacts()
        for paths in _OF_A_NEARBY_ONE if upstream.is_nearby else [_OF_ANY_SERVER]:
            if not facts.window:
                found = await asyncio.gather(*(ask(self._client, upstream, path, key) for path in paths))
                answers |= dict(zip(paths, found, strict=True))
                facts = windows.facts_in(answers, model)
        self._known.note(upstream, model, facts)
        return facts
