"""Finds the Toolweir for an agent's model servers, or has one started.

An agent's login must reach only the server that it would have reached. So a running proxy is used only for
the URLs that are among its upstreams.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from interceptors.outputs.handover import PROTOCOL
from interceptors.policy.outputs import Mode
from interceptors.policy.upstreams import Upstream
from interceptors.wire.exact_json import as_object, as_text
from proxy.cli.doctor import probe
from proxy.cli.run import http_proxies, own_proxy

_KEY, _POLICY = "TOOLWEIR_API_KEY", "TOOLWEIR_POLICY"


@dataclass(frozen=True, slots=True)
class Proxy:
    url: str
    base_urls: Mapping[str, str]
    """What the agent is to use in place of each of its own."""
    digests: bool
    notice: str


@dataclass(frozen=True, slots=True)
class Finder:
    url: str
    insists: bool
    """The user has named this proxy, so no other will do."""
    separate: bool
    data: str

    def find(
        self,
        agent: str,
        wanted: Sequence[str],
        others: Sequence[str] = (),
        *,
        owner: int = 0,
        variables: Mapping[str, str] = os.environ,
    ) -> Proxy:
        """One for any of the `wanted` base URLs, which takes as many of the `others` as it can.

        If it is started here, it lives as long as the process `owner`, by default this one, and goes
        through the HTTP proxies that the agent's `variables` name.
        """
        upstreams = {url: _parsed(agent, url) for url in (*wanted, *others)}
        for upstream in (upstreams[url] for url in wanted):
            if (upstream.is_nearby or upstream.origin == self.url) and (
                greeting := _greeting(upstream.origin)
            ):
                same = {url: url for url, each in upstreams.items() if each.origin == upstream.origin}
                return _found(upstream.origin, same, greeting, f"{agent} already uses the Toolweir at")
            if upstream.address.startswith(f"{self.url}/") or upstream.address == self.url:
                raise click.ClickException(
                    f"{agent} is set to use {self.url}, and no Toolweir answers there; start it"
                )
        greeting = None if self.separate else _greeting(self.url)
        base_urls = self._base_urls_there(agent, [*upstreams]) if greeting else {}
        if greeting and not base_urls.keys().isdisjoint(wanted):
            return _found(self.url, base_urls, greeting, f"{agent} goes through the Toolweir at")
        fronted = ", ".join(dict.fromkeys(upstreams[url].origin for url in wanted))
        if self.insists and not self.separate:
            lacking = f"the Toolweir at {self.url} has no upstream for {fronted}, which {agent} uses; add one"
            raise click.ClickException(
                lacking if greeting else f"no Toolweir answers at {self.url}; start it"
            )
        if os.environ.get(_POLICY) and not self.separate:
            raise click.ClickException(
                f"{_POLICY} is set, and no Toolweir at {self.url} has an upstream for {fronted}; "
                "start toolweir serve with one, or go around that policy with --separate"
            )
        routed = {
            url: replace(each, via=http_proxies.proxy_for(each, variables)) for url, each in upstreams.items()
        }
        url, base_urls = own_proxy.start(routed, Path(self.data), owner or os.getpid())
        words = f"{agent} reaches {fronted} through a Toolweir of its own, at"
        return _found(url, base_urls, _greeting(url) or probe.Probed(), words)

    def _base_urls_there(self, agent: str, urls: Sequence[str]) -> dict[str, str]:
        headers = {"Content-Type": "application/json", **probe.bearer(os.environ.get(_KEY))}
        answer = probe.ask(
            f"{self.url}/plugin/upstreams", headers, "POST", json.dumps({"urls": urls}).encode()
        )
        if answer.status in (401, 403):
            raise click.ClickException(
                f"the Toolweir at {self.url} has callers, so it does not take {agent}'s own login; "
                f"give {agent} that address and a caller's key, or go around its policy with --separate"
            )
        if answer.status != 200:
            raise click.ClickException(f"the Toolweir at {self.url} is of another version; restart it")
        return {url: self.url + as_text(path) for url, path in as_object(answer.fields.get("paths")).items()}


def _parsed(agent: str, url: str) -> Upstream:
    try:
        upstream = Upstream.parse("", url)
    except ValueError as error:
        raise click.ClickException(f"Toolweir can't use {agent}'s base URL: {error}") from error
    if upstream.query:
        raise click.ClickException(f"Toolweir can't use {agent}'s base URL, since it has a query")
    return upstream


def _greeting(url: str) -> probe.Probed | None:
    """None unless a Toolweir answers there. The key is sent only once that is known."""
    answer = probe.ask(f"{url}/plugin", {})
    if 'realm="toolweir"' in answer.headers.get("www-authenticate", ""):
        return probe.ask(f"{url}/plugin", probe.bearer(key)) if (key := os.environ.get(_KEY)) else answer
    return answer if answer.fields.get("protocol") == PROTOCOL else None


def _found(url: str, base_urls: Mapping[str, str], greeting: probe.Probed, words: str) -> Proxy:
    notice = f"toolweir: {words} {url}. Console: {url}/console"
    if greeting.status == 401:
        notice += f"\ntoolweir: to have long output stored whole, put the agent's key in {_KEY}"
    digests = any(greeting.fields.get("mode") == mode for mode in Mode if mode.digests)
    return Proxy(url, base_urls, digests, notice)
