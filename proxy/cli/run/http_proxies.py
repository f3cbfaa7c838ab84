"""The user's HTTP proxies. Toolweir goes through the one that the agent would have gone through."""

import urllib.request
from collections.abc import Mapping

import click

from interceptors.policy.upstreams import Upstream

_DIRECT = ("no_proxy", "NO_PROXY")
_ROUTES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY")
VARIABLES = (*_ROUTES, *_DIRECT)


def proxy_for(upstream: Upstream, variables: Mapping[str, str]) -> str | None:
    url = _either_case(variables, f"{upstream.origin.partition(':')[0]}_proxy")
    direct = {"no": _either_case(variables, "no_proxy")}
    if not (url and upstream.remote) or urllib.request.proxy_bypass_environment(upstream.host, direct):  # type: ignore[attr-defined]
        return None
    scheme, has_scheme, _ = url.partition("://")
    if has_scheme and scheme.lower() not in ("http", "https"):
        raise click.ClickException(
            f"Toolweir can't reach {upstream.host} by a {scheme} proxy; name an HTTP one in HTTPS_PROXY"
        )
    return url if has_scheme else f"http://{url}"


def with_all_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """For an agent that heeds ALL_PROXY. Those written in JavaScript don't."""
    general = _either_case(variables, "all_proxy")
    return {**variables} | {name: _either_case(variables, name) or general for name in _ROUTES}


def keeping_loopback_direct(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables to change, or the agent would ask the user's proxy for a port of this machine."""
    if not any(map(with_all_proxy(variables).get, _ROUTES)):
        return {}
    given = {name: variables.get(name) or _either_case(variables, name) for name in _DIRECT}
    return {
        name: hosts if hosts == "*" or "127.0.0.1" in hosts.split(",") else f"{hosts},127.0.0.1".lstrip(",")
        for name, hosts in given.items()
    }


def _either_case(variables: Mapping[str, str], name: str) -> str:
    return variables.get(name.lower()) or variables.get(name.upper(), "")
