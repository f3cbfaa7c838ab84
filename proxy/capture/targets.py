"""Which upstream a captured URL belongs to, and the /to/NAME path that leads back to that URL."""

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from interceptors.policy.model import Caller, Policy
from interceptors.policy.upstreams import Kind, Upstream


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def at(cls, host: str, port: int) -> "Address":
        """Equal for the usual spellings of one host."""
        host = host.lower().removesuffix(".")
        host = host if host.isascii() else host.encode("idna").decode()
        return cls("127.0.0.1" if host == "localhost" else host, port)

    @classmethod
    def of(cls, url: str) -> "Address":
        parts = urlsplit(url)
        return cls.at(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def upstreams_at(policy: Policy, place: Address) -> list[Upstream]:
    return [each for each in policy.upstreams.values() if Address.of(each.origin) == place]


def pipeline_target(
    policy: Policy, caller: Caller | None, scheme: str, place: Address, target: str
) -> str | None:
    """`target` is the raw path and query. Of several upstreams, the one with the longest base path wins."""
    path, _, query = target.partition("?")
    found = [
        (upstream, *match)
        for upstream in upstreams_at(policy, place)
        if upstream.origin.startswith(f"{scheme}://") and (match := _within(upstream, path))
    ]
    if not found:
        return None
    routes = caller.routes if caller else {}
    upstream, _, within = max(
        found, key=lambda each: (len(each[1]), each[0].name in routes, each[0].kind is not Kind.MCP)
    )
    if upstream.query:  # the pipeline adds it again
        query = "&".join(part for part in query.split("&") if part not in upstream.query.split("&"))
    return f"/to/{upstream.name}{within}{'?' if query else ''}{query}"


def _within(upstream: Upstream, path: str) -> tuple[str, str] | None:
    """The part of `path` that matched, and the path within the upstream.

    Each guess is put through `url_for`, so a call can only ever go to the URL that the program asked for.
    """
    base, plain = upstream.base_path, replace(upstream, query="")
    for prefix in (base, base.rstrip("/").rpartition("/")[0]):
        rest = path.removeprefix(prefix)
        if path.startswith(prefix) and rest[:1] in ("", "/"):
            for within in (f"/v1{rest}", rest):
                if plain.url_for(within) == upstream.origin + path:
                    return prefix, within
    return ("/", "") if (base, path) == ("", "/") else None
