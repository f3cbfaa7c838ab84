"""Answers a client that asks which models there are, where the policy's aliases stand for them."""

import asyncio
from typing import Any

from interceptors.policy import discovery, ollama_discovery
from interceptors.policy.discovery import Offered
from interceptors.policy.ollama_discovery import LIST, SHOW, VERSION
from proxy.core.call import Received
from proxy.relays.servers import ask
from proxy.transport.upstream import UpstreamClient


class Discovery:
    def __init__(self, client: UpstreamClient) -> None:
        self._client = client

    async def answer(self, call: Received) -> dict[str, Any] | None:
        """None if the upstream is to answer."""
        policy, method, path = call.policy, call.request.method, call.request.path.rstrip("/")
        if path in (LIST, SHOW) and discovery.hides_probes(policy) and discovery.is_probe(method, path):
            offered = discovery.offered_to(policy, call.caller)
            if described := await (self._list(call, offered) if path == LIST else self._show(call, offered)):
                return described
        return discovery.answer(policy, call.caller, method, path)

    async def _list(self, call: Received, offered: dict[str, Offered]) -> dict[str, Any] | None:
        """Only those on Ollama. Hermes takes any list here to mean that the server is one."""
        by_upstream = {each.alias.upstream: each for each in offered.values()}
        answers = await asyncio.gather(
            *(self._from_ollama(call, each, LIST) for each in by_upstream.values())
        )
        tags = {name: answer for name, answer in zip(by_upstream, answers, strict=True) if "models" in answer}
        there = [each for each in offered.values() if each.alias.upstream in tags]
        return (
            {"models": [ollama_discovery.listed(each, tags[each.alias.upstream]) for each in there]}
            if there
            else None
        )

    async def _show(self, call: Received, offered: dict[str, Offered]) -> dict[str, Any] | None:
        name = call.payload.text("model") or call.payload.text("name")
        if (asked := offered.get(name) or offered.get(name.removesuffix(":latest"))) is None:
            return None
        described = await self._from_ollama(call, asked, SHOW, {"model": asked.alias.model})
        return ollama_discovery.shown(asked, described) if described else None

    async def _from_ollama(
        self, call: Received, offered: Offered, path: str, question: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Nothing from any other server. Some imitate these two routes, but not Ollama's version."""
        upstream, key = offered.grant.upstream, call.key_for(offered.grant)
        is_ollama = "version" in await ask(self._client, upstream, VERSION, key)
        return await ask(self._client, upstream, path, key, question) if is_ollama else {}
