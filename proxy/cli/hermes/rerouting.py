"""Sends Hermes's fallbacks, side tasks and subagents through Toolweir.

Hermes answers a refusal by sending the whole conversation to the next provider that it has. So one that
goes around Toolweir undoes the policy.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from interceptors.policy.model import Policy
from interceptors.policy.upstreams import Kind, Upstream
from proxy.cli.hermes.providers import Target

_OTHER_APIS = re.compile(r"anthropic|codex|responses|bedrock|vertex|google|copilot")


@dataclass(slots=True)
class Rerouting:
    url: str
    """Toolweir's."""
    main: Target
    """The main model as it will be, behind Toolweir."""
    main_server: str
    policy: Policy | None
    edits: dict[str, Any] = field(default_factory=dict)
    obstacles: list[str] = field(default_factory=list)

    def add(self, target: Target) -> None:
        if target.is_automatic:
            self.edits[f"{target.path}.provider"] = "main"
        elif obstacle := self._obstacle(target):
            self.obstacles.append(f"{target.setting} goes straight to {target.label}, and {obstacle}")
        else:
            upstream = self._upstream_of(target)
            is_ours = not upstream or upstream.api_key or (self.policy and self.policy.callers)
            fields = {
                "provider": "custom",
                "base_url": f"{self.url}/to/{upstream.name}/v1" if upstream else self.main.url,
                "api_key": self.main.key if is_ours else target.key,
            }
            self.edits |= {f"{target.path}.{name}": value for name, value in fields.items() if value}

    def _obstacle(self, target: Target) -> str:
        if not target.url:
            return "only Hermes knows that provider's address. Give it a base_url, or remove it"
        if _OTHER_APIS.search(f"{target.provider} {target.api_mode} {target.url}".lower()):
            return f"it may not speak Chat Completions. Point it at {self.url}/to/NAME yourself, or remove it"
        if not (target.model or target.provider in ("", "auto", "custom")):
            return "only Hermes knows that provider's default model. Name a model there"
        if self._upstream_of(target) or _address(target.url) == _address(self.main_server):
            return ""
        if self.policy:
            return "the policy has no model upstream with that URL. Add one, and a route to it"
        return "Toolweir needs an upstream for it. Add one to a policy, and give that as --policy"

    def _upstream_of(self, target: Target) -> Upstream | None:
        return next(iter(model_upstreams_at(self.policy, target.url)), None)


def model_upstreams_at(policy: Policy | None, url: str) -> list[Upstream]:
    upstreams = policy.upstreams.values() if policy else ()
    return [each for each in upstreams if each.kind is Kind.MODEL and each.address == _address(url)]


def _address(url: str) -> str:
    try:
        return Upstream.parse("", url).address
    except ValueError:
        return url
