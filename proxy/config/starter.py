"""A first policy. No secret is copied into it."""

import json
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from interceptors.policy.model import Capability
from interceptors.policy.upstreams import Kind, Upstream
from proxy.config.settings import DEFAULT_PORT

PROXY = f"http://127.0.0.1:{DEFAULT_PORT}"
MODEL_UPSTREAM = "local"
_USUAL_MODEL_SERVER = "http://127.0.0.1:8080/v1"
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_NEW_KEY = "$(openssl rand -hex 24)"


@dataclass(frozen=True, slots=True)
class Secret:
    """Two are equal if their values are, since each Hermes home has its own variables."""

    written: str = field(compare=False, repr=False)
    value: str = field(repr=False)
    home: Path = field(compare=False)


@dataclass(slots=True)
class _Server:
    kind: Kind
    identity: tuple[str, str] = field(repr=False)
    url: str
    key: Secret | None
    key_reference: str


@dataclass(slots=True)
class _Route:
    key_reference: str
    capabilities: list[Capability] = field(default_factory=list)


@dataclass(slots=True)
class _Caller:
    variable: str
    allow_self: bool
    routes: dict[str, _Route] = field(default_factory=dict)


class Starter:
    """Add every caller before any upstream: one with a caller's name counts as that caller itself."""

    def __init__(self) -> None:
        self.callers: dict[str, _Caller] = {}
        self.upstreams: dict[str, _Server] = {}
        self.steps: list[str] = []
        self.last_steps: list[str] = []
        """Those for when the proxy runs."""
        self._exports: dict[str, str] = {}
        self._secrets: dict[str, Secret] = {}

    def add_caller(self, name: str, *, allow_self: bool = False) -> str:
        """Returns the name that it gets."""
        name = _unused(name_for(name), self.callers, "-")
        self.callers[name] = _Caller(self._export(_variable(name, "TOOLWEIR_KEY"), _NEW_KEY), allow_self)
        return name

    def add_upstream(
        self,
        name: str,
        kind: Kind,
        url: str,
        key: Secret | None,
        *,
        is_caller: bool = False,
        is_url_secret: bool = False,
    ) -> str:
        """Returns its name, which is an earlier one's if that is the same server."""
        parsed = Upstream.parse("", url, kind)
        identity = parsed.address.rstrip("/"), parsed.query
        for known, server in self.upstreams.items():
            if (server.kind, server.identity) == (kind, identity):
                return known
        name = _unused(name_for(name), [*self.upstreams, *(() if is_caller else self.callers)], "-")
        if is_url_secret:
            url = self._reference(name, "URL", "its URL, which may hold a key")
        elif parsed.query:
            url = f"{url.partition('?')[0]}?{self._reference(name, 'QUERY', 'what follows ? in its URL')}"
        self.upstreams[name] = _Server(kind, identity, url, key, self._key_reference(name, key))
        return name

    def add_route(
        self,
        caller: str,
        name: str,
        kind: Kind,
        url: str,
        key: Secret | None,
        capabilities: Sequence[Capability],
        **traits: bool,
    ) -> None:
        """With its upstream. A caller that has another key for a known server keeps that, on its route."""
        name, routes = self.add_upstream(name, kind, url, key, **traits), self.callers[caller].routes
        if capabilities and name not in routes:
            is_own = key != self.upstreams[name].key
            routes[name] = _Route(self._key_reference(name, key) if is_own else "")
        for capability in capabilities:
            if capability not in routes[name].capabilities:
                routes[name].capabilities.append(capability)

    def text(self) -> str:
        models = [name for name, server in self.upstreams.items() if server.kind is Kind.MODEL]
        lines = [
            "version: 1",
            *([f"default_upstream: {models[0]}"] if len(models) > 1 else []),
            "",
            "upstreams:",
        ]
        for name, server in self.upstreams.items():
            entry = f"kind: {server.kind}, url: {json.dumps(server.url)}{_api_key(server.key_reference)}"
            lines.append(f"  {name}: {{{entry}}}")
        lines += ["", "callers:"]
        for name, caller in self.callers.items():
            lines += [f"  {name}:", f'    key: "${{{caller.variable}}}"']
            lines += ["    allow_self: true"] * caller.allow_self
            lines += ["    max_hops: 4", *["    routes:  # no entry, no call"] * bool(caller.routes)]
            for to, route in caller.routes.items():
                granted = ", ".join(route.capabilities)
                lines.append(f"      {to}: {{capabilities: [{granted}]{_api_key(route.key_reference)}}}")
        admin, variable = self._admin()
        return "\n".join([*lines, f"  {admin}:", f'    key: "${{{variable}}}"', "    admin: true", ""])

    def instructions(self, file: str) -> str:
        values = {self._admin()[1]: _NEW_KEY} | self._exports
        exports = [f"  export {name}={value}" for name, value in values.items()]
        start = f"Start it with: toolweir serve --policy {file}"
        return "\n".join(["Set these where Toolweir runs:", *exports, *self.steps, start, *self.last_steps])

    def _admin(self) -> tuple[str, str]:
        taken = [name.lower() for name in self.callers]
        name = _unused("admin" if "operator" in taken else "operator", taken, "-")
        return name, _unused(_variable(name, "TOOLWEIR_KEY"), self._exports, "_")

    def _key_reference(self, name: str, key: Secret | None) -> str:
        if key is None:
            return ""
        if not (given := _VARIABLE.fullmatch(key.written)):
            return self._reference(name, "API_KEY", f"its key, from the config in {key.home}")
        if self._secrets.get(given[1]) == key:
            return key.written
        variable = self._export(given[1], f"...  # for {name}: {given[1]}, from {key.home / '.env'}")
        self._secrets[variable] = key
        return f"${{{variable}}}"

    def _reference(self, name: str, suffix: str, source: str) -> str:
        variable = self._export(_variable(name, suffix), f"...  # for {name}: {source}")
        return f"${{{variable}}}"

    def _export(self, variable: str, value: str) -> str:
        variable = _unused(variable, self._exports, "_")
        self._exports[variable] = value
        return variable


def plain(url: str | None, caller: str | None) -> Starter:
    starter = Starter()
    name = starter.add_caller(caller or "agent")
    starter.add_route(name, MODEL_UPSTREAM, Kind.MODEL, url or _USUAL_MODEL_SERVER, None, [Capability.INFER])
    variable = starter.callers[name].variable
    starter.steps.append(f"Give the agent the base URL {PROXY}/v1, and {variable} as its API key.")
    return starter


def name_for(text: str) -> str:
    """The nearest name that a policy accepts."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")[:60] or "agent"


def _unused(name: str, taken: Container[str], joint: str) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}{joint}{number}"
    return free


def _api_key(reference: str) -> str:
    return f', api_key: "{reference}"' if reference else ""


def _variable(name: str, suffix: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", f"{name.upper()}_{suffix}")
