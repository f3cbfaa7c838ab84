"""Upstreams, and how a client's path becomes an upstream's URL."""

import enum
import ipaddress
import re
import shutil
from dataclasses import dataclass, field, replace
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from interceptors.wire.errors import DenialError

QUEUE = 256

_PRIVATE_DOMAINS = (".local", ".lan", ".internal", ".home.arpa", ".localhost", ".svc", ".ts.net")
_VERSION_SEGMENT = re.compile(r"/v\d+\w*(?:/|$)")


class Kind(enum.StrEnum):
    MODEL = "model"
    AGENT = "agent"
    MCP = "mcp"


class Lane(enum.StrEnum):
    RUNTIME = "runtime"
    IMPROVEMENT = "improvement"


@dataclass(frozen=True, slots=True)
class Program:
    """An MCP server that speaks stdio. Two are equal if a process of one would do for the other."""

    command: tuple[str, ...] = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    max_sessions: int = field(default=32, compare=False)
    idle_seconds: float = field(default=1800, compare=False)

    @property
    def is_installed(self) -> bool:
        return bool(shutil.which(self.command[0], path=dict(self.env).get("PATH")))

    @property
    def secrets(self) -> list[str]:
        """Any value may be one, but for a path, which messages need."""
        return [value for _, value in self.env if not value.startswith("/")]


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str
    origin: str
    base_path: str
    query: str = field(default="", repr=False)
    remote: bool = False
    """What is sent to it leaves this machine."""
    kind: Kind = Kind.MODEL
    lane: Lane = Lane.RUNTIME
    api_key: str | None = field(default=None, repr=False)
    stall_seconds: float | None = None
    context: int | None = None
    """The window of its models, in tokens."""
    warm: bool | None = None
    """Whether it gets warm-ups. None leaves that to what the server is."""
    slots: int | None = None
    """How many calls it gets at once."""
    queue: int = QUEUE
    """How many more may wait."""
    fallback: str | None = None
    program: Program | None = None
    """Toolweir starts it, so it has no URL."""
    via: str | None = field(default=None, repr=False)
    """The URL of the HTTP proxy through which it is reached."""

    @classmethod
    def running(cls, name: str, program: Program) -> "Upstream":
        return cls(name, "stdio:", f"/{name}", kind=Kind.MCP, program=program)

    @classmethod
    def parse(cls, name: str, url: str, kind: Kind = Kind.MODEL) -> "Upstream":
        """Raises ValueError, which never repeats the URL: it may hold a secret."""
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            netloc = parts.netloc.encode("idna").decode()
        except ValueError:
            usable = False
        if not usable or re.search(r"\s", url.strip()):
            raise ValueError("expected a URL such as http://127.0.0.1:8080/v1")
        if "@" in netloc:
            raise ValueError("the URL must not hold a user name or password")
        path = quote(parts.path if kind is Kind.MCP else parts.path.rstrip("/"), safe="/%:@")
        remote = not is_loopback(parts.hostname or "")
        return cls(name, f"{parts.scheme}://{netloc}", path, parts.query, remote, kind)

    @property
    def label(self) -> str:
        """For messages. It leaves out any but the usual path, since some services put a key there."""
        if self.program:
            return f"{self.name} ({self.program.command[0].rpartition('/')[2]})"
        return f"{self.name} at {self if self.base_path == '/v1' else self.origin}"

    @property
    def host(self) -> str:
        return self.origin.partition("://")[2] or "stdio"

    @property
    def is_nearby(self) -> bool:
        """On this machine or a private network, as far as its URL shows. Tailscale's addresses count."""
        host = urlsplit(self.origin).hostname or ""
        try:
            return not ipaddress.ip_address(host).is_global
        except ValueError:
            return "." not in host.rstrip(".") or host.rstrip(".").endswith(_PRIVATE_DOMAINS)

    @property
    def address(self) -> str:
        """The same for two entries that name one server, as far as its URL shows."""
        return _by_number(str(self)).removesuffix("/v1").lower()

    @property
    def endpoint_name(self) -> str:
        """The last segment of its path, such as /mcp, which a client may repeat after /to/NAME."""
        return "/mcp" if self.program else "/" + self.base_path.rstrip("/").rpartition("/")[2]

    def __str__(self) -> str:
        return self.origin + self.base_path

    def url_for(self, path: str, query: str = "") -> str:
        """A client puts /v1 before API paths, and asks for discovery paths such as /props beside it."""
        base = self.base_path
        if self.kind is Kind.MCP:  # its URL is the endpoint, to the letter, and other paths lie beside that
            base, path = (base.rstrip("/").rpartition("/")[0], path) if path.strip("/") else (base, "")
        elif base.endswith("/v1"):
            base = base.removesuffix("/v1")
        elif _VERSION_SEGMENT.search(base) and path.startswith("/v1/"):
            path = path.removeprefix("/v1")  # the API has a version of its own, as in /v1beta/openai
        query = "&".join(filter(None, (self.query, query)))
        return f"{self.origin}{base}{path}{'?' if query else ''}{query}"

    def prefix_for(self, base_url: str) -> str | None:
        """The path, within this upstream, from which a client's calls go where they went from its own URL."""
        own, plain = Upstream.parse("", base_url), replace(self, query="")
        for prefix in ("", "/v1"):
            pairs = (
                (plain.url_for(prefix + path), f"{own}{path}") for path in ("/v1/messages", "/responses")
            )
            if all(_by_number(ours) == _by_number(theirs) for ours, theirs in pairs):
                return prefix
        return None


def _by_number(url: str) -> str:
    return url.replace("://localhost", "://127.0.0.1")


def split_target(path: str) -> tuple[str | None, str]:
    """The upstream that a /to/NAME path names, if it is one, and the path within the upstream."""
    if {".", ".."} & set(re.split(r"[/\\]", unquote(path))):
        raise DenialError("bad_path", 'The path has a "." or ".." segment. Send it without.', status=400)
    if not path.startswith("/to/"):
        return None, path
    name, slash, rest = path.removeprefix("/to/").partition("/")
    return name, slash + rest


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")
