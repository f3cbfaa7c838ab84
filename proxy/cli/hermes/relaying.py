"""Sends Herald's calls, and those to MCP servers, through Toolweir."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from interceptors.policy.model import Caller, Policy
from interceptors.policy.upstreams import Kind, Upstream, split_target
from proxy.cli.hermes.services import WHILE_PLUGIN_RUNS, Service
from proxy.config.settings import UNSET
from proxy.config.starter import name_for


@dataclass(slots=True)
class Relaying:
    url: str
    """Toolweir's."""
    key: str
    """Hermes's there, as the config writes it."""
    earlier: dict[str, Any]
    """The `url` and `key` that setup last used."""
    policy: Policy | None
    caller: Caller | None
    edits: dict[str, Any] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    chats: dict[str, str] = field(default_factory=dict)
    """The upstream of each Herald profile."""

    def add(self, service: Service) -> None:
        target = service.target
        ours = next(filter(target.goes_through, (self.url, self.earlier.get("url") or self.url)), None)
        if ours:
            path = urlsplit(target.url).path.removeprefix(urlsplit(ours).path)
            upstream = self.policy.upstreams.get(split_target(path)[0] or "") if self.policy else None
            self._keep_up(service, upstream, None if ours == self.url else path)
        elif obstacle := self._obstacle(service, upstream := self._upstream_of(service)):
            self.obstacles.append(f"{target.setting} goes straight to {target.label}, and {obstacle}")
            return
        elif upstream:
            version = "/v1" * (service.kind is Kind.MODEL)
            self.edits[service.url_setting] = f"{self.url}/to/{upstream.name}{version}"
            self._present_key(service)
        if service.plugin_setting:
            self.edits[service.plugin_setting] = WHILE_PLUGIN_RUNS
        if upstream and service.kind is Kind.AGENT:
            self.chats[service.name] = upstream.name

    def _keep_up(self, service: Service, upstream: Upstream | None, moved_path: str | None) -> None:
        """It leads to Toolweir already, but Toolweir's address, or Hermes's key there, may have changed."""
        if moved_path is not None:
            self.edits[service.url_setting] = self.url + moved_path
        if service.target.key and service.target.key == self.earlier.get("key"):
            self.edits[service.key_setting] = service.presenting(self.key) if self.key else None
        elif upstream and service.target.key != self.key:
            if obstacle := self._key_obstacle(service, upstream):
                self.notes.append(f"{service.target.setting} keeps its key, as {obstacle}.")
            else:
                self._present_key(service)

    def _present_key(self, service: Service) -> None:
        """Without callers Toolweir needs no key, and passes Hermes's on if it has none of its own."""
        if self.policy and self.policy.callers:
            self.edits[service.key_setting] = service.presenting(self.key)
            if variable := re.fullmatch(r"\$\{(\w+)\}", service.target.key):
                self.notes.append(
                    f"The policy now supplies the key of {service.name}. Once Toolweir has it, take "
                    f"{variable[1]} out of Hermes's .env, so that the agent can't go around. "
                    "After --undo, put it back."
                )

    def _obstacle(self, service: Service, upstream: Upstream | None) -> str:
        if service.obstacle:
            return service.obstacle
        if not self.policy:
            return "Toolweir needs an upstream for it. Give --policy a file from policy init --from-hermes"
        if not upstream:
            return f"the policy has no {service.kind} upstream with that URL. Add one, and a route to it"
        if self.caller and service.capabilities and upstream.name not in self.caller.routes:
            return f"the policy gives {self.caller.name} no route to {upstream.name}. Add one"
        return self._key_obstacle(service, upstream)

    def _key_obstacle(self, service: Service, upstream: Upstream) -> str:
        if not (self.policy and self.policy.callers):
            return service.key_obstacle if upstream.api_key else ""
        if not self.caller:
            key = self.key if self.key.startswith("${") else "Hermes's key"
            return f"{key} belongs to none of the policy's callers. Name a caller's variable with --key-env"
        if service.kind is Kind.MODEL and not self.key.startswith("${"):
            return "Herald takes only a variable as its key. Name one with --key-env"
        route = self.caller.routes.get(upstream.name)
        if service.target.key and not (upstream.api_key or (route and route.api_key)):
            return f"its key would be lost. Give the upstream {upstream.name} an api_key"
        return service.key_obstacle

    def _upstream_of(self, service: Service) -> Upstream | None:
        try:
            own = Upstream.parse(name_for(service.name), service.target.url, service.kind)
        except ValueError:
            return None
        routes = self.caller.routes if self.caller else {}
        upstreams = self.policy.upstreams.values() if self.policy else ()
        same = [each for each in upstreams if _may_be(each, own)]
        return max(same, key=lambda each: (each.name in routes, each.name == own.name), default=None)


def _may_be(upstream: Upstream, own: Upstream) -> bool:
    """A URL that holds a secret is in a variable, which this shell may lack. Then the name decides."""
    if upstream.kind is not own.kind:
        return False
    if upstream.host.endswith(UNSET):
        return upstream.name == own.name
    is_same_query = upstream.query == own.query or upstream.query.endswith(UNSET) or not own.query
    return upstream.address.rstrip("/") == own.address.rstrip("/") and is_same_query
