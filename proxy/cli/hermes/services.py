"""The servers that Hermes's tools call: Herald's targets and direct endpoints, and MCP servers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from interceptors.policy.model import Capability
from interceptors.policy.upstreams import Kind
from interceptors.wire.exact_json import as_list, as_object
from proxy.cli.hermes.config import Config, dotted
from proxy.cli.hermes.home import Home
from proxy.cli.hermes.providers import Target
from proxy.core.call import PLUGIN
from proxy.core.credentials import KEY_HEADERS

_PROFILES, _DIRECT, _MCP = "hermes_herald.profiles", "hermes_herald.llm_direct", "mcp_servers"
# The plugin sets this variable, so the header says `on` only while the plugin runs.
WHILE_PLUGIN_RUNS = "${TOOLWEIR_PLUGIN}"
_BEARER = re.compile(r"bearer +(\S+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Service:
    name: str
    kind: Kind
    target: Target
    url_setting: str
    key_setting: str
    capabilities: tuple[Capability, ...]
    obstacle: str = ""
    """Why Toolweir can't stand in for it."""
    key_obstacle: str = ""
    """Why its key can't give way to a caller's."""
    plugin_setting: str = ""
    """For an MCP server, the header that has Toolweir's relay leave results to the plugin."""

    def presenting(self, key: str) -> str:
        """The value of `key_setting` with which Hermes sends that key."""
        return f"Bearer {key}" if self.kind is Kind.MCP else key


def services_of(home: Home, config: Config) -> Iterator[Service]:
    for name, entry in _entries(config, _PROFILES, "url"):
        listed = as_list(entry.get("capabilities"))
        granted = tuple(each for each in (Capability.DISPATCH, Capability.CHAT) if each in listed)
        yield _heralds(home, _PROFILES, name, entry, Kind.AGENT, granted)
    if is_on(config.get(f"{_DIRECT}.enabled")):
        for name, entry in _entries(config, f"{_DIRECT}.endpoints", "base_url"):
            yield _heralds(home, f"{_DIRECT}.endpoints", name, entry, Kind.MODEL, (Capability.INFER,))
    servers = dict(_entries(config, _MCP, "url"))
    for name, entry in servers.items():
        if str(entry.get("enabled")).lower() not in ("false", "0", "no", "off"):
            yield _mcp_server(home, name, entry, [each for each in servers.values() if each is not entry])


def is_on(value: object) -> bool:
    return str(value).lower() in ("true", "1", "yes", "on")


def _entries(config: Config, section: str, url_field: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    for name, entry in as_object(config.get(section)).items():
        if as_object(entry).get(url_field):
            yield name, entry


def _heralds(
    home: Home, section: str, name: Any, entry: dict[str, Any], kind: Kind, granted: tuple[Capability, ...]
) -> Service:
    field, place = "url" if kind is Kind.AGENT else "base_url", f"{section}.{dotted(name)}"
    target = Target(f"{section}.{name}", "", home.expand(entry[field]), str(entry.get("api_key") or ""))
    settings = f"{place}.{field}", f"{place}.api_key"
    return Service(str(name), kind, target, *settings, granted, _name_obstacle(name))


def _mcp_server(home: Home, name: Any, entry: dict[str, Any], others: list[dict[str, Any]]) -> Service:
    headers, place = as_object(entry.get("headers")), f"{_MCP}.{dotted(name)}"
    header = next((each for each in headers if str(each).lower() == "authorization"), "Authorization")
    bearer = _BEARER.fullmatch(str(headers.get(header) or "").strip())
    key_obstacle = ""
    if headers.get(header) and not bearer:
        key_obstacle = (
            "its Authorization header is not written as Bearer KEY, which is all that a policy can send"
        )
    elif taken := next(
        (each for each in headers if each != header and str(each).lower() in KEY_HEADERS), None
    ):
        key_obstacle = f"Toolweir would take its {taken} header for a caller's key. Send that as Bearer KEY"
    elif any(other.get("headers") is headers for other in others):
        key_obstacle = "it shares its headers with another server, by a YAML alias. Give it its own"
    return Service(
        str(name),
        Kind.MCP,
        Target(f"{_MCP}.{name}", "", home.expand(entry["url"]), bearer[1] if bearer else ""),
        f"{place}.url",
        f"{place}.headers.{header}",
        (Capability.TOOLS, Capability.RESOURCES, Capability.PROMPTS),
        _name_obstacle(name) or _transport_obstacle(entry),
        key_obstacle,
        f"{place}.headers.{PLUGIN}",
    )


def _name_obstacle(name: object) -> str:
    return "" if isinstance(name, str) else "YAML does not read its name as text. Put the name in quotes"


def _transport_obstacle(entry: dict[str, Any]) -> str:
    if entry.get("transport") == "sse":
        return "Toolweir does not relay the HTTP+SSE transport"
    if str(entry.get("auth")).strip().lower() == "oauth":
        return "Toolweir can't log in with OAuth"
    if entry.get("client_cert") or entry.get("ssl_verify", True) is not True:
        return "a policy has no place for its TLS settings"
    return ""
